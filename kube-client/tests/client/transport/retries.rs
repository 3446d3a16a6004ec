use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use http::{Method, Request, StatusCode};
use kube_client::{
    Client, Error,
    client::{Body, retry::RetryPolicy},
    config::RateLimit,
};
use kube_testkit::{ControlPlane, Fault, Match};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Outcome, config_maps,
    connections::proxied,
    get, post,
    tls_server::{TlsServer, answer_all, for_loopback},
    watch,
};

async fn create(client: &Client, namespace: &str) -> kube_client::Result<StatusCode> {
    Ok(post(client, &config_maps(namespace), json!({ "metadata": { "generateName": "made-" } })).await?.0)
}

#[tokio::test]
async fn a_post_is_repeated_only_when_the_server_says_when() -> Outcome {
    let (proxy, client, namespace) = proxied(|_| {}).await?;
    for (fault, times, status, attempts) in [
        (Fault::status(500), 1, 500, 1),
        (Fault::status(429), 1, 429, 1),
        (Fault::status_with_retry_after(403, 0), 1, 403, 1),
        (Fault::status_with_retry_after(503, 86_400), 1, 503, 1),
        (Fault::status_with_retry_after(429, 0), 2, 201, 3),
        (Fault::status_with_retry_after(503, 0), 99, 503, 11),
    ] {
        proxy.clear_requests();
        let injection = proxy.inject(Match::any().times(times), fault);
        assert_eq!((create(&client, &namespace).await?.as_u16(), proxy.requests().len()), (status, attempts));
        injection.remove();
    }
    assert_eq!(client.stats().total(), 18);

    proxy.clear_requests();
    proxy.inject(Match::any().times(1), Fault::status_with_retry_after(500, 1));
    assert_eq!(create(&client, &namespace).await?, 201);
    let requests = proxy.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
    Ok(())
}

#[tokio::test]
async fn after_a_reset_a_get_is_repeated_and_a_post_is_not() -> Outcome {
    for http1 in [false, true] {
        let (proxy, client, namespace) = proxied(|config| config.disable_http2 = http1).await?;
        for fault in [Fault::cut, Fault::lose_response] {
            proxy.clear_requests();
            proxy.inject(Match::any().times(1), fault());
            assert_eq!(get(&client, "/api").await?, 200);
            proxy.inject(Match::any().times(1), fault());
            assert!(
                matches!(create(&client, &namespace).await, Err(error @ Error::Service(_)) if !error.is_unsent())
            );
            let methods: Vec<_> = proxy.requests().into_iter().map(|request| request.method).collect();
            assert_eq!(methods, [Method::GET, Method::GET, Method::POST]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn retries_can_be_turned_off_for_a_client_or_a_request() -> Outcome {
    for default_retry in [false, true] {
        let (proxy, client, _) = proxied(|config| config.default_retry = default_retry).await?;
        proxy.inject(Match::any().times(1), Fault::status_with_retry_after(429, 0));
        let mut request = Request::get("/api").body(Body::empty())?;
        if default_retry {
            request.extensions_mut().insert(RetryPolicy::default().max_retries(0));
        }
        assert_eq!(client.send(request).await?.status(), 429);
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_stream_moves_to_another_connection_and_a_reset_one_does_not() -> Outcome {
    for (reason, failures, succeeds) in [
        (h2::Reason::REFUSED_STREAM, 2, true),
        (h2::Reason::REFUSED_STREAM, 99, false),
        (h2::Reason::INTERNAL_ERROR, 1, false),
    ] {
        let server = TlsServer::start(for_loopback(), move |number, socket| async move {
            if number >= failures {
                return answer_all(number, socket).await;
            }
            let mut connection = h2::server::handshake(socket).await?;
            while let Some(request) = connection.accept().await {
                request?.1.send_reset(reason);
            }
            Ok(())
        })
        .await?;
        assert_eq!(create(&server.config()?.try_into()?, "any").await.is_ok(), succeeds, "{reason}");
    }
    Ok(())
}

#[tokio::test]
async fn goaways_from_the_real_server_lose_and_repeat_no_write() -> Outcome {
    let cluster = ControlPlane::builder().apiserver_arg("--goaway-chance=0.02").start().await?;
    let tunnel = super::proxy_server::ProxyServer::start(cluster.url()).await?;
    let mut config = cluster.config().await?;
    config.proxy_url = Some(format!("http://{}", tunnel.address).parse()?);
    let (client, namespace) = (Client::try_from(config)?, cluster.namespace().await?);
    let mut body = watch(&client, &namespace).await?;

    // A repeated write would meet its own name and get 409.
    let write = |name: String| {
        let (client, path) = (client.clone(), config_maps(&namespace));
        async move { post(&client, &path, json!({ "metadata": { "name": name } })).await }
    };
    let mut round = 0;
    while tunnel.greetings().len() < 6 {
        round += 1;
        for (status, _) in try_join_all((0..10).map(|n| write(format!("w-{round}-{n}")))).await? {
            assert_eq!(status, 201);
        }
    }
    super::read_until(&mut body, &format!("w-{round}-9")).await
}

#[tokio::test]
async fn the_rate_limit_spaces_calls_and_spares_watches() -> Outcome {
    let (_proxy, client, _) = proxied(|config| config.rate_limit = RateLimit::per_second(10.0, 2)).await?;
    let start = Instant::now();
    try_join_all((0..7).map(|_| get(&client, "/api"))).await?;
    assert!(start.elapsed() >= Duration::from_millis(500));

    let (_proxy, client, namespace) =
        proxied(|config| config.rate_limit = RateLimit::per_second(0.001, 1)).await?;
    try_join_all((0..3).map(|_| watch(&client, &namespace))).await?;
    Ok(())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_warning_is_logged_once_and_the_token_never() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let (token, namespace) = (cluster.token().await?, cluster.namespace().await?);
    let log = Log::default();
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(move || writer.clone());
    // With one subscriber only, tracing lets whichever thread first reaches an event decide that nobody wants it.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(subscriber.finish());

    let client = Client::try_from(super::config_as(&cluster, json!({ "token": token }))?)?;
    for field in ["colour", "colour", "flavour", "colour"] {
        post(&client, &config_maps(&namespace), json!({ "metadata": { "generateName": "w-" }, field: 1 }))
            .await?;
    }
    let log = String::from_utf8(log.0.lock().clone())?;
    let warnings = |field| log.lines().filter(|line| line.contains("WARN") && line.contains(field)).count();
    assert_eq!(
        (warnings(r#"unknown field "colour""#), warnings(r#"unknown field "flavour""#)),
        (1, 1),
        "{log}"
    );
    assert!(!log.contains(&token));
    Ok(())
}
