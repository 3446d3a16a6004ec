//! Each program takes `kube` and `k8s_controller` from the parent module, and checks its own results.

mod clients;
mod custom_resources;
mod dynamic;
mod elected;
mod environment;
mod observed;
mod operator;
mod streams;
mod verbs;
mod watchers;
mod webhooks;
mod workloads;

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_testkit::ControlPlane;
use serde_json::json;

use super::{k8s_controller, kube};

/// Leaves out the ConfigMap that a controller manager puts in each namespace.
const OWN_OBJECTS: &str = "metadata.name!=kube-root-ca.crt";

fn own_objects() -> kube::runtime::watcher::Config {
    kube::runtime::watcher::Config::default().fields(OWN_OBJECTS)
}

/// A client of the test server, whose default namespace is a fresh one.
async fn connect() -> Result<kube::Client> {
    Ok(kube::Client::try_from(config().await?)?)
}

/// The same on a server that has no kubelet and no controller manager, for a program that plays one.
async fn connect_to_bare_server() -> Result<kube::Client> {
    Ok(kube::Client::try_from(config_for(ControlPlane::shared_local().await?).await?)?)
}

/// The same for a program that needs a feature of this version.
async fn connect_to_at_least(version: &str) -> Result<(kube::Client, ControlPlane)> {
    let cluster = ControlPlane::builder().kubernetes_at_least(version).start().await?;
    Ok((kube::Client::try_from(config_for(cluster.clone()).await?)?, cluster))
}

async fn config() -> Result<kube::Config> {
    config_for(ControlPlane::shared().await?).await
}

async fn config_for(cluster: ControlPlane) -> Result<kube::Config> {
    let kubeconfig = kube::config::Kubeconfig::read_from(cluster.kubeconfig_path())?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.default_namespace = cluster.namespace().await?;
    Ok(config)
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("no result in 60 seconds")
}

fn config_map(name: &str, value: &str) -> ConfigMap {
    let map =
        json!({ "metadata": { "name": name, "labels": { "app": "shop" } }, "data": { "value": value } });
    serde_json::from_value(map).unwrap()
}

fn value(map: &ConfigMap) -> &str {
    map.data.as_ref().and_then(|data| data.get("value")).map_or("", String::as_str)
}
