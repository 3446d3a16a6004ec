//! Logs, exec and port-forward, compiled once against these crates and once against kube-rs.

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube_bench::{
    meter::time,
    operation::{FEW, LARGE_NAMESPACE, Operation, STREAMED_BYTES, Size},
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, copy, repeat, sink};

use super::client::{
    Api, Client,
    api::{AttachParams, LogParams},
};

/// The port at which the test kit's node echoes.
const ECHO: u16 = 7;

pub async fn run(client: Client, operation: Operation, size: Size) -> Result<()> {
    let pods = Api::<Pod>::namespaced(client, LARGE_NAMESPACE);
    match operation {
        Operation::Logs => time(operation, size, pods, move |pods| read_log(pods, size)).await,
        Operation::Exec => time(operation, size, pods, move |pods| exec(pods, size)).await,
        _ => time(operation, size, pods, move |pods| forward(pods, size)).await,
    }
}

async fn read_log(pods: &Api<Pod>, size: Size) -> Result<()> {
    let lines = pods.log_stream(size.pod(), &LogParams::default()).await?.lines();
    let count = lines.try_fold(0, async |count, _| Ok(count + 1)).await?;
    ensure!(count >= FEW, "the log has {count} lines");
    Ok(())
}

async fn exec(pods: &Api<Pod>, size: Size) -> Result<()> {
    let params = AttachParams::default().stdin(true).stderr(false);
    let mut cat = pods.exec(size.pod(), ["cat"], &params).await?;
    let (input, output) = cat.stdin().zip(cat.stdout()).context("the process has no pipes")?;
    echo(input, output, size).await?;
    cat.abort();
    Ok(())
}

async fn forward(pods: &Api<Pod>, size: Size) -> Result<()> {
    let mut forwarder = pods.portforward(size.pod(), &[ECHO]).await?;
    let (output, input) = tokio::io::split(forwarder.take_stream(ECHO).context("the port has no stream")?);
    echo(input, output, size).await?;
    forwarder.abort();
    Ok(())
}

async fn echo(mut input: impl AsyncWrite + Unpin, output: impl AsyncRead + Unpin, size: Size) -> Result<()> {
    let bytes = size.choose(FEW, STREAMED_BYTES).try_into()?;
    let (mut source, mut output, mut sink) = (repeat(b'x').take(bytes), output.take(bytes), sink());
    let (_, echoed) = tokio::try_join!(copy(&mut source, &mut input), copy(&mut output, &mut sink))?;
    ensure!(echoed == bytes, "only {echoed} bytes came back");
    Ok(())
}
