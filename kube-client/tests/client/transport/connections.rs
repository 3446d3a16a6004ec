use std::{io, time::Duration};

use futures::future::{join_all, try_join_all};
use http::{Response, Version};
use kube_client::{Client, Config, Error, client::ConnectError};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, eventually};
use serde_json::json;
use tokio::time::Instant;

use super::{
    Outcome, config_maps, get, open, post,
    proxy_server::ProxyServer,
    read_until, soon,
    tls_server::{TlsServer, for_loopback},
    watch,
};

const SHORT: Duration = Duration::from_secs(5);

/// A client that goes through a fault proxy, and a fresh namespace.
pub(super) async fn proxied(adjust: impl FnOnce(&mut Config)) -> Outcome<(FaultProxy, Client, String)> {
    let cluster = ControlPlane::shared().await?;
    let proxy = FaultProxy::start(&cluster).await?;
    let mut config = proxy.config().await?;
    adjust(&mut config);
    Ok((proxy, config.try_into()?, cluster.namespace().await?))
}

async fn create(client: &Client, namespace: &str, name: &str, bytes: usize) -> Outcome {
    let object = json!({ "metadata": { "name": name }, "data": { "filler": "x".repeat(bytes) } });
    assert_eq!(post(client, &config_maps(namespace), object).await?.0, 201);
    Ok(())
}

pub(super) async fn all_closed(proxy: &FaultProxy) {
    eventually("the connections to close", || async { proxy.traffic().open_connections == 0 }).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_first_requests_share_one_http2_connection() -> Outcome {
    let (proxy, client, _) = proxied(|_| {}).await?;
    let calls =
        (0..50).map(|_| client.clone()).map(|client| tokio::spawn(async move { get(&client, "/api").await }));
    for status in try_join_all(calls).await? {
        assert_eq!(status?, 200);
    }
    assert_eq!(proxy.traffic().total_connections, 1);
    assert!(proxy.requests().iter().all(|request| request.version == Version::HTTP_2));
    assert!(proxy.requests()[0].user_agent.starts_with("kube-client/"));
    Ok(())
}

fn timed_out_after(limit: Duration, error: &Error) -> bool {
    error.is_timeout() && !error.is_unsent() && error.to_string().ends_with(&format!("within {limit:?}"))
}

#[tokio::test]
async fn watches_past_the_stream_limit_open_more_connections_and_calls_do_not_queue() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    // A tunnel, so that the connections can be counted and the limit is the real server's.
    let tunnel = ProxyServer::start(cluster.url()).await?;
    let mut config = cluster.config().await?;
    config.proxy_url = Some(format!("http://{}", tunnel.address).parse()?);
    let (client, namespace) = (Client::try_from(config)?, cluster.namespace().await?);

    let mut watches = try_join_all((0..250).map(|_| watch(&client, &namespace))).await?;
    create(&client, &namespace, "seen-by-all", 0).await?;
    try_join_all(watches.iter_mut().map(|body| read_until(body, "seen-by-all"))).await?;
    assert_eq!(tunnel.greetings().len(), 3);

    drop(watches);
    try_join_all((0..250).map(|_| watch(&client, &namespace))).await?;
    assert_eq!(tunnel.greetings().len(), 3, "the streams of dropped watches are free again");
    Ok(())
}

#[tokio::test]
async fn a_small_stream_limit_is_honoured_from_the_first_request() -> Outcome {
    let server =
        TlsServer::start(for_loopback(), |number, socket| async move {
            let mut connection =
                h2::server::Builder::new().max_concurrent_streams(2).handshake::<_, &[u8]>(socket).await?;
            let mut open = Vec::new();
            while let Some(request) = connection.accept().await {
                open.push(request?.1.send_response(
                    Response::builder().header("connection-number", number).body(())?,
                    false,
                )?);
            }
            Ok(())
        })
        .await?;
    let client = Client::try_from(server.config()?)?;
    let responses = try_join_all((0..7).map(|_| open(&client, "/?watch=true"))).await?;
    assert_eq!(responses.iter().map(|response| &response.headers()["connection-number"]).max().unwrap(), "3");
    Ok(())
}

#[tokio::test]
async fn stalled_watches_block_no_other_stream_and_lose_nothing() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let (client, namespace) = (cluster.client().await?, cluster.namespace().await?);
    let mut stalled = try_join_all((0..12).map(|_| watch(&client, &namespace))).await?;
    let mut live = watch(&client, &namespace).await?;
    for name in ["big-1", "big-2", "big-3", "last-one"] {
        create(&client, &namespace, name, 500_000).await?;
        read_until(&mut live, name).await?;
    }
    read_until(&mut stalled[0], "last-one").await
}

