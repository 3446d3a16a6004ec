//! A debugging tool: exec, attach and port-forward.

use anyhow::Result;
use futures::SinkExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams, AttachedProcess, Portforwarder, Request, TerminalSize};
use kube_testkit::{ControlPlane, Node};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

async fn pods() -> Result<(Api<Pod>, Node)> {
    // The server must reach the node on loopback.
    let cluster = ControlPlane::shared_local().await?;
    let client = kube::Client::try_from(super::config_for(&cluster).await?)?;
    let node = Node::start(&cluster).await?;
    node.pod(client.default_namespace(), "shell").await?;
    Ok((Api::default_namespaced(client), node))
}

async fn output_of(mut process: AttachedProcess) -> Result<String> {
    let mut output = String::new();
    process.stdout().unwrap().read_to_string(&mut output).await?;
    process.join().await?;
    Ok(output)
}

#[tokio::test]
async fn runs_commands() -> Result<()> {
    let (pods, _node) = pods().await?;
    let quiet = AttachParams::default().container("main").stderr(false).max_stdout_buf_size(4096);
    assert_eq!(output_of(pods.exec("shell", vec!["echo", "hi"], &quiet).await?).await?, "hi\n");

    let mut failing = pods.exec("shell", ["exit".to_owned(), 2.to_string()], &quiet).await?;
    let status = tokio::spawn(failing.take_status().unwrap()).await?.unwrap();
    assert_eq!(status.reason.as_deref(), Some("NonZeroExitCode"));

    let mut terminal = pods.exec("shell", ["size"], &AttachParams::interactive_tty()).await?;
    terminal.terminal_size().unwrap().send(TerminalSize { width: 80, height: 24 }).await?;
    assert_eq!(output_of(terminal).await?, "80x24\n");

    let mut attached = pods.attach("shell", &AttachParams { stdin: true, ..Default::default() }).await?;
    let (mut stdin, mut stdout) = (attached.stdin().unwrap(), attached.stdout().unwrap());
    stdin.write_all(b"a").await?;
    assert_eq!(stdout.read_u8().await?, b'a');
    attached.abort();

    let request = Request::new(pods.resource_url()).exec("shell", ["echo"], &quiet)?;
    let client = pods.into_client();
    let has_v5 = client.apiserver_version().await?.minor != "29";
    let connection = client.connect(request).await?;
    assert_eq!(connection.supports_stream_close(), has_v5);
    drop(connection.into_stream());
    Ok(())
}

#[tokio::test]
async fn forwards_a_port() -> Result<()> {
    let (pods, _node) = pods().await?;
    // The echo, which leaves the closing to the caller. kube-rs reports an error if both ends close at once.
    let mut forwarder: Portforwarder = pods.portforward("shell", &[7]).await?;
    let (mut stream, error) = (forwarder.take_stream(7).unwrap(), forwarder.take_error(7).unwrap());
    stream.write_all(b"bread").await?;
    let mut echoed = [0; 5];
    stream.read_exact(&mut echoed).await?;
    assert_eq!(&echoed, b"bread");
    drop(stream);
    tokio::spawn(forwarder.join()).await??;
    assert_eq!(error.await, None);
    Ok(())
}
