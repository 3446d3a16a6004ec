//! The error of [`finalizer()`](super::finalizer()).

use std::{error::Error as StdError, fmt};

use kube_client::Error::Service;

use crate::pass;

/// Why [`finalizer()`](super::finalizer()) failed. The message quotes the error inside, which is also the source.
#[derive(Debug)]
pub enum Error<ReconcileErr> {
    /// The reconciler failed on [`Event::Apply`](super::Event::Apply).
    ApplyFailed(ReconcileErr),
    /// The reconciler failed on [`Event::Cleanup`](super::Event::Cleanup), so the finalizer stays.
    CleanupFailed(ReconcileErr),
    /// The finalizer could not be added, so the reconciler did not run. Under a controller, also: the children could not be
    /// marked or recorded after it had run.
    AddFinalizer(kube_client::Error),
    /// The finalizer could not be removed after a successful cleanup. Under a controller, also: the children that garbage
    /// collection cannot reach could not be removed.
    RemoveFinalizer(kube_client::Error),
    /// The object has no name.
    UnnamedObject,
    /// The finalizer's name is empty or holds white space.
    InvalidFinalizer,
}

/// The library's own work on the children failed. kube-rs's programs match [`Error`] exhaustively, so this has no variant of
/// its own there. It travels in the one error of the client's that can hold any type.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChildrenError {
    #[error("cannot remove the children: {0}")]
    Remove(pass::Error),
    #[error("cannot keep track of the children: {0}")]
    Record(pass::Error),
}

impl<ReconcileErr> Error<ReconcileErr> {
    pub(crate) fn removing_children(error: pass::Error) -> Self {
        Self::RemoveFinalizer(Service(Box::new(ChildrenError::Remove(error))))
    }

    pub(crate) fn recording_children(error: pass::Error) -> Self {
        Self::AddFinalizer(Service(Box::new(ChildrenError::Record(error))))
    }

    fn of_children(&self) -> Option<&ChildrenError> {
        match self {
            Self::AddFinalizer(Service(cause)) | Self::RemoveFinalizer(Service(cause)) => {
                cause.downcast_ref()
            }
            _ => None,
        }
    }
}

impl<ReconcileErr: fmt::Display> fmt::Display for Error<ReconcileErr> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(error) = self.of_children() {
            return error.fmt(f);
        }
        match self {
            Self::ApplyFailed(error) => write!(f, "apply failed: {error}"),
            Self::CleanupFailed(error) => write!(f, "cleanup failed: {error}"),
            Self::AddFinalizer(error) => write!(f, "cannot add the finalizer: {error}"),
            Self::RemoveFinalizer(error) => write!(f, "cannot remove the finalizer: {error}"),
            Self::UnnamedObject => f.write_str("the object has no name"),
            Self::InvalidFinalizer => f.write_str("the finalizer's name is empty or holds white space"),
        }
    }
}

impl<ReconcileErr: StdError + 'static> StdError for Error<ReconcileErr> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        if let Some(error) = self.of_children() {
            return Some(error);
        }
        match self {
            Self::ApplyFailed(error) | Self::CleanupFailed(error) => Some(error),
            Self::AddFinalizer(error) | Self::RemoveFinalizer(error) => Some(error),
            Self::UnnamedObject | Self::InvalidFinalizer => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::controller::{Action, Failure};

    #[test]
    fn a_reconcilers_own_error_and_its_action_are_found() {
        let error = Error::ApplyFailed(io::Error::other(Failure::terminal("no spec")));
        assert!(error.source().unwrap().is::<io::Error>());
        assert_eq!(Failure::action_in(&error), Some(Action::await_change()));
    }
}
