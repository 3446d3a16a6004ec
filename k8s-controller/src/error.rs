use std::error::Error as StdError;

use kube_client::core::Status;
use kube_runtime::finalizer;

/// A chain of sources is cut here, in case it is a cycle.
const MAX_CAUSES: usize = 32;

/// Why a pass failed.
#[derive(Debug, thiserror::Error)]
pub enum Error<E: StdError + 'static> {
    /// `apply` failed, in a [`Context`](crate::Context) without a finalizer.
    #[error(transparent)]
    ControllerError(E),
    /// `apply`, `cleanup` or a write of the finalizer failed, in a [`Context`](crate::Context) with one.
    #[error(transparent)]
    FinalizerError(finalizer::Error<E>),
}

impl<E: StdError + 'static> Error<E> {
    /// The error and its causes on one line. A cause that its parent has already quoted is left out.
    pub fn display_chain(&self) -> String {
        let mut line = String::new();
        for text in self.chain().map(ToString::to_string) {
            if line.is_empty() {
                line = text;
            } else if !line.ends_with(&text) && !line.contains(&format!(": {text}")) {
                line = format!("{line}: {text}");
            }
        }
        line
    }

    /// Whether one of the causes is a write that lost a race. A name that is already taken is no such conflict.
    pub fn is_conflict(&self) -> bool {
        // A transparent wrapper hides the client's error, but not the status behind it.
        self.chain().any(|cause| {
            let status = cause.downcast_ref::<Box<Status>>().map(AsRef::as_ref).or(cause.downcast_ref());
            status.is_some_and(Status::is_conflict)
        })
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        let first: &(dyn StdError + 'static) = match self {
            Self::ControllerError(error) => error,
            Self::FinalizerError(error) => error,
        };
        std::iter::successors(Some(first), |error| (*error).source()).take(MAX_CAUSES)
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
            let applied = |reason| Error::FinalizerError(finalizer::Error::ApplyFailed(wrap(answer(reason))));
            assert!(Error::ControllerError(wrap(answer("Conflict"))).is_conflict());
            assert!(applied("Conflict").is_conflict());
            assert!(!applied("AlreadyExists").is_conflict());
        }
    }

    #[test]
    fn the_chain_names_each_cause_once() {
        let error = Error::FinalizerError(finalizer::Error::ApplyFailed(Wrapper::Named(answer("Conflict"))));
        assert_eq!(error.display_chain(), format!("apply failed: cannot save: {}", answer("Conflict")));
    }
}
