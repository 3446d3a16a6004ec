use std::{io, path::PathBuf, sync::Arc, time::Duration};

/// The result of a test kit operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why the test kit could not do what was asked.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A program is not there and could not be fetched.
    #[error("cannot find {wanted}: {cause}\n{advice}")]
    MissingBinary {
        /// What was looked for.
        wanted: &'static str,
        /// What was tried, and how it failed.
        cause: String,
        /// What to install or set.
        advice: &'static str,
    },
    /// A server exited or never became ready.
    #[error("{} {cause}. The end of its log:\n{log}", program.display())]
    Start {
        /// The server's binary.
        program: PathBuf,
        /// What went wrong.
        cause: String,
        /// The last lines that the server wrote.
        log: String,
    },
    /// The control plane that the tests of this process share failed to start.
    #[error(transparent)]
    Shared(Arc<Error>),
    /// This kind of control plane cannot do that.
    #[error("{0}")]
    Unsupported(&'static str),
    /// A kubeconfig could not be turned into a client.
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[source] BoxError),
    /// A request that sets up a test failed.
    #[error("cannot {action}: {source}")]
    Request {
        /// What the request was for.
        action: String,
        /// How it failed.
        source: BoxError,
    },
    /// A condition did not come true in time.
    #[error("waited {waited:?} for {what}; last seen: {last}")]
    Timeout {
        /// What was awaited.
        what: String,
        /// The deadline.
        waited: Duration,
        /// The outcome of the last check.
        last: String,
    },
    /// An operator failed a [convergence check](crate::convergence).
    #[error(transparent)]
    Convergence(Box<crate::convergence::Failure>),
    /// A key or certificate could not be made or loaded.
    #[error("cannot set up TLS: {0}")]
    Tls(#[source] BoxError),
    /// A file, socket or process operation failed.
    #[error("cannot {action}: {source}")]
    Io {
        /// What was being done.
        action: String,
        /// How it failed.
        source: io::Error,
    },
}

// `?` and `unwrap` in a test print this form, and the advice has to stay readable there.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { action: action.into(), source }
    }

    pub(crate) fn request<E: Into<BoxError>>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |source| Self::Request { action: action.into(), source: source.into() }
    }

    pub(crate) fn tls(source: impl Into<BoxError>) -> Self {
        Self::Tls(source.into())
    }

    pub(crate) fn kubeconfig(source: impl Into<BoxError>) -> Self {
        Self::Kubeconfig(source.into())
    }
}
