//! Programs from conda-forge.

use std::{path::Path, process::Stdio, time::Duration};

use indicatif::ProgressBar;

use super::{announce, cache::Entry};

const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// Makes `entry` a conda environment with these packages.
pub(super) async fn install(installer: &Path, packages: &[&str], entry: &Entry) -> Result<(), String> {
    let name = installer.display().to_string();
    announce(&format!("installing {} into {} with {name}", packages.join(" "), entry.root.display()));
    entry.clear()?;

    let spinner = ProgressBar::new_spinner().with_message("installing from conda-forge");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let mut command = tokio::process::Command::new(installer);
    command.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    command.arg(&entry.root).args(packages).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(DEADLINE, command.output()).await;
    spinner.finish_and_clear();

    let output = output
        .map_err(|_| format!("{name} did not finish in {DEADLINE:?}"))?
        .map_err(|error| format!("cannot run {name}: {error}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{name} ended with {}: {}", output.status, complaint.trim()));
    }
    entry.check(&name)
}
