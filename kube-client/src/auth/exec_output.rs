//! Reads the `ExecCredential` that a plugin prints. No error quotes any of it.

use std::io;

use jiff::fmt::temporal::Pieces;
use kube_core::yaml::{self, YamlError};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::{Credential, Expiry, error::InvalidToken, headers::bearer};
use crate::{
    pem::{Pem, PemError},
    text,
};

pub(super) const MAX_OUTPUT_BYTES: usize = 1 << 20;

/// Why a plugin's output is unusable. It is public as [`AuthError::AuthExec`](super::AuthError::AuthExec).
#[derive(Debug, thiserror::Error)]
pub(super) enum OutputError {
    #[error("it exceeds the limit of {} MiB", MAX_OUTPUT_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Encoding(#[from] io::Error),
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error("it is not an ExecCredential with apiVersion {0}")]
    WrongType(String),
    #[error("its status needs a token, or both a certificate and a key")]
    Incomplete,
    #[error(transparent)]
    Token(#[from] InvalidToken),
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error("status.expirationTimestamp is not an RFC 3339 time")]
    InvalidExpiry,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExecCredential {
    api_version: Option<String>,
    kind: Option<String>,
    status: ExecCredentialStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExecCredentialStatus {
    token: Option<SecretString>,
    client_certificate_data: Option<SecretString>,
    client_key_data: Option<SecretString>,
    expiration_timestamp: Option<String>,
}

pub(super) fn parse(output: &[u8], expected_version: &str) -> Result<Credential, OutputError> {
    let text = text::decode(output)?;
    let ExecCredential { api_version, kind, status } = yaml::first_document(&text)?.deserialize()?;
    if api_version.as_deref() != Some(expected_version) || kind.is_some_and(|kind| kind != "ExecCredential") {
        return Err(OutputError::WrongType(expected_version.to_owned()));
    }
    let authorization =
        status.token.map(|token| bearer("status.token", token.expose_secret())).transpose()?;
    let identity = match (status.client_certificate_data, status.client_key_data) {
        (Some(chain), Some(key)) => {
            let chain = Pem::new("status.clientCertificateData", chain);
            let key = Pem::new("status.clientKeyData", key);
            Some(chain.with_key(&key)?)
        }
        (None, None) if authorization.is_some() => None,
        _ => return Err(OutputError::Incomplete),
    };
    let expiry = match status.expiration_timestamp {
        Some(time) => parse_expiry(&time).map_err(|_| OutputError::InvalidExpiry)?,
        None => Expiry::Never,
    };
    Ok(Credential::new(authorization, identity, expiry))
}

fn parse_expiry(time: &str) -> Result<Expiry, jiff::Error> {
    // Plugins write the first or the last time there is for "never". The first is Go's zero time, which kubectl takes for
    // no expiry, and which lies in the year 0 west of Greenwich. The last is beyond the range of a `jiff::Timestamp`.
    match Pieces::parse(time)?.date().year() {
        0 | 1 | 9999 => Ok(Expiry::Never),
        _ => Ok(Expiry::At(time.parse()?)),
    }
}
