//! What can be wrong with kubeconfig files. Each of these reaches the program as a [`Cause`].

use std::{io, path::PathBuf};

use crate::clusters::Cause;

#[derive(Debug, thiserror::Error)]
pub(super) enum FilesError {
    #[error("cannot list {}: {source}", folder.display())]
    ListFolder { folder: PathBuf, source: io::Error },
    #[error("{} has no {section}, so it may be half-written", path.display())]
    HalfWritten { path: PathBuf, section: &'static str },
    #[error("context {context:?} of {}: {cause}", path.display())]
    InvalidContext { context: String, path: PathBuf, cause: Cause },
    /// The error of each file that could not be read.
    #[error("{}", .0.iter().map(Cause::to_string).collect::<Vec<_>>().join("; "))]
    Unreadable(Vec<Cause>),
}
