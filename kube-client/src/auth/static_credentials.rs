//! Credentials that a kubeconfig states or points to: a token, a password, a client certificate.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use http::HeaderValue;
use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{
    Credential, Expiry,
    error::InvalidUser,
    headers::{basic, bearer},
};
use crate::{
    entries::AuthInfo,
    pem::{PathName, PemSource},
    text,
};

/// The kubelet replaces a token minutes before it expires, so this is soon enough.
const REREAD_AFTER: Duration = Duration::from_secs(50);

#[derive(PartialEq)]
pub(super) struct StaticCredentials {
    authorization: Option<HeaderValue>,
    token_file: Option<PathBuf>,
    certificate_and_key: Option<(PemSource, PemSource)>,
}

fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

fn non_empty_secret(field: &Option<SecretString>) -> Option<&str> {
    field.as_ref().map(ExposeSecret::expose_secret).filter(|text| !text.is_empty())
}

impl StaticCredentials {
    /// `None` if the user has no such credentials.
    pub(super) fn new(user: &AuthInfo) -> Result<Option<Self>, InvalidUser> {
        let token_file = non_empty(&user.token_file).map(PathBuf::from);
        let authorization = match (
            non_empty_secret(&user.token),
            non_empty(&user.username),
            non_empty_secret(&user.password),
        ) {
            (token, None, None) => token.map(|token| bearer("token", token)).transpose()?,
            (None, name, password) if token_file.is_none() => {
                Some(basic(name.unwrap_or_default(), password.unwrap_or_default()))
            }
            _ => return Err(InvalidUser::TokenAndPassword),
        };

        let (path, data) = (non_empty(&user.client_certificate), non_empty(&user.client_certificate_data));
        let certificate_and_key = match PemSource::choose("client-certificate", path, data)? {
            Some(certificate) => {
                let (path, data) = (non_empty(&user.client_key), non_empty_secret(&user.client_key_data));
                let key = PemSource::choose("client-key", path, data)?;
                Some((certificate, key.ok_or(InvalidUser::CertificateWithoutKey)?))
            }
            None => None,
        };
        let any = authorization.is_some() || token_file.is_some() || certificate_and_key.is_some();
        Ok(any.then_some(Self { authorization, token_file, certificate_and_key }))
    }

    pub(super) fn has_header(&self) -> bool {
        self.authorization.is_some() || self.token_file.is_some()
    }

    pub(super) fn has_files(&self) -> bool {
        self.token_file.is_some()
            || self.certificate_and_key.as_ref().is_some_and(|(chain, key)| chain.is_file() || key.is_file())
    }

    /// Reads the credentials. A file that is unusable now, perhaps caught in mid-rotation, keeps its `last` value.
    pub(super) fn load(&self, last: Option<&Credential>) -> Result<Credential, InvalidUser> {
        let authorization = match &self.token_file {
            Some(path) => {
                let previous = last.map_or(&self.authorization, |last| &last.authorization);
                Some(or_previous(read_token(path), previous.as_ref())?)
            }
            None => self.authorization.clone(),
        };
        let identity = match &self.certificate_and_key {
            Some((chain, key)) => {
                let previous = last.and_then(|last| last.identity.as_ref());
                Some(or_previous(read_identity(chain, key), previous)?)
            }
            None => None,
        };
        let expiry =
            if self.has_files() { Expiry::Reread(Instant::now() + REREAD_AFTER) } else { Expiry::Never };
        Ok(Credential::new(authorization, identity, expiry))
    }
}

fn read_token(path: &Path) -> Result<HeaderValue, InvalidUser> {
    let name = format!("tokenFile {}", PathName(path));
    match text::read(path) {
        Ok(token) => Ok(bearer(&name, &token)?),
        Err(error) => Err(InvalidUser::UnreadableTokenFile { name, error }),
    }
}

fn read_identity(chain: &PemSource, key: &PemSource) -> Result<Arc<CertifiedKey>, InvalidUser> {
    Ok(chain.read()?.with_key(&key.read()?)?)
}

fn or_previous<T: Clone>(read: Result<T, InvalidUser>, previous: Option<&T>) -> Result<T, InvalidUser> {
    match (read, previous) {
        (Err(error), Some(previous)) => {
            tracing::warn!("{error}; keeping the previous credential");
            Ok(previous.clone())
        }
        (read, _) => read,
    }
}
