//! `auth-provider: oidc`. Tokens of ServiceAccounts stand for ID tokens: they are JSON Web Tokens that the real server accepts.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kube_client::Client;
use kube_testkit::ControlPlane;
use serde_json::{Value, json};

use super::{Outcome, assert_mentions, config_as, username};

/// The server accepts no such token.
fn forged(expiry: i64) -> String {
    format!("e30.{}.s3cret", BASE64_URL_SAFE_NO_PAD.encode(json!({ "exp": expiry }).to_string()))
}

fn client(cluster: &ControlPlane, settings: Value) -> Outcome<Client> {
    Ok(config_as(cluster, json!({ "auth-provider": { "name": "oidc", "config": settings } }))?.try_into()?)
}

#[tokio::test]
async fn an_id_token_is_sent_until_it_has_expired() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let user = cluster.user([]).await?;
    assert_eq!(
        username(&client(&cluster, json!({ "id-token": format!(" {}\n", user.token()) }))?).await?,
        user.name()
    );

    let expired =
        username(&client(&cluster, json!({ "id-token": forged(1) }))?).await.unwrap_err().to_string();
    assert_mentions(&expired, &["has expired, and cannot be refreshed", "log in again"]);
    assert!(!expired.contains("s3cret"));
    assert_mentions(
        client(&cluster, json!({ "client-id": "a" })).unwrap_err(),
        &["ada", "neither an id-token nor"],
    );
    Ok(())
}

#[cfg(feature = "oidc")]
mod refresh {
    use std::{collections::HashMap, sync::Arc};

    use futures::future::{join_all, try_join_all};
    use http::{Request, Response};
    use http_body_util::BodyExt;
    use hyper::{body::Incoming, server::conn::http2, service::service_fn};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use parking_lot::Mutex;

    use super::*;
    use crate::transport::{
        base64,
        tls_server::{TlsServer, for_loopback},
    };

    const SECRET: &str = "s3cret +&=";

    /// It accepts each refresh token once, as Dex does.
    #[derive(Default)]
    struct State {
        /// The ID tokens to hand out, last first.
        tokens: Vec<String>,
        redeemed: usize,
        wants_header: bool,
    }

    async fn answer(state: Arc<Mutex<State>>, request: Request<Incoming>) -> Outcome<Response<String>> {
        let reply =
            |status: u16, body: Value| Ok(Response::builder().status(status).body(body.to_string())?);
        let (head, body) = request.into_parts();
        if head.uri.path() == "/dex/.well-known/openid-configuration" {
            return reply(
                200,
                json!({ "token_endpoint": format!("https://{}/token?tenant=a", head.uri.authority().unwrap()) }),
            );
        }
        assert_eq!(head.uri.path_and_query().unwrap(), "/token?tenant=a");
        let form: HashMap<_, _> =
            form_urlencoded::parse(&body.collect().await?.to_bytes()).into_owned().collect();
        let mut state = state.lock();
        let is_known = match state.wants_header {
            true => head
                .headers
                .get("authorization")
                .is_some_and(|it| *it == format!("Basic {}", base64("shop:s3cret+%2B%26%3D"))),
            false => form["client_id"] == "shop" && form["client_secret"] == SECRET,
        };
        if !is_known {
            return reply(401, json!({ "error": "invalid_client" }));
        }
        if form["grant_type"] != "refresh_token"
            || form["refresh_token"] != format!("s3cret-{}", state.redeemed)
        {
            return reply(
                400,
                json!({ "error": "invalid_grant", "error_description": form["refresh_token"] }),
            );
        }
        state.redeemed += 1;
        reply(
            200,
            json!({ "id_token": state.tokens.pop(), "refresh_token": format!("s3cret-{}", state.redeemed) }),
        )
    }

    /// An issuer on loopback, and a user's settings for it.
    async fn issuer(state: State) -> Outcome<(TlsServer, Arc<Mutex<State>>, Value)> {
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let server = TlsServer::start(for_loopback(), move |_, socket| {
            let state = shared.clone();
            let service = service_fn(move |request| answer(state.clone(), request));
            async {
                Ok(http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(socket), service)
                    .await?)
            }
        });
        let server = server.await?;
        let settings = json!({
            "idp-issuer-url": format!("{}/dex/", server.url),
            "idp-certificate-authority-data": base64(&server.certificate_pem),
            "client-id": "shop",
            "client-secret": SECRET,
            "refresh-token": "s3cret-0",
            "id-token": forged(1),
        });
        Ok((server, state, settings))
    }

    #[tokio::test]
    async fn an_expired_or_rejected_token_is_refreshed_once_for_all_callers() -> Outcome {
        let cluster = ControlPlane::shared().await?;
        let user = cluster.user([]).await?;
        for wants_header in [false, true] {
            let tokens = vec![user.token().to_owned(), forged(4_000_000_000)];
            let (_server, state, settings) = issuer(State { tokens, wants_header, redeemed: 0 }).await?;
            let client = client(&cluster, settings)?;
            // The first refresh replaces the expired token. The second, with the next refresh token, follows a 401.
            assert_eq!(try_join_all((0..8).map(|_| username(&client))).await?, [user.name(); 8]);
            assert_eq!(state.lock().redeemed, 2);
        }
        Ok(())
    }

    #[tokio::test]
    async fn callers_share_a_refresh_that_fails() -> Outcome {
        let cluster = ControlPlane::shared().await?;
        // With no ID token to hand out, the issuer takes each refresh token, and the refresh fails all the same.
        let (_server, state, settings) = issuer(State::default()).await?;
        let client = client(&cluster, settings)?;
        for outcome in join_all((0..8).map(|_| username(&client))).await {
            assert_mentions(outcome.unwrap_err(), &["has no id_token"]);
        }
        assert_eq!(state.lock().redeemed, 1);
        Ok(())
    }

    #[tokio::test]
    async fn a_refresh_that_fails_says_why_and_quotes_no_secret() -> Outcome {
        let cluster = ControlPlane::shared().await?;
        let (server, _, settings) = issuer(State::default()).await?;
        let other_ca = base64(&rcgen::generate_simple_self_signed([])?.cert.pem());
        for (key, value, reason) in [
            ("refresh-token", "s3cret-9", "400 Bad Request (invalid_grant); log in again"),
            ("client-id", "", "has no client-id"),
            ("idp-issuer-url", &server.url.replace("https", "http"), "idp-issuer-url"),
            ("idp-certificate-authority-data", &other_ca, "invalid peer certificate"),
            ("extra-scopes", "email", "has no id_token"),
        ] {
            let mut settings = settings.clone();
            settings[key] = value.into();
            let error = username(&client(&cluster, settings)?).await.unwrap_err();
            assert_mentions(&error, &["cannot be refreshed", reason]);
            assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
        }
        Ok(())
    }
}
