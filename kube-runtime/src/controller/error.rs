use std::{error::Error as StdError, fmt, time::Duration};

use kube_client::core::DynamicObject;

use super::Action;
use crate::reflector::ObjectRef;

type BoxError = Box<dyn StdError + Send + Sync>;

/// Something that went wrong in a running controller. The controller goes on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error<ReconcilerErr: 'static, QueueErr: 'static> {
    /// A trigger named an object that the cache does not hold. Usually it was just deleted.
    #[error("{0} was triggered, but is not in the cache")]
    ObjectNotFound(Box<ObjectRef<DynamicObject>>),
    /// The reconciler returned an error.
    #[error("reconciling {1} failed")]
    ReconcilerFailed(#[source] ReconcilerErr, Box<ObjectRef<DynamicObject>>),
    /// A watch, or another source of triggers, reported an error.
    #[error("a source of triggers failed")]
    QueueError(#[source] QueueErr),
    /// The controller could not run something to its end.
    #[error(transparent)]
    RunnerError(RunnerError),
}

/// Why a controller could not run something to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunnerError {
    /// The reconciler or the error policy panicked. The object is retried with backoff.
    #[error("reconciling {object} panicked: {message}")]
    Panicked {
        /// The object.
        object: Box<ObjectRef<DynamicObject>>,
        /// The panic's message.
        message: String,
    },
    /// A reconcile was cancelled at its [time limit](super::Config::reconcile_timeout). It is retried with backoff.
    #[error("reconciling {object} took over {limit:?}")]
    TimedOut {
        /// The object.
        object: Box<ObjectRef<DynamicObject>>,
        /// The limit.
        limit: Duration,
    },
    /// A mapper panicked, so what it should have triggered is unknown. Every object is reconciled instead.
    #[error("a mapper panicked: {0}")]
    MapperPanicked(String),
    /// The writer of the controller's store was dropped before the store was ready, so the controller ends.
    #[error("the store's writer was dropped before the store was ready")]
    WriterDropped,
}

/// The text of a caught panic.
pub(super) fn panic_message(payload: &(dyn std::any::Any + Send)) -> String {
    let text = payload
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(no message)").to_owned()
}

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

    /// The action that this error, or one of its sources, asks for.
    pub(super) fn action(&self) -> Option<Action> {
        std::iter::successors(self.source(), |error| (*error).source())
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
