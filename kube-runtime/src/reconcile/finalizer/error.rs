//! The error of [`finalizer()`](super::finalizer()).

use std::{error::Error as StdError, fmt};

use kube_client::core::{Status, error_chain};

/// Why [`finalizer()`](super::finalizer()) failed.
///
/// The message quotes the error inside. A reconciler's own error is also the source, so that it can be found by a
/// downcast. A [`kube_client::Error`] is not, so that a printer of sources does not repeat it: match on the variant.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error<ReconcileErr> {
    /// The reconciler failed on [`Event::Apply`](super::Event::Apply).
    ApplyFailed(ReconcileErr),
    /// The reconciler failed on [`Event::Cleanup`](super::Event::Cleanup), so the finalizer stays.
    CleanupFailed(ReconcileErr),
    /// The finalizer could not be added, so the reconciler did not run.
    AddFinalizer(kube_client::Error),
    /// The finalizer could not be removed after a successful cleanup.
    RemoveFinalizer(kube_client::Error),
    /// The [children](crate::pass::Children) that garbage collection cannot reach could not be removed, so the finalizer
    /// stays. Only a controller reports this.
    RemoveChildren(crate::pass::Error),
    /// The marks of the children, or the object's record of them, could not be written after the reconciler had
    /// succeeded. Only a controller reports this.
    RecordChildren(crate::pass::Error),
    /// The object has no name.
    UnnamedObject,
    /// The finalizer's name is empty or holds white space.
    InvalidFinalizer,
}

impl<ReconcileErr: fmt::Display> fmt::Display for Error<ReconcileErr> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ApplyFailed(error) => write!(f, "apply failed: {error}"),
            Self::CleanupFailed(error) => write!(f, "cleanup failed: {error}"),
            Self::AddFinalizer(error) => write!(f, "cannot add the finalizer: {}", describe(error)),
            Self::RemoveFinalizer(error) => write!(f, "cannot remove the finalizer: {}", describe(error)),
            Self::RemoveChildren(error) => write!(f, "cannot remove the children: {error}"),
            Self::RecordChildren(error) => write!(f, "cannot keep track of the children: {error}"),
            Self::UnnamedObject => f.write_str("the object has no name"),
            Self::InvalidFinalizer => f.write_str("the finalizer's name is empty or holds white space"),
        }
    }
}

impl<ReconcileErr: StdError + 'static> StdError for Error<ReconcileErr> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        let inner: &(dyn StdError + 'static) = match self {
            Self::ApplyFailed(error) | Self::CleanupFailed(error) => error,
            Self::AddFinalizer(error) | Self::RemoveFinalizer(error) => error,
            Self::RemoveChildren(_)
            | Self::RecordChildren(_)
            | Self::UnnamedObject
            | Self::InvalidFinalizer => return None,
        };
        let Some(client_error) = inner.downcast_ref::<kube_client::Error>() else {
            return Some(inner);
        };
        // Code that tells conflicts from other failures looks for this status along the chain of sources.
        if let Some(status) = conflict(client_error) {
            return Some(status);
        }
        let quoted = client_error.to_string();
        error_chain::links(client_error).skip(1).find(|cause| !quoted.contains(&cause.to_string()))
    }
}

/// The status of a conflict is the error's source, so the message does not quote it.
fn describe(error: &kube_client::Error) -> &dyn fmt::Display {
    if conflict(error).is_some() { &"it conflicts with another write" } else { error }
}

fn conflict(error: &kube_client::Error) -> Option<&Status> {
    match error {
        kube_client::Error::Api(status) if status.is_conflict() => Some(status),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::controller::{Action, Failure};

    type Wrap = fn(kube_client::Error) -> Error<kube_client::Error>;

    fn answer(code: u16) -> kube_client::Error {
        kube_client::Error::Api(Status::failure("the root cause", "").with_code(code).boxed())
    }

    #[test]
    fn a_client_error_is_printed_once_with_or_without_the_sources() {
        let wrappers: [Wrap; 4] =
            [Error::AddFinalizer, Error::RemoveFinalizer, Error::ApplyFailed, Error::CleanupFailed];
        for wrap in wrappers {
            for cause in [answer(403), kube_client::Error::Service("the root cause".into())] {
                let error = anyhow::Error::new(wrap(cause));
                for printed in [format!("{error}"), format!("{error:#}")] {
                    assert_eq!(printed.matches("the root cause").count(), 1, "{printed}");
                }
            }
        }
    }

    #[test]
    fn a_conflict_is_printed_once_and_its_status_is_among_the_sources() {
        let error = anyhow::Error::new(Error::<io::Error>::AddFinalizer(answer(409)));
        assert_eq!(
            format!("{error:#}"),
            "cannot add the finalizer: it conflicts with another write: the root cause (409)"
        );
        assert!(error.chain().any(|cause| cause.is::<Status>()));
    }

    #[test]
    fn a_reconcilers_own_error_and_its_action_are_found() {
        let error = Error::ApplyFailed(io::Error::other(Failure::terminal("no spec")));
        assert!(error.source().unwrap().is::<io::Error>());
        assert_eq!(Failure::action_in(&error), Some(Action::await_change()));
    }
}
