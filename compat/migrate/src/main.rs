//! Moves a Cargo workspace from kube-rs to the facade, through `[patch.crates-io]`.
//!
//! Cargo takes a patch only if its version meets the requirement. So each crate of kube-rs that the facade cannot replace, and
//! each other version of k8s-openapi, gets a *stand-in*: a local crate of that name and version which re-exports the current one.

mod cargo;
mod changes;
mod error;
mod graph;
mod lock;
mod manifest;
mod plan;
mod stand_in;

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use cargo_metadata::Metadata;
use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use toml_edit::Array;

use self::{
    changes::Changes,
    error::{Error, Result},
    graph::Graph,
    manifest::Repository,
    plan::{Current, Replacement},
};

/// Moves a Cargo workspace, and the libraries that it uses, from kube-rs 3, 4 or 5 to this project's crates.
///
/// It changes Cargo.toml and Cargo.lock, and may add the folder kube-stand-ins. If it fails, it changes nothing.
#[derive(Parser)]
struct Arguments {
    /// The workspace's folder, or its Cargo.toml.
    path: PathBuf,
    #[command(flatten)]
    repository: Repository,
}

fn main() -> ExitCode {
    let Arguments { path, repository } = Arguments::parse();
    match migrate(&path, &repository) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn migrate(path: &Path, repository: &Repository) -> Result<()> {
    let root = cargo::workspace_root(path)?;
    let mut changes = Changes::default();
    // The cargo command under way ends by itself, and then all is undone.
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_interrupted.clone()).map_err(Error::Signals)?;
    }
    let replaced = replace(&root, repository, &mut changes);
    let replaced = if is_interrupted.load(Ordering::SeqCst) { Err(Error::Interrupted) } else { replaced };
    let plan = match replaced {
        Ok(plan) => plan,
        Err(error) => {
            changes.undo()?;
            return Err(error);
        }
    };

    for replacement in &plan {
        println!("{replacement}");
    }
    match plan.len() {
        0 => println!("No crate of kube-rs is in {}, so there was nothing to do.", root.display()),
        _ => println!("No crate of kube-rs is left in {}. Now run `cargo check` there.", root.display()),
    }
    Ok(())
}

fn replace(root: &Path, repository: &Repository, changes: &mut Changes) -> Result<Vec<Replacement>> {
    let manifest_path = root.join("Cargo.toml");
    // Cargo brings the lock file up to date whenever it resolves.
    changes.remember(&root.join("Cargo.lock"))?;

    eprintln!("Reading the workspace's dependencies");
    let before = cargo::resolve(root)?;
    eprintln!("Reading the repository");
    let ours = resolve_facade(repository)?;
    let plan = plan::make(&Graph::of(&before), &Current::in_graph(Graph::of(&ours))?)?;
    if plan.is_empty() {
        return Ok(plan);
    }

    let manifest = fs::read_to_string(&manifest_path).map_err(Error::at(&manifest_path))?;
    let patched = manifest::with_patches(&manifest, &plan, repository)?;
    for stand_in in plan.iter().filter_map(|replacement| replacement.stand_in.as_ref()) {
        let folder = root.join(stand_in.path());
        changes.write(&folder.join("Cargo.toml"), &stand_in.manifest(repository))?;
        changes.write(&folder.join("lib.rs"), &stand_in.source())?;
    }
    changes.write(&manifest_path, &patched)?;

    eprintln!("Updating Cargo.lock");
    let replaced = plan.iter().map(|replacement| replacement.package_id.as_str());
    let too_old = lock::too_old(&before, &ours).into_iter().map(|package| package.id.repr.as_str());
    cargo::update(root, replaced.chain(too_old))?;
    let after = Graph::of(&cargo::resolve(root)?);
    match after.crates.iter().find(|found| found.is_kube_rs()) {
        Some(left) => Err(Error::Left(left.with_dependents())),
        None => Ok(plan),
    }
}

/// Has cargo resolve the facade by itself, in a package of its own.
fn resolve_facade(repository: &Repository) -> Result<Metadata> {
    let folder = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
    let mut facade = repository.dependency();
    facade.insert("features", Array::from_iter(["derive", "oidc", "runtime", "ws"]).into());
    let manifest = format!(
        "workspace = {{}}\npackage.name = \"probe\"\nlib.path = \"lib.rs\"\ndependencies.kube = {facade}\n"
    );
    fs::write(folder.path().join("Cargo.toml"), manifest).map_err(Error::at(folder.path()))?;
    cargo::resolve(folder.path())
}
