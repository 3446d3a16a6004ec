//! What can go wrong between a call and its answer.

use std::{fmt, time::Duration};

pub use kube_core::Status;
use kube_core::request;
use tower::BoxError;

use crate::{
    auth::AuthError,
    config::{InferConfigError, KubeconfigError},
    transport::{dial::ConnectError, tls::TlsError},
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
    SerdeError(#[source] serde_json::Error),

    /// The server does not serve a group or a kind.
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),

    /// No configuration was found.
    #[error("cannot configure the client: {0}")]
    InferConfig(#[source] InferConfigError),

    /// A kubeconfig cannot be used.
    #[error("cannot configure the client: {0}")]
    InferKubeconfig(#[from] KubeconfigError),

    /// A URL in a [`Config`](crate::Config) cannot be used.
    #[error("cannot configure the client: {0}")]
    InvalidConfig(String),

    /// TLS cannot be set up.
    #[error("cannot configure TLS: {0}")]
    RustlsTls(#[source] TlsError),

    /// There are no credentials to send.
    #[error("cannot get credentials: {0}")]
    Auth(#[source] AuthError),

    /// No connection could be opened, so nothing was sent.
    #[error("{0}")]
    Connect(#[source] ConnectError),

    /// An established connection failed.
    #[error("the connection to the API server failed: {}", Causes(.0))]
    HyperError(#[source] hyper::Error),

    /// A tower layer or service that the program supplied failed.
    #[error("the request failed: {}", Causes(.0.as_ref()))]
    Service(#[source] BoxError),

    /// The parts of a request do not make valid HTTP.
    #[error("invalid HTTP request: {0}")]
    HttpError(#[source] http::Error),

    /// The server kept the client waiting past a deadline.
    #[error("the API server did not answer within {0:?}")]
    Timeout(Duration),

    /// The client is a [revocable view](crate::Client::revocable) that has been revoked.
    #[error("this client's access to the cluster has been revoked")]
    Revoked,
}

impl Error {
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
            Self::HyperError(_) | Self::Service(_) | Self::HttpError(_) => return None,
        })
    }

    /// Recovers an error of this crate or of hyper from the box that a tower layer put it in.
    pub(crate) fn from_boxed(error: impl Into<BoxError>) -> Self {
        match error.into().downcast::<Self>() {
            Ok(own) => *own,
            Err(other) => other.downcast().map_or_else(Self::Service, |error| Self::HyperError(*error)),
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

/// Displays an error with those of its sources that its own message leaves out.
pub(crate) struct Causes<'a>(pub(crate) &'a (dyn std::error::Error + 'static));

impl fmt::Display for Causes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        for source in std::iter::successors(self.0.source(), |error| error.source()) {
            let cause = source.to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}
