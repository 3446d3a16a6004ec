use std::{sync::Arc, time::Duration};

use kube_client::{core::Status, error::DecodeError};

/// A fault that a watcher met. None of them ends the stream: keep polling, and it recovers.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A list failed.
    #[error("the list failed: {0}")]
    InitialListFailed(#[source] kube_client::Error),
    /// A watch could not be opened.
    #[error("the watch did not start: {0}")]
    WatchStartFailed(#[source] kube_client::Error),
    /// The server ended a watch with an error.
    #[error("the server ended the watch: {0}")]
    WatchError(#[source] Box<Status>),
    /// An open watch broke.
    #[error("the watch broke: {0}")]
    WatchFailed(#[source] kube_client::Error),
    /// A list had no version to watch from.
    #[error("the list has no resourceVersion, so this kind cannot be watched")]
    NoResourceVersion,
    /// One object does not fit the Rust type. The others are not held up, and a store keeps its last good value.
    #[error(transparent)]
    Undecodable(Box<DecodeError>),
    /// A watch ended within a second and brought nothing new.
    #[error("the server closed the watch at once")]
    ClosedEarly,
    /// The server sent nothing for this long.
    #[error("the server sent nothing for {0:?}")]
    Stalled(Duration),
}

/// The result of a watcher's step.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of the same variant, for one of the listeners of a shared watch.
    pub(crate) fn share(self: &Arc<Self>) -> Self {
        let cause = |error: &kube_client::Error| match error {
            kube_client::Error::Api(status) => kube_client::Error::Api(status.clone()),
            _ => kube_client::Error::Service(Box::new(SharedCause(Arc::clone(self)))),
        };
        match &**self {
            Self::InitialListFailed(error) => Self::InitialListFailed(cause(error)),
            Self::WatchStartFailed(error) => Self::WatchStartFailed(cause(error)),
            Self::WatchFailed(error) => Self::WatchFailed(cause(error)),
            Self::WatchError(status) => Self::WatchError(status.clone()),
            Self::NoResourceVersion => Self::NoResourceVersion,
            Self::Undecodable(error) => Self::Undecodable(error.clone()),
            Self::ClosedEarly => Self::ClosedEarly,
            Self::Stalled(time) => Self::Stalled(*time),
        }
    }
}

/// Stands for the client's error inside a shared one, since the client's errors cannot be cloned.
#[derive(Debug)]
struct SharedCause(Arc<Error>);

impl SharedCause {
    fn cause(&self) -> &(dyn std::error::Error + 'static) {
        std::error::Error::source(&*self.0).unwrap_or(&*self.0)
    }
}

impl std::fmt::Display for SharedCause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self.cause(), f)
    }
}

impl std::error::Error for SharedCause {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause().source()
    }
}
