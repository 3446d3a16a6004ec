//! The cargo commands that a migration runs. Each runs in the workspace, so that its `.cargo/config.toml` applies.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use cargo_metadata::{CargoOpt, Metadata, MetadataCommand};

use crate::error::{Error, Result};

/// The root of the workspace that `path` belongs to. This writes no lock file.
pub(crate) fn workspace_root(path: &Path) -> Result<PathBuf> {
    let manifest = if path.is_dir() { &path.join("Cargo.toml") } else { path };
    let manifest = manifest.canonicalize().map_err(Error::at(manifest))?;
    let metadata = MetadataCommand::new().manifest_path(manifest).no_deps().exec()?;
    Ok(metadata.workspace_root.into())
}

/// With all features, since an optional library would bring kube-rs back.
pub(crate) fn resolve(root: &Path) -> Result<Metadata> {
    Ok(MetadataCommand::new().current_dir(root).features(CargoOpt::AllFeatures).exec()?)
}

/// Lets go of these packages in the lock file. Others change only as far as they must.
pub(crate) fn update<'a>(root: &Path, package_ids: impl Iterator<Item = &'a str>) -> Result<()> {
    let cargo = PathBuf::from(env::var_os("CARGO").unwrap_or("cargo".into()));
    let output = Command::new(&cargo).arg("update").args(package_ids).current_dir(root).output();
    let output = output.map_err(Error::at(&cargo))?;
    if !output.status.success() {
        return Err(Error::Update(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    Ok(())
}
