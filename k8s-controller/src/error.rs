use std::error::Error as StdError;

use kube_client::core::{
    Status,
    error_chain::{self, ErrorChain},
};
use kube_runtime::finalizer;

/// Why a pass failed.
#[derive(Debug, thiserror::Error)]
pub enum Error<E: StdError + 'static> {
    /// `apply` failed, in a [`Context`](crate::Context) without a finalizer.
    #[error(transparent)]
    ControllerError(E),
    /// `apply`, `cleanup` or a write of the finalizer failed, in a [`Context`](crate::Context) with one. Also, in any
    /// `Context`, the removal of children at their owner's deletion.
    #[error(transparent)]
    FinalizerError(finalizer::Error<E>),
}

impl<E: StdError + 'static> Error<E> {
    /// The error and its causes on one line. A cause that its parent has already quoted is left out.
    pub fn display_chain(&self) -> String {
        ErrorChain(self.inner()).to_string()
    }

    /// Whether one of the causes is a write that lost a race, which a retry with a newer object may win.
    ///
    /// A name that is already taken is no such conflict. Nor is a server-side apply to a field that another manager
    /// owns, which fails until someone steps in. Nor is the error of a child or of `set_status`, which has been retried
    /// five times already.
    pub fn is_conflict(&self) -> bool {
        error_chain::statuses(self.inner()).any(is_lost_race)
    }

    pub(crate) fn inner(&self) -> &(dyn StdError + 'static) {
        match self {
            Self::ControllerError(error) => error,
            Self::FinalizerError(error) => error,
        }
    }
}

fn is_lost_race(status: &Status) -> bool {
    status.is_conflict() && !status.causes().iter().any(|cause| cause.reason == "FieldManagerConflict")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    enum Wrapper {
        #[error("cannot save")]
        Named(#[source] kube_client::Error),
        #[error(transparent)]
        Hidden(kube_client::Error),
    }

    fn answer(reason: &str) -> kube_client::Error {
        let status = serde_json::json!({ "code": 409, "reason": reason, "message": "too late" });
        kube_client::Error::Api(serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_conflict_is_found_behind_any_wrapper() {
        for wrap in [Wrapper::Named, Wrapper::Hidden] {
            let applied = |reason| Error::FinalizerError(finalizer::Error::ApplyFailed(wrap(answer(reason))));
            assert!(Error::ControllerError(wrap(answer("Conflict"))).is_conflict());
            assert!(applied("Conflict").is_conflict());
            assert!(!applied("AlreadyExists").is_conflict());
        }
    }

    #[test]
    fn a_conflict_is_found_in_each_error_of_the_finalizer() {
        use finalizer::Error::{AddFinalizer, ApplyFailed, CleanupFailed, RemoveFinalizer};
        for wrap in [AddFinalizer, RemoveFinalizer, ApplyFailed, CleanupFailed] {
            assert!(Error::FinalizerError(wrap(answer("Conflict"))).is_conflict());
            assert!(Error::ControllerError(wrap(answer("Conflict"))).is_conflict());
            assert!(!Error::FinalizerError(wrap(answer("AlreadyExists"))).is_conflict());
        }
    }

    #[test]
    fn the_chain_names_each_cause_once() {
        let error = Error::FinalizerError(finalizer::Error::ApplyFailed(Wrapper::Named(answer("Conflict"))));
        assert_eq!(error.display_chain(), format!("apply failed: cannot save: {}", answer("Conflict")));
    }
}
