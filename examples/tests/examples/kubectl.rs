//! The `kubectl` example beside the real kubectl.

#[path = "../../examples/kubectl.rs"]
#[allow(dead_code)]
mod example;

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kube_testkit::ControlPlane;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::mpsc,
    time::timeout,
};

/// Runs the example, which sends each line that it prints.
async fn ours(cluster: &ControlPlane, args: &str, lines: mpsc::UnboundedSender<String>) -> Result<()> {
    let args = example::Args::try_parse_from(format!("kubectl {args}").split(' '))?;
    example::run(args, cluster.client().await?, |line| lines.send(line).map_err(std::io::Error::other)).await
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
    let cluster = ControlPlane::shared_local().await?;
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
        serde_json::from_str(&our_lines(&cluster, &format!("deploy -n {ns} -o json")).await?[0])?;
    let whole: Value =
        serde_json::from_str(&real(&cluster, &format!("get deploy web -n {ns} -o json")).await?)?;
    assert_eq!(metadata, whole["metadata"]);

    let unknown = our_lines(&cluster, "nonsense").await.unwrap_err();
    assert_eq!(unknown.to_string(), r#"the server has no kind "nonsense""#);
    Ok(())
}

#[tokio::test]
async fn it_sees_the_changes_that_kubectl_sees() -> Result<()> {
    let cluster = ControlPlane::shared_local().await?;
    let ns = cluster.namespace().await?;
    real(&cluster, &format!("-n {ns} create configmap a")).await?;

    let query = format!("configmaps -n {ns} --watch");
    let template = r#"jsonpath={.type} configmap/{.object.metadata.name}{"\n"}"#;
    let mut command = cluster.kubectl().await?;
    command.arg("get").args(query.split(' ')).args(["--output-watch-events", "-o", template]);
    let mut kubectl = command.stdout(Stdio::piped()).spawn()?;
    let mut theirs = BufReader::new(kubectl.stdout.take().context("stdout is piped")?).lines();
    let (sender, mut lines) = mpsc::unbounded_channel();

    let compare = async {
        for (change, expected) in [
            (None, "ADDED configmap/a"),
            (Some("create configmap b"), "ADDED configmap/b"),
            (Some("label configmap a tier=edge"), "MODIFIED configmap/a"),
            (Some("delete configmap b"), "DELETED configmap/b"),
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
