use std::error::Error as StdError;

use kube_client::core::error_chain::{self, ErrorChain};

use super::{Action, Failure, finalizer, report::failure_event};
use crate::{events::Event, observe::Phase};

/// Why a pass failed. `k8s-controller` calls it `Error`.
#[derive(Debug, thiserror::Error)]
pub enum PassError<E: StdError + 'static> {
    /// `apply` failed, in a reconciler without a finalizer.
    #[error(transparent)]
    ControllerError(E),
    /// `apply`, `cleanup` or a write of the finalizer failed, in a reconciler with one. Also, in any reconciler, the
    /// library's own work on the children.
    #[error(transparent)]
    FinalizerError(#[from] finalizer::Error<E>),
}

impl<E: StdError + 'static> PassError<E> {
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
        error_chain::statuses(self.inner()).any(|status| status.is_lost_race() && !status.is_already_exists())
    }

    /// What follows the error unless the reconciler says otherwise: what a [`Failure`] in it asks for, or else the backoff.
    pub fn default_action(&self) -> Action {
        Failure::action_in(self).unwrap_or(Action::back_off())
    }

    /// Its Event unless the reconciler says otherwise: a Warning, `ReconcileFailed` or `CleanupFailed`, with the chain of
    /// causes. A [conflict](Self::is_conflict) has none.
    pub fn default_event(&self, phase: Phase) -> Option<Event> {
        (!self.is_conflict()).then(|| failure_event(phase, self.display_chain()))
    }

    pub(crate) fn inner(&self) -> &(dyn StdError + 'static) {
        match self {
            Self::ControllerError(error) => error,
            Self::FinalizerError(error) => error,
        }
    }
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
            let applied =
                |reason| PassError::FinalizerError(finalizer::Error::ApplyFailed(wrap(answer(reason))));
            assert!(PassError::ControllerError(wrap(answer("Conflict"))).is_conflict());
            assert!(applied("Conflict").is_conflict());
            assert!(!applied("AlreadyExists").is_conflict());
        }
    }

    #[test]
    fn a_conflict_is_found_in_each_error_of_the_finalizer() {
        use finalizer::Error::{AddFinalizer, ApplyFailed, CleanupFailed, RemoveFinalizer};
        for wrap in [AddFinalizer, RemoveFinalizer, ApplyFailed, CleanupFailed] {
            assert!(PassError::FinalizerError(wrap(answer("Conflict"))).is_conflict());
            assert!(PassError::ControllerError(wrap(answer("Conflict"))).is_conflict());
            assert!(!PassError::FinalizerError(wrap(answer("AlreadyExists"))).is_conflict());
        }
    }

    #[test]
    fn the_chain_names_each_cause_once() {
        let error =
            PassError::FinalizerError(finalizer::Error::ApplyFailed(Wrapper::Named(answer("Conflict"))));
        assert_eq!(error.display_chain(), format!("apply failed: cannot save: {}", answer("Conflict")));
    }
}
