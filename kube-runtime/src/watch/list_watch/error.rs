use std::{fmt, time::Duration};

use kube_client::{
    core::{Status, error_chain::ErrorChain},
    error::DecodeError,
};

use super::fault::Fault;

/// A fault that a watcher met. None of them ends the stream: keep polling, and it recovers.
///
/// The message includes that of the client's error, which is also the [`source`](std::error::Error::source).
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A list failed.
    InitialListFailed(kube_client::Error),
    /// A watch could not be opened.
    WatchStartFailed(kube_client::Error),
    /// The server ended a watch with an error.
    WatchError(Box<Status>),
    /// An open watch broke.
    WatchFailed(kube_client::Error),
    /// No watcher yields this: one whose list has no resourceVersion watches from no version.
    NoResourceVersion,
    /// One object does not fit the Rust type. The others are not held up, and a store keeps its last good value.
    Undecodable(Box<DecodeError>),
    /// A watch ended within a second and brought nothing new.
    ClosedEarly,
    /// The server sent nothing for this long.
    Stalled(Duration),
}

/// The result of a watcher's step.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of the same variant, for one of the subscribers of a shared watch.
    pub(crate) fn duplicate(&self) -> Self {
        // Of an error that cannot be copied, such as that of a program's own tower layer, the text has to do.
        let duplicate = |error: &kube_client::Error| {
            error
                .duplicate()
                .unwrap_or_else(|| kube_client::Error::Service(ErrorChain(error).to_string().into()))
        };
        match self {
            Self::InitialListFailed(error) => Self::InitialListFailed(duplicate(error)),
            Self::WatchStartFailed(error) => Self::WatchStartFailed(duplicate(error)),
            Self::WatchFailed(error) => Self::WatchFailed(duplicate(error)),
            Self::WatchError(status) => Self::WatchError(status.clone()),
            Self::NoResourceVersion => Self::NoResourceVersion,
            Self::Undecodable(error) => Self::Undecodable(error.clone()),
            Self::ClosedEarly => Self::ClosedEarly,
            Self::Stalled(time) => Self::Stalled(*time),
        }
    }

    pub(crate) fn client_error(&self) -> Option<&kube_client::Error> {
        match self {
            Self::InitialListFailed(error) | Self::WatchStartFailed(error) | Self::WatchFailed(error) => {
                Some(error)
            }
            _ => None,
        }
    }

    /// Whether the server is down, silent or too busy.
    pub(crate) fn is_unserved(&self) -> bool {
        match self {
            Self::WatchStartFailed(error) => {
                matches!(Fault::of(error), Fault::Unavailable | Fault::Throttled)
            }
            other => matches!(other, Self::Stalled(_)),
        }
    }

    /// Whether the server turned a watch down, after which a watcher lists again.
    pub(crate) fn is_refused_watch(&self) -> bool {
        matches!(self, Self::WatchStartFailed(error) if matches!(Fault::of(error), Fault::Denied | Fault::Other))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InitialListFailed(error) => write!(f, "the list failed: {error}"),
            Self::WatchStartFailed(error) => write!(f, "the watch did not start: {error}"),
            Self::WatchError(status) => write!(f, "the server ended the watch: {status}"),
            Self::WatchFailed(error) => write!(f, "the watch broke: {error}"),
            Self::NoResourceVersion => write!(f, "the list has no resourceVersion"),
            Self::Undecodable(error) => write!(f, "{error}"),
            Self::ClosedEarly => write!(f, "the server closed the watch at once"),
            Self::Stalled(time) => write!(f, "the server sent nothing for {time:?}"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::WatchError(status) => Some(status),
            Self::Undecodable(error) => Some(error.as_ref()),
            other => other.client_error().map(|error| error as _),
        }
    }
}
