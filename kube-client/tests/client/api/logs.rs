//! Logs come from a kubelet, which the test control plane lacks, so a loopback server plays its part.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, channel::mpsc};
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube_client::{Api, Config, api::LogParams};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::{Outcome, refusal, sandbox};

/// Serves one log. Its first line is the request's target, and the rest comes from the sender.
async fn kubelet() -> Outcome<(Api<Pod>, mpsc::UnboundedSender<Vec<u8>>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let config = Config::new(format!("http://{}", listener.local_addr()?).parse()?);
    let (sender, lines) = mpsc::unbounded::<Vec<u8>>();
    let lines = Mutex::new(Some(lines));
    let service = service_fn(move |request: http::Request<_>| {
        let target = futures::stream::iter([Bytes::from(format!("{}\n", request.uri()))]);
        let lines = lines.lock().take().expect("only one request is made").map(Bytes::from);
        let body = StreamBody::new(target.chain(lines).map(|bytes| Ok::<_, Infallible>(Frame::data(bytes))));
        std::future::ready(Ok::<_, Infallible>(Response::new(body)))
    });
    tokio::spawn(async move {
        let (socket, _) = listener.accept().await.expect("the client connects");
        http1::Builder::new().serve_connection(TokioIo::new(socket), service).await
    });
    Ok((Api::namespaced(config.try_into()?, "shop"), sender))
}

#[tokio::test]
async fn a_log_that_was_cut_inside_a_character_is_still_read() -> Outcome {
    let (pods, log) = kubelet().await?;
    log.unbounded_send(b"caf\xc3".into())?;
    drop(log);
    let text = pods.logs("a", &LogParams { limit_bytes: Some(4), ..Default::default() }).await?;
    assert_eq!(text, "/api/v1/namespaces/shop/pods/a/log?&limitBytes=4\ncaf\u{fffd}");
    Ok(())
}

#[tokio::test]
async fn a_followed_log_yields_each_line_as_it_is_written() -> Outcome {
    let (pods, log) = kubelet().await?;
    let mut lines = pods.log_stream("a", &LogParams { follow: true, ..Default::default() }).await?.lines();
    assert_eq!(lines.try_next().await?.as_deref(), Some("/api/v1/namespaces/shop/pods/a/log?&follow=true"));
    log.unbounded_send(b"one\ntw".into())?;
    assert_eq!(lines.try_next().await?.as_deref(), Some("one"));
    log.unbounded_send(b"o\n".into())?;
    drop(log);
    assert_eq!(lines.try_collect::<Vec<_>>().await?, ["two"]);
    Ok(())
}

#[tokio::test]
async fn the_log_of_a_missing_pod_is_an_error_and_not_a_text() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let pods = Api::<Pod>::namespaced(client, &namespace);
    assert!(refusal(pods.logs("absent", &LogParams::default()).await).is_not_found());
    assert!(refusal(pods.log_stream("absent", &LogParams::default()).await).is_not_found());
    Ok(())
}
