//! The TLS settings of a connection.

mod explain;
mod roots;
mod verifier;

use std::sync::Arc;

use rustls::{ClientConfig, client::Resumption, pki_types::ServerName};

pub(super) use self::explain::explain_handshake_error;
use self::verifier::Verifier;
use crate::{Config, auth::Authenticator, crypto, pem::PemError};

/// Why TLS cannot be set up from a [`Config`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RustlsTlsError {
    /// The certificates to trust cannot be read, or none of them is valid.
    #[error("no usable certificate authority: {0}")]
    Roots(String),

    /// The client's certificate or key cannot be read.
    #[error("{0}")]
    Identity(String),

    /// The client's key is damaged, of an unsupported kind, or not that of its certificate.
    #[error("{0}")]
    InvalidPrivateKey(#[source] rustls::Error),

    /// The server's name is neither a DNS name nor an IP address.
    #[error("{0:?} is not a valid TLS server name")]
    ServerName(String),

    /// The crypto provider that the process installed cannot do TLS 1.2 or 1.3.
    #[error("the installed crypto provider is unusable: {0}")]
    Provider(String),
}

impl RustlsTlsError {
    pub(crate) fn of_identity(error: &PemError) -> Self {
        match error {
            PemError::KeyOnP521(_) | PemError::UnusableKey(_) | PemError::KeyMismatch { .. } => {
                Self::InvalidPrivateKey(rustls::Error::General(error.to_string()))
            }
            _ => Self::Identity(error.to_string()),
        }
    }

    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Roots(reason) => Self::Roots(reason.clone()),
            Self::Identity(reason) => Self::Identity(reason.clone()),
            Self::InvalidPrivateKey(error) => Self::InvalidPrivateKey(error.clone()),
            Self::ServerName(name) => Self::ServerName(name.clone()),
            Self::Provider(reason) => Self::Provider(reason.clone()),
        }
    }
}

/// The TLS settings for a cluster, with no application protocols yet.
pub(crate) fn client_config(
    config: &Config,
    authenticator: Option<Arc<Authenticator>>,
) -> Result<ClientConfig, RustlsTlsError> {
    let verifier = Verifier::new(config).map_err(|error| RustlsTlsError::Roots(error.to_string()))?;
    let builder = ClientConfig::builder_with_provider(crypto::provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| RustlsTlsError::Provider(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut tls = match authenticator {
        Some(authenticator) => builder.with_client_cert_resolver(authenticator),
        None => builder.with_no_client_auth(),
    };
    // A resumed session would outlive a rotated certificate or CA, and the cache is large beside the rest.
    tls.resumption = Resumption::disabled();
    Ok(tls)
}

pub(crate) fn server_name(name: &str) -> Result<ServerName<'static>, RustlsTlsError> {
    name.to_owned().try_into().map_err(|_| RustlsTlsError::ServerName(name.to_owned()))
}
