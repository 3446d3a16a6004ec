//! Builds a program that only lists metadata, from nothing.

use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::process::Command;

pub struct Build {
    pub seconds: f64,
    pub bytes: u64,
}

/// Builds one package of `listers/` for release.
pub async fn clean_build(package: &str) -> Result<Build> {
    let cargo = |verb| {
        let mut command = Command::new(env!("CARGO"));
        command.current_dir(env!("CARGO_MANIFEST_DIR")).args([verb, "--locked", "--quiet"]);
        command
    };
    ensure!(cargo("fetch").status().await?.success(), "cannot fetch the dependencies of {package}");

    eprintln!("Building {package}");
    let target = tempfile::tempdir()?;
    let start = Instant::now();
    let built = cargo("build")
        .args(["--release", "--package", package, "--target-dir"])
        .arg(target.path())
        .status()
        .await?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(built.success(), "cannot build {package}");
    Ok(Build { seconds, bytes: std::fs::metadata(target.path().join("release").join(package))?.len() })
}
