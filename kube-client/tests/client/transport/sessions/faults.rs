use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use http::{Request, Response, header::RETRY_AFTER};
use k8s_openapi::api::core::v1::Pod;
use kube_client::{
    Api, Client, Error,
    api::{AttachParams, AttachedProcess},
    client::{Body, retry::RetryPolicy},
    error::SessionError,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinHandle,
};
use tower::ServiceBuilder;

use super::{POD, Site};
use crate::transport::{Outcome, assert_mentions, soon};

/// Carries one connection to the server. The task ends when either side closes it.
struct Wire {
    pods: Api<Pod>,
    /// Stops the bytes, and closes nothing.
    freeze: oneshot::Sender<()>,
    task: JoinHandle<std::io::Result<()>>,
}

impl Wire {
    async fn to(site: &Site, ping_timeout: Duration) -> Outcome<Self> {
        let (listener, mut config) = (TcpListener::bind("127.0.0.1:0").await?, site.cluster.config().await?);
        let server = config.cluster_url.authority().unwrap().to_string();
        config.cluster_url = format!("https://{}", listener.local_addr()?).parse()?;
        (config.ping_interval, config.ping_timeout) = (Some(Duration::from_millis(100)), ping_timeout);
        let (freeze, frozen) = oneshot::channel();
        let task = tokio::spawn(async move {
            let ((mut client, _), mut server) = (listener.accept().await?, TcpStream::connect(server).await?);
            tokio::select! {
                _ = copy_bidirectional(&mut client, &mut server) => Ok(()),
                Ok(()) = frozen => std::future::pending().await,
            }
        });
        Ok(Self { pods: site.through(config.try_into()?), freeze, task })
    }
}

const PATIENT: Duration = Duration::from_secs(60);

/// A `cat` that has been seen to run.
async fn running_cat(
    pods: &Api<Pod>,
) -> Outcome<(AttachedProcess, impl AsyncWriteExt + use<>, impl AsyncReadExt + Unpin + use<>)> {
    let mut process = pods.exec(POD, ["cat"], &AttachParams::default().stdin(true)).await?;
    let (mut stdin, mut stdout) = (process.stdin().unwrap(), process.stdout().unwrap());
    stdin.write_all(b"a").await?;
    assert_eq!(soon(stdout.read_u8()).await?, b'a');
    Ok((process, stdin, stdout))
}

#[tokio::test]
async fn a_session_that_is_cut_before_its_status_is_an_error_everywhere() -> Outcome {
    let site = Site::new().await?;
    let wire = Wire::to(&site, PATIENT).await?;
    let (mut process, _stdin, mut stdout) = running_cat(&wire.pods).await?;
    wire.task.abort();
    assert_mentions(soon(stdout.read_to_end(&mut Vec::new())).await.unwrap_err(), &["the session was cut"]);
    assert!(process.take_status().unwrap().await.is_none());
    assert!(matches!(process.join().await, Err(Error::Session(SessionError::Cut(_)))));
    Ok(())
}

#[tokio::test]
async fn pings_keep_a_quiet_session_and_notice_a_dead_one() -> Outcome {
    let site = Site::new().await?;
    let wire = Wire::to(&site, Duration::from_secs(2)).await?;
    assert_eq!(wire.pods.exec_output(POD, ["sleep", "3"], &Default::default()).await?.exit_code, 0);

    let wire = Wire::to(&site, Duration::from_secs(2)).await?;
    let (process, _stdin, _stdout) = running_cat(&wire.pods).await?;
    wire.freeze.send(()).unwrap();
    assert!(matches!(soon(process.join()).await, Err(Error::Session(SessionError::Silent(_)))));
    Ok(())
}

