use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use futures::{future::try_join_all, poll};
use http::{Method, Request, Response, StatusCode};
use hyper_util::{client::legacy, rt::TokioExecutor};
use kube_client::{
    Client, Config, Error,
    client::{Body, ClientBuilder, ConfigExt, retry::RetryPolicy},
};
use kube_testkit::{ControlPlane, Fault, Match, eventually};
use tower::{BoxError, Service, ServiceBuilder, util::MapRequestLayer};

use super::{
    Outcome,
    connections::{all_closed, proxied},
    get, open, soon, username, watch,
};

pub(super) fn hand_built(config: &Config) -> Outcome<Client> {
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::default())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(config.rustls_https_connector()?));
    Ok(Client::new(service, &config.default_namespace))
}

#[tokio::test]
async fn a_hand_built_stack_authenticates_and_retries() -> Outcome {
    let (proxy, _, _) = proxied(|_| {}).await?;
    let mut config = proxy.config().await?;
    config.auth_info.impersonate = Some("ada".into());
    let client = hand_built(&config)?;
    proxy.inject(Match::any().times(1), Fault::status_with_retry_after(429, 0));
    assert_eq!(username(&client).await?, "ada");
    proxy.inject(Match::any().times(1), Fault::cut());
    assert_eq!(get(&client, "/api").await?, 200);
    assert_eq!(proxy.requests().len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_users_layer_wraps_the_transport_and_stats_count_every_attempt() -> Outcome {
    let (proxy, _, _) = proxied(|_| {}).await?;
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = seen.clone();
    let layer = MapRequestLayer::new(move |request: Request<Body>| {
        counter.fetch_add(1, SeqCst);
        request
    });
    let mut config = proxy.config().await?;
    config.headers.push((http::header::USER_AGENT, "mine/1".parse()?));
    let client = ClientBuilder::try_from(config)?.with_layer(&layer).build();

    proxy.inject(Match::any().times(2), Fault::status_with_retry_after(429, 0));
    let length = open(&client, "/api").await?.into_body().collect_bytes().await?.len();
    assert!(proxy.requests().iter().all(|request| request.user_agent == "mine/1"));
    proxy.refuse();
    let outcome = get(&client, "/api").await;
    assert!(outcome.as_ref().is_err_and(Error::is_unsent), "unboxed again: {outcome:?}");

    let stats = client.stats();
    let count = |status| {
        let entry = stats.requests.iter().find(|entry| entry.method == Method::GET && entry.status == status);
        entry.map_or(0, |entry| entry.count)
    };
    assert_eq!((count(Some(StatusCode::TOO_MANY_REQUESTS)), count(Some(StatusCode::OK))), (2, 1));
    assert!(count(None) >= 1);
    assert_eq!((seen.load(SeqCst), stats.bytes_received), (2, length as u64));
    Ok(())
}

#[tokio::test]
async fn a_request_cannot_send_the_credentials_to_another_host() -> Outcome {
    let (proxy, client, _) = proxied(|_| {}).await?;
    let elsewhere = ControlPlane::shared().await?;
    assert_eq!(get(&client, &format!("{}/api", elsewhere.url())).await?, 200);
    assert_eq!(proxy.requests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn compression_can_be_turned_off() -> Outcome {
    for disabled in [false, true] {
        let (_proxy, client, namespace) = proxied(|config| config.disable_compression = disabled).await?;
        let (path, filler) = (super::config_maps(&namespace), "x".repeat(200_000));
        super::post(
            &client,
            &path,
            serde_json::json!({ "metadata": { "name": "big" }, "data": { "a": filler } }),
        )
        .await?;
        let response =
            client.send(Request::get(path).header("accept-encoding", "gzip").body(Body::empty())?).await?;
        assert_eq!(response.headers().contains_key("content-encoding"), !disabled);
    }
    Ok(())
}

/// Ready at every third poll, and neither `Clone` nor `Sync`.
struct Reluctant(std::cell::Cell<u32>);

impl Service<Request<Body>> for Reluctant {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = std::future::Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        *self.0.get_mut() += 1;
        cx.waker().wake_by_ref();
        if self.0.get() >= 3 { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        assert!(self.0.take() >= 3, "called before it was ready");
        std::future::ready(Ok(Response::default()))
    }
}

#[tokio::test]
async fn a_service_is_called_only_when_ready() -> Outcome {
    let client = Client::new(Reluctant(0.into()), "default");
    assert_eq!(try_join_all((0..20).map(|_| get(&client, "/"))).await?, [StatusCode::OK; 20]);
    assert_eq!(client.stats().total(), 20);
    Ok(())
}

#[tokio::test]
async fn revoking_releases_requests_and_bodies_that_nobody_polls() -> Outcome {
    let (proxy, client, namespace) = proxied(|_| {}).await?;
    let (view, revoker) = client.revocable();
    let unpolled = watch(&view, &namespace).await?;
    let polled = tokio::spawn(watch(&view, &namespace).await?.collect_bytes());
    let hang = proxy.inject(Match::any().path_contains("/version"), Fault::hang());
    let mut call = pin!(get(&view, "/version"));
    assert!(poll!(&mut call).is_pending());
    eventually("the call to arrive", || async { hang.hits() == 1 }).await;

    drop(revoker);
    assert!(matches!(soon(polled).await?, Err(Error::Revoked)));
    assert_eq!(get(&client, "/api").await?, 200);
    drop(client);
    all_closed(&proxy).await;
    assert!(matches!(unpolled.collect_bytes().await, Err(Error::Revoked)));
    assert!(matches!(call.await, Err(Error::Revoked)));
    assert!(matches!(get(&view, "/api").await, Err(Error::Revoked)));
    Ok(())
}
