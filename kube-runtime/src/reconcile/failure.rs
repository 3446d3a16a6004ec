//! A reconciler's error, and what it says about its retry.

use std::{error::Error as StdError, fmt};

use kube_client::core::error_chain;

use super::Action;

type BoxError = Box<dyn StdError + Send + Sync>;

/// A reconciler's error of any type, which may say how it is to be retried.
///
/// With it, a small operator needs no error type of its own: `?` converts any error, an `anyhow::Error` and plain text.
///
/// A reconciler can also return one inside any other error, such as an `anyhow::Error`: the controller looks for it
/// along the chain of sources. Other errors are retried with backoff. Under `run` your error policy decides, and can
/// ask [`action_in`](Self::action_in).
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
    Directed(RetryDirective),
}

/// It is the source of its `Failure`, and so a link of its own in the chain. The `Failure` itself could not be found
/// there, because wrappers such as `anyhow::Error` hide the type of the error that they wrap, but not of its sources.
#[derive(Debug)]
struct RetryDirective {
    action: Action,
    error: BoxError,
}

impl Failure {
    /// An error that is retried with backoff, unless it holds a `Failure` that says otherwise.
    pub fn new(error: impl Into<BoxError>) -> Self {
        error.into().downcast::<Self>().map_or_else(|error| Self(Repr::Plain(error)), |failure| *failure)
    }

    /// An error that a retry cannot mend. The object runs again only when something triggers it.
    pub fn terminal(error: impl Into<BoxError>) -> Self {
        Self::then(error, Action::await_change())
    }

    /// An error after which `action` applies in place of the backoff. A requeue still counts as an attempt.
    pub fn then(error: impl Into<BoxError>, action: Action) -> Self {
        Self(Repr::Directed(RetryDirective { action, error: error.into() }))
    }

    /// The error itself.
    pub fn get_ref(&self) -> &(dyn StdError + Send + Sync + 'static) {
        match &self.0 {
            Repr::Plain(error) | Repr::Directed(RetryDirective { error, .. }) => &**error,
        }
    }

    /// The action that the first `Failure` along this error's chain of sources asks for.
    pub fn action_in(error: &(dyn StdError + 'static)) -> Option<Action> {
        error_chain::links(error)
            .find_map(|error| error.downcast_ref::<RetryDirective>())
            .map(|directive| directive.action.clone())
    }
}

impl<E: Into<BoxError> + Unpin> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

/// The bound never holds, so a `Failure` is not `Unpin`, as nearly every other error is. Only that keeps the conversion
/// above apart from the standard one of each type into itself.
impl Unpin for Failure where for<'a> Failure: Unimplemented {}

pub trait Unimplemented {}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.get_ref(), f)
    }
}

impl StdError for Failure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &self.0 {
            Repr::Plain(error) => error.source(),
            Repr::Directed(directive) => Some(directive),
        }
    }
}

impl fmt::Display for RetryDirective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.action.requeue_after() {
            Some(delay) => write!(f, "retried in {delay:.1?}"),
            None if self.action.runs_again() => write!(f, "retried with backoff"),
            None => write!(f, "not retried"),
        }
    }
}

impl StdError for RetryDirective {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.error.source()
    }
}
