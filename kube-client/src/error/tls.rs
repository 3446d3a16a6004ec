//! Why TLS cannot be set up. Both the credentials and the transport report it.

#[cfg(doc)]
use crate::Config;
use crate::pem::PemError;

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
