//! Finds the locked versions that are too old for our crates.
//!
//! Cargo would sooner pass over a patch than raise one of them, so they have to be named in the update.

use cargo_metadata::{DependencyKind, Metadata, Package, semver::Op};

/// The packages of `workspace` that some package of `ours` needs a later, compatible version of.
pub(crate) fn too_old<'a>(workspace: &'a Metadata, ours: &Metadata) -> Vec<&'a Package> {
    let dependencies = ours.packages.iter().flat_map(|package| &package.dependencies);
    let needed: Vec<_> = dependencies.filter(|wanted| wanted.kind != DependencyKind::Development).collect();
    let is_too_old = |package: &&Package| {
        let mut requirements = needed.iter().filter(|wanted| package.name == wanted.name.as_str());
        requirements.any(|wanted| {
            let version = &package.version;
            let is_compatible = wanted.req.comparators.iter().any(|bound| {
                bound.op != Op::Less
                    && bound.major == version.major
                    && (bound.major > 0 || bound.minor == Some(version.minor))
            });
            is_compatible && !wanted.req.matches(version)
        })
    };
    let is_published =
        |package: &&Package| package.source.as_ref().is_some_and(|source| source.is_crates_io());
    workspace.packages.iter().filter(is_published).filter(is_too_old).collect()
}
