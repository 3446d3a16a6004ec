//! Why programs could not be fetched.

use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

use kube_client::core::error_chain::ErrorChain;

/// Callers see it as the `cause` of [`Error::MissingBinary`](crate::Error::MissingBinary).
#[derive(Debug, thiserror::Error)]
pub(super) enum FetchError {
    #[error("cannot write {} (KUBE_TEST_CACHE moves the cache)", folder.display())]
    UnwritableCache { folder: PathBuf, source: io::Error },
    #[error("none of micromamba, mamba and conda is on PATH")]
    NoConda,
    #[error("neither it nor apt-get is on PATH")]
    NoApt,
    #[error("there is no envtest archive for this platform and version")]
    NoArchive,
    #[error("cannot run {installer}")]
    InstallerNotStarted { installer: String, source: io::Error },
    #[error("{installer} did not finish in {deadline:?}")]
    InstallerTimedOut { installer: String, deadline: Duration },
    #[error("{installer} ended with {status}: {stderr}")]
    InstallerFailed { installer: String, status: ExitStatus, stderr: String },
    #[error("cannot fetch {url}")]
    Archive { url: String, source: ArchiveError },
    #[error("{origin} gave no {program}")]
    ProgramMissing { origin: String, program: &'static str },
    #[error("{}; and {}", ErrorChain(&**conda), ErrorChain(&**archive))]
    BothRoutesFailed { conda: Box<Self>, archive: Box<Self> },
}

/// Why an archive was not downloaded and unpacked.
#[derive(Debug, thiserror::Error)]
pub(super) enum ArchiveError {
    #[error(transparent)]
    Http(#[from] ureq::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
    #[error("its SHA-512 is {actual}, not {expected}")]
    Checksum { actual: String, expected: String },
}
