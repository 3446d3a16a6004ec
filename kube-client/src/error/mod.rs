//! What can go wrong between a call and its answer.
//!
//! An error's message says what went wrong by itself, with its cause. The variants, and the chain of sources behind each,
//! are those that kube-rs gives for the same fault, because programs class errors by both.

mod connect;
mod foreign;
mod session;
mod tls;
mod undecodable;

use std::{io, time::Duration};

pub use kube_core::{ErrorResponse, Status};
use kube_core::{error_chain, request};
use tower::BoxError;

pub use self::{
    connect::ConnectError,
    session::{SessionError, UpgradeConnectionError},
    tls::RustlsTlsError,
};
use self::{foreign::ForeignCause, undecodable::as_json_error};
use crate::{
    auth::AuthError,
    config::{InferConfigError, KubeconfigError},
};
pub use crate::{
    decode::{DecodeError, ResponseError},
    discovery::DiscoveryError,
};

/// The result of a client operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a client operation failed. No variant holds a credential.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kube_client::{Api, Error};
/// # async fn example(maps: Api<ConfigMap>, map: ConfigMap) -> Result<(), Error> {
/// match maps.create(&Default::default(), &map).await {
///     Err(Error::Api(status)) if status.is_already_exists() => println!("it was there"),
///     other => drop(other?),
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server answered with an error.
    #[error("the API server answered: {0}")]
    Api(#[source] Box<Status>),

    /// The response is too large, cut short or malformed.
    #[error(transparent)]
    Response(#[from] ResponseError),

    /// A name or an option is not allowed, so nothing was sent.
    #[error(transparent)]
    BuildRequest(#[from] kube_core::request::Error),

    /// An answer does not fit its Rust type, or an object that was to be sent does not serialize.
    ///
    /// [`decode_error`](Self::decode_error) names the object and the field. Unlike any other error, that of one object does
    /// not end a list or watch stream.
    #[error("{0}")]
    SerdeError(#[source] serde_json::Error),

    /// The server does not serve a group or a kind.
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),

    /// No configuration was found.
    #[error("cannot configure the client: {0}")]
    InferConfig(#[source] InferConfigError),

    /// A kubeconfig cannot be used.
    #[error("cannot configure the client: {0}")]
    InferKubeconfig(#[source] KubeconfigError),

    /// A URL in a [`Config`](crate::Config) cannot be used.
    #[error("cannot configure the client: {0}")]
    InvalidConfig(String),

    /// TLS cannot be set up.
    #[error("cannot configure TLS: {0}")]
    RustlsTls(#[source] RustlsTlsError),

    /// There are no credentials to send.
    #[error("cannot get credentials: {0}")]
    Auth(#[source] AuthError),

    /// The connection failed in the body of a response.
    #[error("the connection to the API server failed: {}", ForeignCause(.0))]
    HyperError(#[source] hyper::Error),

    /// The connection failed, or went silent, in the middle of a watch.
    #[error("{0}")]
    ReadEvents(#[source] io::Error),

    /// No answer came: no connection could be opened ([`ConnectError`]), it was lost, or a deadline passed. Or a tower layer
    /// or service of the program's own failed. See [`is_unsent`](Self::is_unsent) and [`is_timeout`](Self::is_timeout).
    #[error("the request failed: {}", ForeignCause(.0.as_ref()))]
    Service(#[source] BoxError),

    /// The parts of a request do not make valid HTTP.
    #[error("invalid HTTP request: {0}")]
    HttpError(http::Error),

    /// The client is a [revocable view](crate::Client::revocable) that has been revoked.
    #[error("this client's access to the cluster has been revoked")]
    Revoked,

    /// A WebSocket for exec, attach or port-forward could not be opened.
    #[error("cannot open a WebSocket: {0}")]
    UpgradeConnection(UpgradeConnectionError),

    /// An exec, an attach or a forwarded connection failed after it had begun.
    #[error(transparent)]
    Session(SessionError),
}

impl From<KubeconfigError> for Error {
    fn from(error: KubeconfigError) -> Self {
        Self::InferKubeconfig(error)
    }
}

impl From<Box<DecodeError>> for Error {
    fn from(error: Box<DecodeError>) -> Self {
        Self::SerdeError(as_json_error(*error))
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        Self::Service(Box::new(error))
    }
}

impl Error {
    /// The server's answer, if it refused the request.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the request certainly did not reach the server, so that even a write is safe to repeat.
    ///
    /// After any other failure to get an answer, a write may have taken effect.
    pub fn is_unsent(&self) -> bool {
        match self {
            Self::BuildRequest(_) | Self::HttpError(_) | Self::Auth(_) => true,
            Self::Service(cause) => cause.is::<ConnectError>(),
            _ => false,
        }
    }

    /// Whether the client gave up waiting, for a connection or for an answer.
    pub fn is_timeout(&self) -> bool {
        let timed_out = |error: &io::Error| error.kind() == io::ErrorKind::TimedOut;
        error_chain::links(self).any(|link| link.downcast_ref().is_some_and(timed_out))
    }

    /// The object and the field, if an object does not fit its Rust type.
    pub fn decode_error(&self) -> Option<&DecodeError> {
        match self {
            Self::SerdeError(error) => std::error::Error::source(error)?.downcast_ref(),
            _ => None,
        }
    }

    pub(crate) fn timed_out(limit: Duration) -> Self {
        let message = format!("the API server did not answer within {limit:?}");
        Self::Service(Box::new(io::Error::new(io::ErrorKind::TimedOut, message)))
    }

    /// The error as a watch gives it.
    pub(crate) fn in_watch(self) -> Self {
        let kind = if self.is_timeout() { io::ErrorKind::TimedOut } else { io::ErrorKind::Other };
        match self {
            Self::HyperError(_) | Self::Service(_) => Self::ReadEvents(io::Error::new(kind, self)),
            other => other,
        }
    }

    /// The error as a call gives it that reads its whole answer.
    pub(crate) fn in_whole_answer(self) -> Self {
        match self {
            Self::Response(error @ (ResponseError::Truncated | ResponseError::Malformed(_))) => {
                Self::SerdeError(as_json_error(error))
            }
            other => other,
        }
    }

    /// A copy of the same variant, for handing one failure to several listeners.
    ///
    /// It is `None` where the error holds one of hyper, of `http` or of the program's own service: none can be copied.
    #[doc(hidden)]
    pub fn duplicate(&self) -> Option<Error> {
        Some(match self {
            Self::Api(status) => Self::Api(status.clone()),
            Self::Response(error) => Self::Response(error.clone()),
            Self::BuildRequest(error) => Self::BuildRequest(duplicate_request_error(error)?),
            Self::SerdeError(error) => match self.decode_error() {
                Some(cause) => Box::new(cause.clone()).into(),
                None => Self::SerdeError(duplicate_json_error(error)),
            },
            Self::Discovery(error) => Self::Discovery(error.duplicate()),
            Self::InferConfig(error) => Self::InferConfig(error.duplicate()),
            Self::InferKubeconfig(error) => Self::InferKubeconfig(error.duplicate()),
            Self::InvalidConfig(reason) => Self::InvalidConfig(reason.clone()),
            Self::RustlsTls(error) => Self::RustlsTls(error.duplicate()),
            Self::Auth(error) => Self::Auth(error.clone()),
            Self::ReadEvents(error) => Self::ReadEvents(duplicate_io_error(error)),
            Self::Service(error) => match error.downcast_ref::<ConnectError>() {
                Some(error) => error.clone().into(),
                None => Self::Service(Box::new(duplicate_io_error(error.downcast_ref()?))),
            },
            Self::Revoked => Self::Revoked,
            Self::Session(error) => Self::Session(error.clone()),
            Self::HyperError(_) | Self::HttpError(_) | Self::UpgradeConnection(_) => {
                return None;
            }
        })
    }

    /// Recovers an error of this crate or of hyper from the box that a tower layer put it in.
    pub(crate) fn from_boxed(error: impl Into<BoxError>) -> Self {
        let foreign = match error.into().downcast::<Self>() {
            Ok(own) => return *own,
            Err(foreign) => foreign,
        };
        match foreign.downcast::<hyper::Error>() {
            Ok(error) => Self::HyperError(*error),
            Err(other) => Self::Service(other),
        }
    }
}

fn duplicate_request_error(error: &request::Error) -> Option<request::Error> {
    match error {
        request::Error::Validation(reason) => Some(request::Error::Validation(reason.clone())),
        request::Error::SerializeBody(error) => {
            Some(request::Error::SerializeBody(duplicate_json_error(error)))
        }
        _ => None,
    }
}

/// An error of serializing into memory consists of its message alone.
fn duplicate_json_error(error: &serde_json::Error) -> serde_json::Error {
    serde::ser::Error::custom(error)
}

pub(crate) fn duplicate_io_error(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}
