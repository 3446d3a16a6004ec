//! `auth-provider: oidc`: an ID token, which the feature `oidc` also refreshes.

#[cfg(feature = "oidc")]
mod refresh;

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{
    AuthError, ConnectToIssuer, Credential, Expiry, InvalidUser, headers::bearer,
    static_credentials::StaticCredentials,
};

/// A token is given up this long before it expires, so that it does not expire on its way.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct Oidc {
    settings: HashMap<String, String>,
    /// A client certificate that goes with the token.
    certificate: Option<StaticCredentials>,
    /// Its lock is held for a whole refresh, since an issuer may accept each refresh token only once.
    #[cfg(feature = "oidc")]
    refresher: tokio::sync::Mutex<refresh::State>,
}

impl PartialEq for Oidc {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings && self.certificate == other.certificate
    }
}

impl Oidc {
    pub(super) fn new(
        settings: &HashMap<String, String>,
        certificate: Option<StaticCredentials>,
    ) -> Result<Self, InvalidUser> {
        let settings = settings.iter().map(|(key, value)| (key.clone(), value.trim().to_owned()));
        let settings: HashMap<_, _> = settings.filter(|(_, value)| !value.is_empty()).collect();
        match settings.get("id-token") {
            Some(token) => drop(bearer("id-token", token)?),
            None if settings.contains_key("refresh-token") => {}
            None => return Err(InvalidUser::OidcWithoutToken),
        }
        if let Some(certificate) = &certificate {
            certificate.load(None)?;
        }
        Ok(Self {
            #[cfg(feature = "oidc")]
            refresher: refresh::State::new(settings.get("refresh-token").cloned()).into(),
            settings,
            certificate,
        })
    }

    pub(super) fn can_refresh(&self) -> bool {
        cfg!(feature = "oidc") && self.settings.contains_key("refresh-token")
    }

    /// `last` has expired or was rejected.
    pub(super) async fn next(
        &self,
        last: Option<&Credential>,
        connect: ConnectToIssuer,
    ) -> Result<Credential, AuthError> {
        let is_current = |token: &&String| expiry(token).is_none_or(|expiry| Timestamp::now() < expiry);
        let token = match self.settings.get("id-token").filter(|_| last.is_none()).filter(is_current) {
            Some(configured) => configured.clone(),
            None => self.refresh(connect).await.map_err(AuthError::OidcRefresh)?,
        };
        let certificate = self.certificate.as_ref().map(|certificate| certificate.load(last)).transpose()?;
        // If a new token looks expired, a clock is wrong. The server's 401 then says when it is, in place of a refresh for
        // each request.
        let expiry =
            expiry(&token).filter(|&expiry| Timestamp::now() < expiry).map_or(Expiry::Never, Expiry::At);
        let authorization = bearer("the ID token", &token).map_err(InvalidUser::from)?;
        Ok(Credential::new(Some(authorization), certificate.and_then(|loaded| loaded.identity), expiry))
    }

    #[cfg(not(feature = "oidc"))]
    async fn refresh(&self, _: ConnectToIssuer) -> Result<String, String> {
        Err("that needs kube-client's feature `oidc`; without it, run kubectl once or log in again"
            .to_owned())
    }
}

/// When to stop using a JSON Web Token. Its signature is for the server to check.
fn expiry(token: &str) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }

    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let Claims { exp } = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(exp as i64).ok()?.checked_sub(MARGIN).ok()
}
