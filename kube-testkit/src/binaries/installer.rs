//! Programs from package managers, put into the cache and nowhere else.

use std::{path::Path, process::Stdio, time::Duration};

use indicatif::{ProgressBar, ProgressFinish};
use tokio::process::Command;

use super::{announce, cache::Entry, error::FetchError};

const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// Takes apt-get, a folder, a program and the packages that may hold it. With package lists of its own,
/// it needs no root and leaves the system's state alone.
const UNPACK_DEB: &str = r#"
set -e
apt_get=$1 root=$2 program=$3; shift 3
work=$root/work
mkdir -p "$root/bin" "$work/lists/partial" "$work/archives/partial"
trap 'rm -rf "$work"' EXIT
cd "$work"
apt() { "$apt_get" -qq -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" "$@"; }
apt update || true
for package; do apt download "$package" && break; done
dpkg-deb --extract ./*.deb unpacked
mv "unpacked/usr/bin/$program" "$root/bin"
"#;

/// Makes `entry` a conda environment with these packages from conda-forge.
pub(super) async fn conda(conda: &Path, packages: &[&str], entry: &Entry) -> Result<(), FetchError> {
    let mut command = Command::new(conda);
    command.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    command.arg(&entry.root).args(packages);
    run(command, conda, entry).await
}

/// Unpacks the one program of `entry` from the first of these packages that the system's mirror has.
pub(super) async fn apt(apt_get: &Path, packages: &[&str], entry: &Entry) -> Result<(), FetchError> {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", UNPACK_DEB, "kube-testkit"])
        .args([apt_get, &entry.root])
        .args(entry.programs)
        .args(packages);
    run(command, apt_get, entry).await
}

async fn run(mut command: Command, installer: &Path, entry: &Entry) -> Result<(), FetchError> {
    let name = installer.display().to_string();
    announce(&format!("fetching {} into {} with {name}", entry.programs.join(", "), entry.root.display()));
    entry.clear()?;

    let spinner = ProgressBar::new_spinner().with_message("fetching").with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    command.stdin(Stdio::null()).kill_on_drop(true);
    let output = match tokio::time::timeout(DEADLINE, command.output()).await {
        Ok(Ok(output)) => output,
        Ok(Err(source)) => return Err(FetchError::InstallerNotStarted { installer: name, source }),
        Err(_elapsed) => return Err(FetchError::InstallerTimedOut { installer: name, deadline: DEADLINE }),
    };
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        return Err(FetchError::InstallerFailed { installer: name, status: output.status, stderr });
    }
    entry.check(&name)
}