#[tokio::test]
async fn a_server_can_send_only_a_megabyte_ahead_even_in_tiny_frames() -> Outcome {
    let (sent, mut total) = tokio::sync::mpsc::unbounded_channel();
    let server = TlsServer::start(for_loopback(), move |_, socket| {
        let sent = sent.clone();
        async move {
            let mut connection = h2::server::Builder::new()
                .max_send_buffer_size(64 << 20)
                .handshake::<_, &[u8]>(socket)
                .await?;
            let mut open = Vec::new();
            while let Some(request) = connection.accept().await {
                let (request, mut respond) = request?;
                let mut body = respond.send_response(Response::new(()), request.uri().path() != "/flood")?;
                if request.uri().path() == "/flood" {
                    body.reserve_capacity(64 << 20);
                    sent.send(body.capacity())?;
                    (0..10_000).try_for_each(|_| body.send_data(&[0; 100], false))?;
                    body.send_data(b"the end", false)?;
                    open.push(body);
                }
            }
            Ok(())
        }
    })
    .await?;
    let client = Client::try_from(server.config()?)?;
    get(&client, "/").await?;
    let mut flood = open(&client, "/flood").await?.into_body();
    assert_eq!(total.recv().await, Some(1 << 20));
    for _ in 0..20 {
        assert_eq!(get(&client, "/").await?, 200);
    }
    read_until(&mut flood, "the end").await
}

#[tokio::test]
async fn http1_reuses_idle_connections_and_gives_each_watch_its_own() -> Outcome {
    for server_refuses in [true, false] {
        let (proxy, client, namespace) = proxied(|config| config.disable_http2 = !server_refuses).await?;
        if server_refuses {
            proxy.disable_http2();
        }
        for _ in 0..5 {
            assert_eq!(get(&client, "/api").await?, 200);
        }
        assert_eq!(proxy.traffic().total_connections, 1);

        let mut watches = try_join_all((0..3).map(|_| watch(&client, &namespace))).await?;
        create(&client, &namespace, "over-http1", 0).await?;
        try_join_all(watches.iter_mut().map(|body| read_until(body, "over-http1"))).await?;
        drop(watches);
        eventually("the watches' connections to close", || async { proxy.traffic().open_connections == 1 })
            .await;
        create(&client, &namespace, "afterwards", 0).await?;
        assert_eq!(proxy.traffic().total_connections, 4);
        assert!(proxy.requests().iter().all(|request| request.version == Version::HTTP_11));
    }
    Ok(())
}

#[tokio::test]
async fn a_call_on_a_dead_connection_fails_at_its_deadline_and_the_next_reconnects() -> Outcome {
    let (proxy, client, _) = proxied(|config| config.call_timeout = Some(SHORT)).await?;
    get(&client, "/api").await?;
    proxy.black_hole_open_connections();
    assert!(timed_out_after(SHORT, &get(&client, "/api").await.unwrap_err()));
    assert_eq!(get(&client, "/api").await?, 200);
    Ok(())
}

#[tokio::test]
async fn a_watch_notices_a_dead_connection_within_45_seconds() -> Outcome {
    let (proxy, client, namespace) = proxied(|_| {}).await?;
    let body = watch(&client, &namespace).await?;
    proxy.black_hole_open_connections();
    // The proxy has a runtime of its own, so only the client's clock runs ahead.
    tokio::time::pause();
    let start = Instant::now();
    let outcome = body.collect_bytes().await;
    assert!(matches!(outcome, Err(Error::HyperError(_))), "{outcome:?}");
    assert!(start.elapsed() <= Duration::from_secs(45), "{:?}", start.elapsed());
    tokio::time::resume();
    assert_eq!(get(&client, "/api").await?, 200);
    Ok(())
}

#[tokio::test]
async fn a_quiet_watch_outlives_pings_and_the_call_deadline_until_its_own() -> Outcome {
    let (_proxy, client, namespace) = proxied(|config| {
        config.call_timeout = Some(SHORT);
        (config.ping_interval, config.ping_timeout) = (Some(SHORT / 30), SHORT);
        config.watch_idle_timeout = Some(2 * SHORT);
    })
    .await?;
    let outcome = soon(watch(&client, &namespace).await?.collect_bytes()).await;
    assert!(outcome.as_ref().is_err_and(|error| timed_out_after(2 * SHORT, error)), "{outcome:?}");
    Ok(())
}

