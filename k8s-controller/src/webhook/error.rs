use std::{io, net::SocketAddr};

use kube_client::core::crd::MergeError;

/// Why webhooks cannot be set up or served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, the URL or a time is not one that Kubernetes accepts.
    #[error("{what} is {value}, but must be {expected}")]
    #[non_exhaustive]
    Invalid {
        /// The setting.
        what: &'static str,
        /// Its value.
        value: String,
        /// What it may be.
        expected: &'static str,
    },
    /// Two hooks have this name, or two conversions are for one CRD.
    #[error("two webhooks are named {0}")]
    Duplicate(String),
    /// The types of a conversion are not different versions of one kind.
    #[error("the types of a conversion do not make one CRD")]
    Versions(#[source] MergeError),
    /// The address cannot be bound.
    #[error("cannot listen on {address}")]
    #[non_exhaustive]
    Listen {
        /// The address.
        address: SocketAddr,
        /// The cause.
        source: io::Error,
    },
    /// The server's thread cannot be set up, or has failed.
    #[error("the webhook server's thread failed")]
    Thread(#[source] io::Error),
}

impl Error {
    pub(super) fn invalid(what: &'static str, value: impl std::fmt::Debug, expected: &'static str) -> Self {
        Self::Invalid { what, value: format!("{value:?}"), expected }
    }
}
