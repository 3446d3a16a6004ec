//! Each program names `kube` as a program for kube-rs does, and checks its own results.

mod access;
mod errors;
mod finalizers;
mod library;
mod lookup;
mod objects;
mod paths;
mod requests;
mod sessions;

use anyhow::Result;
use kube_testkit::ControlPlane;

/// The configuration for the test server, whose default namespace is a fresh one.
async fn config() -> Result<kube::Config> {
    config_for(&ControlPlane::shared().await?).await
}

async fn config_for(cluster: &ControlPlane) -> Result<kube::Config> {
    let kubeconfig = kube::config::Kubeconfig::read_from(cluster.kubeconfig_path())?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.default_namespace = cluster.namespace().await?;
    Ok(config)
}

async fn connect() -> Result<kube::Client> {
    Ok(config().await?.try_into()?)
}

fn object<K: serde::de::DeserializeOwned>(json: serde_json::Value) -> K {
    serde_json::from_value(json).unwrap()
}
