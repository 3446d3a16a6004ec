//! Builds a program from nothing, and another after an edit.

use std::{
    fs::File,
    path::Path,
    time::{Instant, SystemTime},
};

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::process::{Whose, cpu_seconds};

pub struct Build {
    pub seconds: f64,
    pub bytes: u64,
}

fn cargo(verb: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args([verb, "--locked", "--quiet"]);
    command
}

/// Builds one package of `listers/` for release.
pub async fn clean_build(package: &str) -> Result<Build> {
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

/// The CPU time of building one of this package's programs for release, after its `source` has been saved again.
pub async fn rebuild(program: &str, source: &str) -> Result<f64> {
    let build = async || {
        let built = cargo("build").args(["--release", "--bin", program]).status().await?;
        ensure!(built.success(), "cannot build {program}");
        cpu_seconds(Path::new("/proc/self"), Whose::Children)
    };
    eprintln!("Rebuilding {program}");
    let before = build().await?;
    File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join(source))?.set_modified(SystemTime::now())?;
    Ok(build().await? - before)
}
