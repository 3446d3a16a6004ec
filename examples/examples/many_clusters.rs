//! Reports the namespaces of every context in some kubeconfig files, also of contexts that are added later.
//!
//! `cargo run -p kube-examples --example many_clusters -- FOLDER` only reads.

use std::sync::Arc;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube_client::{ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Clusters, Controller,
    clusters::KubeconfigFiles,
    controller::{Action, Request},
    watcher,
};

async fn reconcile(request: Request<PartialObjectMeta<Namespace>>, _: Arc<()>) -> anyhow::Result<Action> {
    println!("{}: {}", request.cluster.name(), request.object.name_any());
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).init();
    let folder = std::env::args_os().nth(1).context("name a folder of kubeconfig files")?;
    let clusters = Clusters::new("files", KubeconfigFiles::folder(folder));
    Controller::for_informer(&clusters.informer(watcher::Config::default()))
        .shutdown_on_signal()
        .run_requests(reconcile, Arc::new(()))
        .for_each(|_| async {})
        .await;
    Ok(())
}
