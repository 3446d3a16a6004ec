//! A small kubectl, with kube-client alone.
//!
//! ```text
//! cargo run -p kube-examples --example kubectl -- deploy -n shop -l app=cart --watch
//! cargo run -p kube-examples --example kubectl -- exec -n shop -i cart-0 -- cat
//! cargo run -p kube-examples --example kubectl -- port-forward -n shop cart-0 8080:80 9090
//! ```

mod get;
mod pod;

use std::{
    io::{self, Write},
    process::exit,
};

use anyhow::Context;
use clap::{Parser, Subcommand};
use kube_client::Client;
use tokio::io::{AsyncRead, AsyncWrite};

/// Lists and watches the metadata of any kind in the cluster of the current kubeconfig context.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    get: Option<get::Get>,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a command in a pod, and exits with its code.
    Exec(pod::Exec),
    /// Forwards ports of 127.0.0.1 to a pod.
    PortForward(pod::PortForward),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // A forwarded connection that fails is logged.
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr).init();
    let (args, print) = (Args::parse(), |line| writeln!(io::stdout(), "{line}"));
    let streams = (tokio::io::stdin(), tokio::io::stdout(), tokio::io::stderr());
    let code = run(args, Client::try_default().await?, streams, print).await.unwrap_or_else(|error| {
        eprintln!("Error: {error:#}");
        1
    });
    // Returning would wait for a read of stdin that may never end.
    exit(code)
}

/// Gives the exit code. `streams` are stdin, stdout and stderr for `exec`, and `print` takes the lines of other commands.
pub(crate) async fn run(
    args: Args,
    client: Client,
    streams: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin, impl AsyncWrite + Unpin),
    print: impl Fn(String) -> io::Result<()>,
) -> anyhow::Result<i32> {
    match args.command {
        Some(Command::Exec(exec)) => exec.run(client, streams).await,
        Some(Command::PortForward(forward)) => forward.run(client, print).await.map(|()| 0),
        None => get::run(args.get.context("name a kind or a command")?, client, print).await.map(|()| 0),
    }
}