#[tokio::test]
async fn pings_do_not_cost_a_slow_reader_the_end_of_the_output() -> Outcome {
    let site = Site::new().await?;
    let mut config = site.cluster.config().await?;
    config.ping_interval = Some(Duration::from_millis(100));
    let pods = site.through(config.try_into()?);

    // The server's socket takes this much, so it closes the session long before the reader is through.
    let length = 1 << 20;
    let params = AttachParams::default().stdin(true).max_stdout_buf_size(4);
    let mut process = pods.exec(POD, ["cat"], &params).await?;
    let (mut stdin, mut stdout) = (process.stdin().unwrap(), process.stdout().unwrap());
    let write = async move { stdin.write_all(&vec![b'x'; length]).await };
    let mut received = Vec::new();
    soon(async { tokio::try_join!(write, stdout.read_to_end(&mut received)) }).await?;
    assert_eq!(received.len(), length);
    Ok(process.join().await?)
}

#[tokio::test]
async fn revoking_the_client_or_letting_go_of_a_session_closes_its_connection() -> Outcome {
    let site = Site::new().await?;
    let wire = Wire::to(&site, PATIENT).await?;
    let (view, revoker) = wire.pods.client().revocable();
    let (process, _stdin, _stdout) = running_cat(&site.through(view)).await?;
    drop(revoker);
    soon(wire.task).await??;
    assert!(matches!(soon(process.join()).await, Err(Error::Revoked)));

    let wire = Wire::to(&site, PATIENT).await?;
    drop(wire.pods.exec(POD, ["sleep", "600"], &Default::default()).await?);
    soon(wire.task).await??;

    let wire = Wire::to(&site, PATIENT).await?;
    let mut forwarder = wire.pods.portforward(POD, &[7]).await?;
    drop(forwarder.take_stream(7));
    soon(forwarder.join()).await?;
    soon(wire.task).await??;

    Ok(())
}

#[tokio::test]
async fn an_abort_does_not_look_like_a_clean_end() -> Outcome {
    let site = Site::new().await?;
    let (process, _stdin, mut stdout) = running_cat(&site.pods).await?;
    process.abort();
    assert_mentions(soon(stdout.read_to_end(&mut Vec::new())).await.unwrap_err(), &["aborted"]);

    let wire = Wire::to(&site, PATIENT).await?;
    for (pods, is_cut) in [(&site.pods, false), (&wire.pods, true)] {
        let mut forwarder = pods.portforward(POD, &[7]).await?;
        let mut echo = forwarder.take_stream(7).unwrap();
        if is_cut {
            wire.task.abort()
        } else {
            forwarder.abort()
        }
        let error = soon(echo.read_to_end(&mut Vec::new())).await.unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionAborted);
    }
    assert!(matches!(process.join().await, Err(Error::Session(SessionError::Aborted))));

    let mut forwarder = site.pods.portforward(POD, &[7]).await?;
    forwarder.abort();
    assert_mentions(soon(forwarder.take_error(7).unwrap()).await.unwrap(), &["aborted"]);
    Ok(())
}

#[tokio::test]
async fn a_node_that_goes_away_before_the_status_is_an_error() -> Outcome {
    for has_stdin in [false, true] {
        let site = Site::new().await?;
        let mut process =
            site.pods.exec(POD, ["sleep", "600"], &AttachParams::default().stdin(has_stdin)).await?;
        let _stdin = process.stdin();
        drop(site.node);
        assert!(matches!(soon(process.exit_code()).await, Err(Error::Session(SessionError::Cut(_)))));
    }
    Ok(())
}

/// A mock, since the real server cannot be made to answer 503 after it has started a command.
#[tokio::test(start_paused = true)]
async fn a_retry_layer_repeats_a_read_and_never_a_command() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = attempts.clone();
    let unavailable = ServiceBuilder::new().retry(RetryPolicy::default().max_retries(2)).service_fn(
        move |_: Request<Body>| {
            counter.fetch_add(1, SeqCst);
            ready(Response::builder().status(503).header(RETRY_AFTER, 1).body(Body::empty()))
        },
    );
    let pods = Api::<Pod>::default_namespaced(Client::new(unavailable, "default"));

    assert_mentions(pods.exec(POD, ["echo"], &Default::default()).await.unwrap_err(), &["503"]);
    assert_eq!(attempts.swap(0, SeqCst), 1);
    assert_mentions(pods.get(POD).await.unwrap_err(), &["503"]);
    assert_eq!(attempts.load(SeqCst), 3);
}
