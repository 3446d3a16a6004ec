//! `exec` and `port-forward`.

use std::{io, net::Ipv4Addr};

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube_client::{Api, Client, api::AttachParams};
use tokio::{
    io::{AsyncRead, AsyncWrite, copy},
    net::TcpListener,
};

#[derive(clap::Args)]
struct Target {
    /// The pod's name.
    pod: String,
    /// The namespace, if not that of the context.
    #[arg(short, long)]
    namespace: Option<String>,
}

impl Target {
    fn pods(&self, client: Client) -> Api<Pod> {
        Api::namespaced(client.clone(), self.namespace.as_deref().unwrap_or(client.default_namespace()))
    }
}

#[derive(clap::Args)]
pub(super) struct Exec {
    #[command(flatten)]
    target: Target,
    /// The container, if the pod has several.
    #[arg(short, long)]
    container: Option<String>,
    /// Passes stdin on.
    #[arg(short = 'i', long)]
    stdin: bool,
    /// The program and its arguments.
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

impl Exec {
    pub(super) async fn run(
        self,
        client: Client,
        (mut stdin, mut stdout, mut stderr): (
            impl AsyncRead + Unpin,
            impl AsyncWrite + Unpin,
            impl AsyncWrite + Unpin,
        ),
    ) -> anyhow::Result<i32> {
        let params = AttachParams { container: self.container, stdin: self.stdin, ..Default::default() };
        let mut process = self.target.pods(client).exec(&self.target.pod, self.command, &params).await?;
        let (mut output, errors) =
            process.stdout().zip(process.stderr()).context("the streams were asked for")?;
        let mut errors = errors.lossless();
        let input = process.stdin();
        let feed = async {
            // Dropping the input tells the process that it has ended. One that exits early reads no more of it.
            if let Some(mut input) = input
                && let Err(error) = copy(&mut stdin, &mut input).await
                && error.kind() != io::ErrorKind::BrokenPipe
            {
                return error;
            }
            std::future::pending().await
        };
        tokio::select! {
            error = feed => return Err(error).context("cannot read stdin"),
            copied = async { tokio::try_join!(copy(&mut output, &mut stdout), copy(&mut errors, &mut stderr)) } => copied?,
        };
        Ok(process.exit_code().await?)
    }
}

#[derive(clap::Args)]
pub(super) struct PortForward {
    #[command(flatten)]
    target: Target,
    /// Each is `LOCAL:REMOTE`, `PORT` for the same at both ends, or `:REMOTE` for any free local port.
    #[arg(required = true, value_parser = port_pair)]
    ports: Vec<(u16, u16)>,
}

fn port_pair(text: &str) -> Result<(u16, u16), std::num::ParseIntError> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    Ok((if local.is_empty() { 0 } else { local.parse()? }, remote.parse()?))
}

impl PortForward {
    pub(super) async fn run(
        self,
        client: Client,
        print: impl Fn(String) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let pods = self.target.pods(client);
        // A wrong name would otherwise show only at the first connection.
        pods.get_metadata(&self.target.pod).await?;
        let mut forwards = Vec::new();
        for (local, remote) in self.ports {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
            let listener = listener.with_context(|| format!("cannot listen on port {local}"))?;
            print(format!("Forwarding from {} -> {remote}", listener.local_addr()?))?;
            forwards.push(pods.portforward_listener(&self.target.pod, remote, listener));
        }
        try_join_all(forwards).await?;
        Ok(())
    }
}
