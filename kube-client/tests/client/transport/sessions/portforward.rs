use futures::future::try_join_all;
use kube_client::{Error, error::SessionError};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{POD, Site, heavy_traffic};
use crate::transport::{Outcome, assert_mentions, soon};

async fn assert_echoes(stream: impl AsyncRead + AsyncWrite, sent: &[u8]) -> Outcome {
    let ((mut reader, mut writer), mut received) = (tokio::io::split(stream), vec![0; sent.len()]);
    soon(async { tokio::try_join!(writer.write_all(sent), reader.read_exact(&mut received)) }).await?;
    assert!(received == sent);
    Ok(())
}

/// It finishes writing before it reads the answer.
async fn fetch(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Outcome<String> {
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await?;
    stream.shutdown().await?;
    let mut answer = String::new();
    soon(stream.read_to_string(&mut answer)).await?;
    Ok(answer)
}

#[tokio::test]
async fn one_ports_failure_or_stall_ends_no_other() -> Outcome {
    let site = Site::new().await?;
    let mut forwarder = site.pods.portforward(POD, &[9, 7, 80]).await?;
    assert_eq!(
        soon(forwarder.take_error(9).unwrap()).await.unwrap(),
        "error forwarding port 9: connection refused"
    );
    assert_eq!(forwarder.take_stream(9).unwrap().read(&mut [0]).await?, 0);

    // Nobody reads the echo yet, so it fills its buffer.
    let (mut echo, sent) = (forwarder.take_stream(7).unwrap(), heavy_traffic());
    let (start, rest) = sent.split_at(400 << 10);
    soon(echo.write_all(start)).await?;
    assert!(fetch(forwarder.take_stream(80).unwrap()).await?.ends_with("\r\n\r\nok\n"));
    assert_eq!(forwarder.take_error(80).unwrap().await, None);

    soon(echo.read_exact(&mut vec![0; start.len()])).await?;
    assert_echoes(echo, rest).await?;
    soon(forwarder.join()).await?;

    let mut unwatched = site.pods.portforward(POD, &[9]).await?;
    soon(unwatched.take_stream(9).unwrap().read_to_end(&mut Vec::new())).await?;
    assert!(matches!(unwatched.join().await, Err(Error::Session(SessionError::Port { port: 9, .. }))));
    Ok(())
}

#[tokio::test]
async fn a_listener_forwards_many_connections_and_outlives_those_that_fail() -> Outcome {
    let site = Site::new().await?;
    let listen = async |port| {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, pods) = (listener.local_addr()?, site.pods.clone());
        Outcome::Ok((
            address,
            tokio::spawn(async move { pods.portforward_listener(POD, port, listener).await }),
        ))
    };
    let ((echo, echoing), (web, _serving), (closed, refusing)) =
        (listen(7).await?, listen(80).await?, listen(9).await?);
    let call = async |number: u8| assert_echoes(TcpStream::connect(echo).await?, &[number; 50_000]).await;
    try_join_all((0..20).map(&call)).await?;
    assert!(fetch(TcpStream::connect(web).await?).await?.ends_with("ok\n"));
    for _ in 0..2 {
        assert_eq!(soon(TcpStream::connect(closed).await?.read(&mut [0])).await?, 0);
    }
    assert!(!refusing.is_finished());

    let at_once = kube_client::api::DeleteParams::default().grace_period(0);
    site.pods.delete(POD, &at_once).await?;
    let _late = TcpStream::connect(echo).await?;
    assert_mentions(soon(echoing).await?.unwrap_err(), &["\"shell\" not found"]);
    Ok(())
}
