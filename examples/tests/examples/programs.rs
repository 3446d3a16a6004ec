//! The demo and the short examples, run as processes.

use std::{path::Path, process::Stdio, time::Duration};

use kube_testkit::ControlPlane;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

const DEMO: &str = env!("CARGO_BIN_EXE_kube-examples");

struct Program {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Program {
    fn example(name: &str, cluster: &ControlPlane, args: &[&Path]) -> Self {
        let path = Path::new(DEMO).with_file_name("examples").join(name);
        let mut command = Command::new(path);
        command.args(args).env("KUBECONFIG", cluster.kubeconfig_path()).env("NO_COLOR", "1");
        let child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut child =
            child.expect("`cargo test` builds the examples, unless it is told to build one test only");
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn expect(&mut self, text: &str) {
        let found =
            async { while !self.lines.next_line().await.unwrap().expect("it ended").contains(text) {} };
        timeout(Duration::from_secs(60), found).await.unwrap_or_else(|_| panic!("it never printed {text:?}"));
    }

    async fn stop_with(mut self, signal: &str) {
        let id = self.child.id().unwrap();
        assert!(
            Command::new("sh")
                .arg("-c")
                .arg(format!("kill -{signal} {id}"))
                .status()
                .await
                .unwrap()
                .success()
        );
        assert!(timeout(Duration::from_secs(60), self.child.wait()).await.unwrap().unwrap().success());
    }
}

async fn kubectl(cluster: &ControlPlane, args: &str) {
    let output = cluster.kubectl().await.unwrap().args(args.split(' ')).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn the_demo_runs_without_the_users_cluster() {
    let output =
        Command::new(DEMO).args(["--pods", "40"]).env("KUBECONFIG", "/dev/null").output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}\n{}", String::from_utf8_lossy(&output.stderr));
    let rows: Vec<String> =
        printed.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    for start in [
        "whole pods, as served 40",
        "metadata, packed* 40",
        "labelled",
        "set sidecar=proxy:2 in a ConfigMap: all 40 pods",
        "spokes/west joined",
        "pass init completed",
        "step remove completed",
        "duplicated: Secret ticket-*",
        "KUBE_TEST_REPLAY=",
        "state: it waits for a trigger, or for its requeue",
    ] {
        assert!(rows.iter().any(|row| row.starts_with(start)), "no line starts with {start:?}:\n{printed}");
    }
}

#[tokio::test]
async fn the_metadata_controller_follows_generations_and_stops_on_sigterm() {
    let cluster = ControlPlane::shared().await.unwrap();
    let namespace = cluster.namespace().await.unwrap();
    let mut program = Program::example("metadata_controller", &cluster, &[]);
    kubectl(&cluster, &format!("-n {namespace} create deployment followed --image=web")).await;
    program.expect("followed is at generation 1").await;
    kubectl(&cluster, &format!("-n {namespace} scale deployment followed --replicas=2")).await;
    program.expect("followed is at generation 2").await;
    program.stop_with("TERM").await;
}

#[tokio::test]
async fn the_settings_example_changes_its_domain_and_log_level_without_a_restart() {
    let cluster = ControlPlane::shared().await.unwrap();
    let mut program = Program::example("settings", &cluster, &[]);
    program.expect("example.com").await;
    kubectl(
        &cluster,
        "create configmap gateway --from-literal domain=shop.test --from-literal log-level=debug",
    )
    .await;
    program.expect("routing app.shop.test").await;
}

#[tokio::test]
async fn the_second_replica_works_once_the_first_has_stopped() {
    let cluster = ControlPlane::shared().await.unwrap();
    let mut first = Program::example("leader_election", &cluster, &[]);
    first.expect("working").await;
    let mut second = Program::example("leader_election", &cluster, &[]);
    first.stop_with("INT").await;
    second.expect("working").await;
}

#[tokio::test]
async fn many_clusters_picks_up_a_file_that_is_added() {
    let (cluster, folder) = (ControlPlane::shared().await.unwrap(), tempfile::tempdir().unwrap());
    let mut program = Program::example("many_clusters", &cluster, &[folder.path()]);
    std::fs::write(folder.path().join("one.yaml"), cluster.kubeconfig()).unwrap();
    program.expect("files/one.yaml/").await;
    program.stop_with("INT").await;
}

#[tokio::test]
async fn the_observed_example_prints_passes_and_steps() {
    let cluster = ControlPlane::shared().await.unwrap();
    let mut program = Program::example("observed", &cluster, &[]);
    kubectl(&cluster, "create configmap counted --from-literal a=1").await;
    program.expect("counted: step count completed").await;
    program.expect("counted: apply completed").await;
    program.stop_with("INT").await;
}

#[tokio::test]
async fn the_sharded_fleet_passes_its_clusters_on_when_a_replica_stops() {
    let (cluster, folder) = (ControlPlane::shared().await.unwrap(), tempfile::tempdir().unwrap());
    let mut first = Program::example("sharded_fleet", &cluster, &[folder.path()]);
    first.expect("buckets=64").await;
    std::fs::write(folder.path().join("one.yaml"), cluster.kubeconfig()).unwrap();
    first.expect("files/one.yaml/").await;
    let mut second = Program::example("sharded_fleet", &cluster, &[folder.path()]);
    first.expect("buckets=32").await;
    first.stop_with("INT").await;
    second.expect("reconciled").await;
}
