//! A reconciler's error, and what it says about its retry.

use std::{error::Error as StdError, fmt};

use super::Action;

/// A chain of sources is cut here, in case it is a cycle.
const MAX_CAUSES: usize = 64;

type BoxError = Box<dyn StdError + Send + Sync>;

/// An error under [`run_requests`](super::Controller::run_requests), which may say how it is to be retried.
///
/// A reconciler can return one inside any other error, such as an `anyhow::Error`: the controller looks for it
/// along the chain of sources. Other errors are retried with backoff.
///
/// ```
/// use kube_runtime::controller::{Action, Failure};
///
/// fn check(replicas: i32) -> anyhow::Result<Action> {
///     if replicas < 0 {
///         return Err(Failure::terminal("replicas must not be negative").into());
///     }
///     Ok(Action::await_change())
/// }
/// ```
#[derive(Debug)]
pub struct Failure(Repr);

#[derive(Debug)]
enum Repr {
    Plain(BoxError),
    Ruled(Ruling),
}

/// A link of its own in the chain, because wrappers such as `anyhow::Error` hide the type of the first link.
#[derive(Debug)]
struct Ruling {
    action: Action,
    error: BoxError,
}

impl Failure {
    /// An error that a retry cannot mend. The object runs again only when something triggers it.
    pub fn terminal(error: impl Into<BoxError>) -> Self {
        Self::then(error, Action::await_change())
    }

    /// An error after which `action` applies in place of the backoff. A requeue still counts as an attempt.
    pub fn then(error: impl Into<BoxError>, action: Action) -> Self {
        Self(Repr::Ruled(Ruling { action, error: error.into() }))
    }

    pub(super) fn plain(error: BoxError) -> Self {
        error.downcast::<Self>().map_or_else(|error| Self(Repr::Plain(error)), |failure| *failure)
    }

    /// The error itself.
    pub fn get_ref(&self) -> &(dyn StdError + Send + Sync + 'static) {
        match &self.0 {
            Repr::Plain(error) | Repr::Ruled(Ruling { error, .. }) => &**error,
        }
    }

    /// The action that the first `Failure` along this error's chain of sources asks for.
    pub fn action_in(error: &(dyn StdError + 'static)) -> Option<Action> {
        std::iter::successors(error.source(), |error| (*error).source())
            .take(MAX_CAUSES)
            .find_map(|error| error.downcast_ref::<Ruling>())
            .map(|ruling| ruling.action.clone())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.get_ref(), f)
    }
}

impl StdError for Failure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &self.0 {
            Repr::Plain(error) => error.source(),
            Repr::Ruled(ruling) => Some(ruling),
        }
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action.requeue_after() {
            Some(delay) => write!(f, "retried in {delay:.1?}"),
            None => write!(f, "not retried"),
        }
    }
}

impl StdError for Ruling {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.error.source()
    }
}
