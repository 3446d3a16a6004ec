//! The `kubectl` example beside the real kubectl.

#[path = "../../examples/kubectl/main.rs"]
#[allow(dead_code)]
mod example;

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kube_testkit::{ControlPlane, Node};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, empty, sink},
    net::TcpStream,
    sync::mpsc,
    time::timeout,
};

/// Runs the example, which sends each line that it prints.
async fn ours(cluster: &ControlPlane, args: &str, lines: mpsc::UnboundedSender<String>) -> Result<()> {
    let args = example::Args::try_parse_from(format!("kubectl {args}").split(' '))?;
    let print = |line| lines.send(line).map_err(std::io::Error::other);
    example::run(args, cluster.client().await?, (empty(), sink(), sink()), print).await.map(drop)
}

async fn our_lines(cluster: &ControlPlane, args: &str) -> Result<Vec<String>> {
    let (sender, mut lines) = mpsc::unbounded_channel();
    ours(cluster, args, sender).await?;
    Ok(std::iter::from_fn(|| lines.try_recv().ok()).collect())
}

async fn real(cluster: &ControlPlane, args: &str) -> Result<String> {
    let output = cluster.kubectl().await?.args(args.split(' ')).output().await?;
    ensure!(output.status.success(), "kubectl {args}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn it_lists_what_kubectl_lists() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let ns = cluster.namespace().await?;
    for object in ["configmap a", "configmap b", "deployment web --image=web"] {
        real(&cluster, &format!("-n {ns} create {object}")).await?;
    }
    real(&cluster, &format!("-n {ns} label configmap b picked={ns}")).await?;

    for query in [
        format!("cm -n {ns}"),
        format!("ConfigMap -A -l picked={ns}"),
        format!("deployments.v1.apps -n {ns}"),
        format!("priorityclass -n {ns}"),
    ] {
        let listed = our_lines(&cluster, &query).await?;
        assert!(!listed.is_empty(), "{query}");
        assert_eq!(
            listed,
            real(&cluster, &format!("get {query} -o name")).await?.lines().collect::<Vec<_>>()
        );
    }
    let metadata: Value =
        serde_json::from_str(&our_lines(&cluster, &format!("cm -n {ns} -o json")).await?[0])?;
    let whole: Value = serde_json::from_str(&real(&cluster, &format!("get cm a -n {ns} -o json")).await?)?;
    assert_eq!(metadata, whole["metadata"]);

    let unknown = our_lines(&cluster, "nonsense").await.unwrap_err();
    assert_eq!(unknown.to_string(), r#"the server has no kind "nonsense""#);
    Ok(())
}

#[tokio::test]
async fn it_sees_the_changes_that_kubectl_sees() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let ns = cluster.namespace().await?;
    real(&cluster, &format!("-n {ns} create secret generic a")).await?;

    let query = format!("secrets -n {ns} --watch");
    let template = r#"jsonpath={.type} secret/{.object.metadata.name}{"\n"}"#;
    let mut command = cluster.kubectl().await?;
    command.arg("get").args(query.split(' ')).args(["--output-watch-events", "-o", template]);
    let mut kubectl = command.stdout(Stdio::piped()).spawn()?;
    let mut theirs = BufReader::new(kubectl.stdout.take().context("stdout is piped")?).lines();
    let (sender, mut lines) = mpsc::unbounded_channel();

    let compare = async {
        for (change, expected) in [
            (None, "ADDED secret/a"),
            (Some("create secret generic b"), "ADDED secret/b"),
            (Some("label secret a tier=edge"), "MODIFIED secret/a"),
            (Some("delete secret b"), "DELETED secret/b"),
        ] {
            if let Some(change) = change {
                real(&cluster, &format!("-n {ns} {change}")).await?;
            }
            assert_eq!(theirs.next_line().await?.as_deref(), Some(expected));
            assert_eq!(lines.recv().await.as_deref(), Some(expected));
        }
        Ok(())
    };
    tokio::select! {
        ended = ours(&cluster, &query, sender) => panic!("the watch ended: {ended:?}"),
        compared = timeout(Duration::from_secs(60), compare) => compared?,
    }
}

#[tokio::test]
async fn it_runs_commands_as_kubectl_does_and_forwards_ports() -> Result<()> {
    let cluster = ControlPlane::shared_local().await?;
    let (ns, node) = (cluster.namespace().await?, Node::start(&cluster).await?);
    node.pod(&ns, "shell").await?;

    for command in ["shell -- echo a&b -c", "-i shell -- cat", "shell -c main -- noisy 5", "shell -- exit 3"]
    {
        let args = format!("exec -n {ns} {command}");
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let parsed = example::Args::try_parse_from(format!("kubectl {args}").split(' '))?;
        let streams = (&b"input"[..], &mut stdout, &mut stderr);
        let code = example::run(parsed, cluster.client().await?, streams, |_| Ok(())).await?;

        let input = tempfile::NamedTempFile::new()?;
        std::fs::write(&input, "input")?;
        let theirs = cluster.kubectl().await?.args(args.split(' ')).stdin(input.reopen()?).output().await?;
        assert_eq!((Some(code), stdout), (theirs.status.code(), theirs.stdout), "{command}");
        // kubectl adds a line about an exit code.
        assert!(theirs.stderr.starts_with(&stderr) && (code != 0 || theirs.stderr == stderr), "{command}");
    }

    let (sender, mut lines) = mpsc::unbounded_channel::<String>();
    let fetch = async {
        let line = lines.recv().await.context("no line")?;
        let address = line.strip_prefix("Forwarding from ").and_then(|rest| rest.strip_suffix(" -> 80"));
        let (mut socket, mut answer) =
            (TcpStream::connect(address.context("no address")?).await?, String::new());
        socket.write_all(b"GET / HTTP/1.1\r\n\r\n").await?;
        socket.read_to_string(&mut answer).await?;
        assert!(answer.ends_with("ok\n"));
        Ok(())
    };
    let args = format!("port-forward -n {ns} shell :80");
    tokio::select! {
        ended = ours(&cluster, &args, sender) => panic!("the forwarding ended: {ended:?}"),
        fetched = timeout(Duration::from_secs(60), fetch) => fetched?,
    }
}
