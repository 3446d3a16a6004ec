//! What can go wrong between a call and its answer.
//!
//! An error's message says what went wrong by itself. An error that quotes its cause does not also return it from
//! `source`, so a printer of error chains shows the cause once. [`Error::Api`], [`Error::HyperError`] and
//! [`Error::Service`] do have a source, because programs search the chain for it.

mod foreign;
mod session;

use std::time::Duration;

use kube_core::request;
pub use kube_core::{ErrorResponse, Status};
use tower::BoxError;

use self::foreign::ForeignCause;
pub use self::session::{SessionError, UpgradeConnectionError};
use crate::{
    auth::AuthError,
    config::{InferConfigError, KubeconfigError},
    transport::{dial::ConnectError, tls::RustlsTlsError},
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

    /// One object does not fit its Rust type. Unlike any other error, it does not end a list or watch stream.
    #[error(transparent)]
    Decode(#[from] Box<DecodeError>),

    /// The response is too large, cut short or malformed.
    #[error(transparent)]
    Response(#[from] ResponseError),

    /// A name or an option is not allowed, so nothing was sent.
    #[error(transparent)]
    BuildRequest(#[from] kube_core::request::Error),

    /// An object that was to be sent does not serialize.
    #[error("cannot serialize the object: {0}")]
    SerdeError(serde_json::Error),

    /// The server does not serve a group or a kind.
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),

    /// No configuration was found.
    #[error("cannot configure the client: {0}")]
    InferConfig(InferConfigError),

    /// A kubeconfig cannot be used.
    #[error("cannot configure the client: {0}")]
    InferKubeconfig(KubeconfigError),

    /// A URL in a [`Config`](crate::Config) cannot be used.
    #[error("cannot configure the client: {0}")]
    InvalidConfig(String),

    /// TLS cannot be set up.
    #[error("cannot configure TLS: {0}")]
    RustlsTls(RustlsTlsError),

    /// There are no credentials to send.
    #[error("cannot get credentials: {0}")]
    Auth(AuthError),

    /// No connection could be opened, so nothing was sent.
    #[error("{0}")]
    Connect(ConnectError),

    /// An established connection failed.
    #[error("the connection to the API server failed: {}", ForeignCause(.0))]
    HyperError(#[source] hyper::Error),

    /// A tower layer or service that the program supplied failed.
    #[error("the request failed: {}", ForeignCause(.0.as_ref()))]
    Service(#[source] BoxError),

    /// The parts of a request do not make valid HTTP.
    #[error("invalid HTTP request: {0}")]
    HttpError(http::Error),

    /// The server kept the client waiting past a deadline.
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),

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

impl Error {
    /// The server's answer, if it refused the request.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    /// A copy of the same variant, for handing one failure to several listeners.
    ///
    /// It is `None` where the error holds one of hyper, of `http` or of the program's own service: none can be copied.
    #[doc(hidden)]
    pub fn duplicate(&self) -> Option<Error> {
        Some(match self {
            Self::Api(status) => Self::Api(status.clone()),
            Self::Decode(error) => Self::Decode(error.clone()),
            Self::Response(error) => Self::Response(error.clone()),
            Self::BuildRequest(error) => Self::BuildRequest(duplicate_request_error(error)?),
            Self::SerdeError(error) => Self::SerdeError(duplicate_json_error(error)),
            Self::Discovery(error) => Self::Discovery(error.duplicate()),
            Self::InferConfig(error) => Self::InferConfig(error.duplicate()),
            Self::InferKubeconfig(error) => Self::InferKubeconfig(error.duplicate()),
            Self::InvalidConfig(reason) => Self::InvalidConfig(reason.clone()),
            Self::RustlsTls(error) => Self::RustlsTls(error.duplicate()),
            Self::Auth(error) => Self::Auth(error.clone()),
            Self::Connect(error) => Self::Connect(error.clone()),
            Self::Timeout(limit) => Self::Timeout(*limit),
            Self::Revoked => Self::Revoked,
            Self::Session(error) => Self::Session(error.clone()),
            Self::HyperError(_) | Self::Service(_) | Self::HttpError(_) | Self::UpgradeConnection(_) => {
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
