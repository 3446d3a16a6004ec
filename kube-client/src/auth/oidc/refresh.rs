//! Trades a refresh token for an ID token at the issuer. No message here quotes a token or an answer's body.

use std::{collections::HashMap, time::Duration};

use http::{
    Request, StatusCode, Uri,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use kube_core::error_chain::ErrorChain;
use serde::Deserialize;

use super::Oidc;
use crate::{
    auth::{ConnectToIssuer, basic},
    pem::{PemError, PemSource},
    url,
};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// What is used of the issuer's description, and of the token endpoint's answer.
#[derive(Default, Deserialize)]
struct Answer {
    token_endpoint: Option<String>,
    id_token: Option<String>,
    refresh_token: Option<String>,
    error: Option<String>,
}

/// Issuers differ in where they want the client's secret, and do not reliably say.
#[derive(Clone, Copy, PartialEq)]
enum SecretIn {
    Header,
    Body,
}

/// How long a failed refresh answers for the next ones, so that not every request calls the issuer.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub(super) struct State {
    /// The latest one.
    refresh_token: Option<String>,
    last_failure: Option<(tokio::time::Instant, String)>,
}

impl State {
    pub(super) fn new(refresh_token: Option<String>) -> Self {
        Self { refresh_token, last_failure: None }
    }
}

impl Oidc {
    pub(super) async fn refresh(&self, connect: ConnectToIssuer) -> Result<String, String> {
        let mut state = self.refresher.lock().await;
        if let Some((time, cause)) = &state.last_failure
            && time.elapsed() < PAUSE_AFTER_FAILURE
        {
            return Err(cause.clone());
        }
        let outcome = Issuer { settings: &self.settings, connect }.refresh(&mut state.refresh_token).await;
        state.last_failure = outcome.clone().err().map(|cause| (tokio::time::Instant::now(), cause));
        outcome
    }
}

struct Issuer<'a> {
    /// Those of the kubeconfig's `auth-provider`.
    settings: &'a HashMap<String, String>,
    connect: ConnectToIssuer,
}

impl Issuer<'_> {
    async fn refresh(&self, refresh_token: &mut Option<String>) -> Result<String, String> {
        let token = refresh_token.as_deref().ok_or("there is no refresh-token; log in again")?;
        let issuer = self.required("idp-issuer-url")?.trim_end_matches('/');
        let description = Request::get(secure_url(
            "idp-issuer-url",
            &format!("{issuer}/.well-known/openid-configuration"),
        )?);
        let (status, description) = self.exchange(description, String::new()).await?;
        let endpoint = description.token_endpoint.filter(|_| status.is_success());
        let endpoint =
            endpoint.ok_or(format!("the issuer's description ({status}) names no token_endpoint"))?;
        let endpoint = secure_url("the issuer's token_endpoint", &endpoint)?;

        let (mut status, mut answer) = self.redeem(&endpoint, token, SecretIn::Body).await?;
        if status.is_client_error()
            && self.settings.contains_key("client-secret")
            && answer.error.as_deref() != Some("invalid_grant")
        {
            (status, answer) = self.redeem(&endpoint, token, SecretIn::Header).await?;
        }
        if !status.is_success() {
            // OAuth's error codes are single words. Anything else might repeat the request.
            let is_code = |code: &String| {
                code.len() < 32 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            };
            let code = answer.error.filter(is_code).map(|code| format!(" ({code})")).unwrap_or_default();
            let is_refused = status.is_client_error() && !matches!(status.as_u16(), 408 | 429);
            let advice = if is_refused { "; log in again" } else { "" };
            return Err(format!("the issuer answered {status}{code}{advice}"));
        }
        if let Some(next) = answer.refresh_token.filter(|next| !next.is_empty()) {
            *refresh_token = Some(next);
        }
        answer
            .id_token
            .ok_or_else(|| "the issuer's answer has no id_token; log in with the scope `openid`".to_owned())
    }

    fn required(&self, key: &str) -> Result<&str, String> {
        self.settings.get(key).map(String::as_str).ok_or(format!("the auth-provider has no {key}"))
    }

    async fn redeem(
        &self,
        endpoint: &Uri,
        token: &str,
        place: SecretIn,
    ) -> Result<(StatusCode, Answer), String> {
        let (id, secret) = (self.required("client-id")?, self.settings.get("client-secret"));
        let mut request = Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields = vec![("grant_type", "refresh_token"), ("refresh_token", token)];
        match secret {
            Some(secret) if place == SecretIn::Header => {
                let encode =
                    |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                request = request.header(AUTHORIZATION, basic(&encode(id), &encode(secret)));
            }
            Some(secret) => fields.extend([("client_id", id), ("client_secret", secret)]),
            None => fields.push(("client_id", id)),
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.exchange(request, body).await
    }

    /// Refreshes are minutes or hours apart, so each request has a connection of its own.
    async fn exchange(
        &self,
        request: http::request::Builder,
        body: String,
    ) -> Result<(StatusCode, Answer), String> {
        let describe = |error: &(dyn std::error::Error + 'static)| {
            ErrorChain(error).to_string().replace("the API server", "the issuer")
        };
        let request = request
            .header(ACCEPT, "application/json")
            .body(body.into_bytes().into())
            .map_err(|it| describe(&it))?;
        let roots = self.roots().map_err(|error| error.to_string())?;
        let connection = (self.connect)(request.uri(), roots).map_err(|it| describe(&*it))?;
        let (head, body) = connection.dispatch(request).await.map_err(|it| describe(&it))?.into_parts();
        let body =
            Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|it| describe(&*it))?.to_bytes();
        Ok((head.status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    fn roots(&self) -> Result<Option<Vec<Vec<u8>>>, PemError> {
        let setting = |key| self.settings.get(key).map(String::as_str);
        // As in kubectl, the data wins if both are set.
        let data = setting("idp-certificate-authority-data");
        let path = setting("idp-certificate-authority").filter(|_| data.is_none());
        let Some(source) = PemSource::choose("idp-certificate-authority", path, data)? else {
            return Ok(None);
        };
        Ok(Some(source.read()?.certificates()?.iter().map(|der| der.to_vec()).collect()))
    }
}

/// A refresh token must not cross a network in the clear.
fn secure_url(setting: &'static str, text: &str) -> Result<Uri, String> {
    url::parse(setting, text, &["https"]).map_err(|error| error.to_string())
}
