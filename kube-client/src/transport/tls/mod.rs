//! The TLS settings of a connection.

mod explain;
mod roots;
mod verifier;

use std::sync::Arc;

use rustls::{ClientConfig, client::Resumption, pki_types::ServerName};

pub(super) use self::explain::explain_handshake_error;
use self::verifier::Verifier;
use crate::{Config, auth::Authenticator, crypto, error::RustlsTlsError};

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
