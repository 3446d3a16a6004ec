//! A `main` that takes its cluster from the environment and runs until SIGTERM.

use std::{env, process, sync::Arc};

use anyhow::{Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube_testkit::ControlPlane;
use tokio::process::Command;

use super::{kube, soon};
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{Controller, controller::Action, watcher},
};

/// Set in the child process, to the address of the test server.
const SERVER: &str = "COMPAT_SERVER";

async fn main(server: &str) -> Result<()> {
    let kubeconfig = Kubeconfig::read()?;
    assert_eq!(kubeconfig.clusters[0].cluster.as_ref().unwrap().server.as_deref(), Some(server));
    let options = KubeConfigOptions { context: kubeconfig.current_context, ..Default::default() };
    let server: http::Uri = server.parse()?;
    assert_eq!(Config::from_kubeconfig(&options).await?.cluster_url, server);
    assert_eq!(Config::infer().await?.cluster_url, server);
    assert!(Config::incluster().is_err());

    let namespaces: Api<Namespace> = Api::all(Client::try_default().await?);
    let results = Controller::new(namespaces, watcher::Config::default().fields("metadata.name=default"))
        .shutdown_on_signal()
        .run(
            |_, _| async {
                let kill = format!("kill -TERM {}", process::id());
                Command::new("sh").args(["-c", &kill]).status().await.map(|_| Action::await_change())
            },
            |_, _, _| Action::await_change(),
            Arc::new(()),
        );
    let results: Vec<_> = soon(results.collect()).await;
    assert!(matches!(&results[..], [Ok((object, _))] if object.name == "default"), "{results:?}");
    Ok(())
}

/// Runs itself again as a process of its own, since it needs the environment and the signals.
#[tokio::test]
async fn runs_until_sigterm() -> Result<()> {
    if let Ok(server) = env::var(SERVER) {
        return main(&server).await;
    }
    let cluster = ControlPlane::shared().await?;
    let output = Command::new(env::current_exe()?)
        .arg("programs::environment::runs_until_sigterm")
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .env("KUBECONFIG", cluster.kubeconfig_path())
        .env(SERVER, cluster.url())
        .output()
        .await?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && report.contains(" 1 passed"), "{}: {report}", output.status);
    Ok(())
}