#[tokio::test]
async fn the_read_timeout_ends_a_silence_before_the_headers_or_within_any_body() -> Outcome {
    let server = TlsServer::start(for_loopback(), |_, socket| async move {
        let mut connection = h2::server::handshake(socket).await?;
        let mut held = Vec::new();
        while let Some(request) = connection.accept().await {
            let (request, mut reply) = request?;
            let body = request.uri().query().map(|_| reply.send_response(Response::new(()), false));
            held.push((reply, body));
        }
        Ok(())
    })
    .await?;
    let mut config = server.config()?;
    (config.call_timeout, config.read_timeout) = (None, Some(SHORT));
    let client = Client::try_from(config)?;
    let body_of = async |path| soon(open(&client, path).await.expect(path).into_body().collect_bytes()).await;
    let (headers, bodies) = tokio::join!(
        open(&client, "/pods"),
        join_all(["/pods?limit=1", "/pods?watch=true", "/pods/a/log?follow=true"].map(body_of))
    );
    for error in bodies.into_iter().map(Result::err).chain([headers.err()]) {
        assert!(error.as_ref().is_some_and(|error| timed_out_after(SHORT, error)), "{error:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_body_whose_stream_is_reset_does_not_pass_for_complete() -> Outcome {
    for reason in [h2::Reason::NO_ERROR, h2::Reason::CANCEL] {
        let (replies, mut open_bodies) = tokio::sync::mpsc::unbounded_channel();
        let server = TlsServer::start(for_loopback(), move |_, socket| {
            let replies = replies.clone();
            async move {
                let mut connection = h2::server::handshake(socket).await?;
                while let Some(request) = connection.accept().await {
                    let mut body = request?.1.send_response(Response::new(()), false)?;
                    body.send_data("first line\n".into(), false)?;
                    replies.send(body)?;
                }
                Ok(())
            }
        })
        .await?;
        let client = server.config()?.try_into()?;
        let mut log = open(&client, "/pods/a/log").await?.into_body();
        read_until(&mut log, "first line").await?;
        open_bodies.recv().await.ok_or("the server ended")?.send_reset(reason);
        let rest = soon(log.collect_bytes()).await;
        assert!(matches!(rest, Err(Error::HyperError(_))), "{reason}: {rest:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_hanging_call_fails_alone() -> Outcome {
    let (proxy, client, namespace) = proxied(|config| config.call_timeout = Some(SHORT)).await?;
    let mut body = watch(&client, &namespace).await?;
    proxy.inject(Match::any().path_contains("/version"), Fault::hang());
    assert!(timed_out_after(SHORT, &get(&client, "/version").await.unwrap_err()));
    create(&client, &namespace, "still-watched", 0).await?;
    read_until(&mut body, "still-watched").await
}

#[tokio::test]
async fn a_failed_dial_is_shared_and_says_why() -> Outcome {
    let (proxy, client, _) = proxied(|config| config.tls_handshake_timeout = Some(SHORT)).await?;
    let kind = |outcome| match outcome {
        Err(Error::Service(cause)) => cause.downcast_ref::<ConnectError>()?.io_kind(),
        _ => None,
    };
    proxy.black_hole();
    for outcome in join_all((0..10).map(|_| get(&client, "/api"))).await {
        assert_eq!(kind(outcome), Some(io::ErrorKind::TimedOut));
    }
    assert_eq!(proxy.traffic().total_connections, 1);

    proxy.refuse();
    assert_eq!(kind(get(&client, "/api").await), Some(io::ErrorKind::ConnectionRefused));
    proxy.heal();
    assert_eq!(get(&client, "/api").await?, 200);
    Ok(())
}

#[tokio::test]
async fn the_longest_timeouts_cause_no_overflow() -> Outcome {
    let (_proxy, client, _) = proxied(|config| {
        let longest = Some(Duration::MAX);
        (config.connect_timeout, config.tls_handshake_timeout, config.call_timeout) =
            (longest, longest, longest);
        (config.read_timeout, config.write_timeout, config.ping_interval) = (longest, longest, longest);
    })
    .await?;
    assert_eq!(get(&client, "/api").await?, 200);
    Ok(())
}

#[tokio::test]
async fn sockets_and_tasks_go_with_the_last_client_and_body() -> Outcome {
    let (proxy, client, namespace) = proxied(|_| {}).await?;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let mut body = watch(&client, &namespace).await?;
    drop(client);
    create(&ControlPlane::shared().await?.client().await?, &namespace, "outlives", 0).await?;
    read_until(&mut body, "outlives").await?;
    drop(body);
    all_closed(&proxy).await;
    eventually("the tasks to end", || async { tasks() == 0 }).await;
    Ok(())
}

#[tokio::test]
async fn an_idle_connection_is_closed() -> Outcome {
    let (proxy, client, _) = proxied(|config| config.ping_interval = None).await?;
    get(&client, "/api").await?;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(181)).await;
    tokio::time::resume();
    all_closed(&proxy).await;
    assert_eq!(get(&client, "/api").await?, 200);
    Ok(())
}
