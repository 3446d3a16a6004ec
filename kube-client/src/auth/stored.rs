//! Credentials that a kubeconfig states or points to: a token, a password, a client certificate.

use std::{path::PathBuf, time::Duration};

use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use super::{
    Credential, Expiry,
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
pub(super) struct Stored {
    authorization: Option<HeaderValue>,
    token_file: Option<PathBuf>,
    certificate_and_key: Option<(PemSource, PemSource)>,
}

fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

fn given_secret(field: &Option<SecretString>) -> Option<&str> {
    field.as_ref().map(ExposeSecret::expose_secret).filter(|text| !text.is_empty())
}

impl Stored {
    /// `None` if the user has no such credentials.
    pub(super) fn new(user: &AuthInfo) -> Result<Option<Self>, String> {
        let token_file = given(&user.token_file).map(PathBuf::from);
        let authorization =
            match (given_secret(&user.token), given(&user.username), given_secret(&user.password)) {
                (token, None, None) => token.map(|token| bearer("token", token)).transpose()?,
                (None, name, password) if token_file.is_none() => {
                    Some(basic(name.unwrap_or_default(), password.unwrap_or_default()))
                }
                _ => return Err("a token and a username or password are both set; keep one".into()),
            };

        let (path, data) = (given(&user.client_certificate), given(&user.client_certificate_data));
        let certificate_and_key = match PemSource::choose("client-certificate", path, data)? {
            Some(certificate) => {
                let (path, data) = (given(&user.client_key), given_secret(&user.client_key_data));
                let key = PemSource::choose("client-key", path, data)?;
                Some((certificate, key.ok_or("a client certificate needs client-key or client-key-data")?))
            }
            None => None,
        };
        let any = authorization.is_some() || token_file.is_some() || certificate_and_key.is_some();
        Ok(any.then_some(Self { authorization, token_file, certificate_and_key }))
    }

    pub(super) fn has_files(&self) -> bool {
        self.token_file.is_some()
            || self.certificate_and_key.as_ref().is_some_and(|(chain, key)| chain.is_file() || key.is_file())
    }

    /// Reads the credentials. A file that is unusable now, perhaps caught in mid-rotation, keeps its `last` value.
    pub(super) fn load(&self, last: Option<&Credential>) -> Result<Credential, String> {
        let authorization = match &self.token_file {
            Some(path) => {
                let name = format!("tokenFile {}", PathName(path));
                let token = text::read(path).map_err(|error| format!("cannot read {name}: {error}"));
                let fallback = last.map_or(&self.authorization, |last| &last.authorization);
                Some(or_keep(token.and_then(|token| bearer(&name, &token)), fallback.as_ref())?)
            }
            None => self.authorization.clone(),
        };
        let identity = self.certificate_and_key.as_ref().map(|(chain, key)| {
            let identity = chain.read().and_then(|chain| chain.with_key(&key.read()?));
            or_keep(identity, last.and_then(|last| last.identity.as_ref()))
        });
        let expiry =
            if self.has_files() { Expiry::Reread(Instant::now() + REREAD_AFTER) } else { Expiry::Never };
        Ok(Credential::new(authorization, identity.transpose()?, expiry))
    }
}

fn or_keep<T: Clone>(read: Result<T, String>, fallback: Option<&T>) -> Result<T, String> {
    read.or_else(|why| match fallback {
        Some(kept) => {
            tracing::warn!("{why}; keeping the previous credential");
            Ok(kept.clone())
        }
        None => Err(why),
    })
}
