//! Shares the contexts of some kubeconfig files among replicas, each of which reports the namespaces of its own.
//!
//! Start `cargo run -p kube-examples --example sharded_fleet -- FOLDER` in several terminals, then stop one with Ctrl-C.
//! It only reads from those clusters, and keeps its Leases in the cluster of the usual kubeconfig.

use std::sync::Arc;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube_client::{Client, core::PartialObjectMeta};
use kube_runtime::{
    Clusters, Controller, LeaderElection,
    clusters::KubeconfigFiles,
    controller::{Action, Request},
    sharding::{ShardBy, Sharding},
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let folder = std::env::args_os().nth(1).context("name a folder of kubeconfig files")?;
    let hub = Client::try_default().await?;
    // In a pod, use the pod's name.
    let identity = format!("replica-{}", std::process::id());
    let election = LeaderElection::new(hub.clone(), hub.default_namespace(), "sharded-fleet", &identity);
    let sharding = Sharding::new(election, ShardBy::Cluster);

    let share = Clusters::new("files", sharding.share_of(KubeconfigFiles::folder(folder)));
    let report = async |request: Request<PartialObjectMeta<Namespace>>, _| {
        tracing::info!(
            cluster = request.cluster.name(),
            namespace = request.object.metadata.name,
            "reconciled"
        );
        anyhow::Ok(Action::await_change())
    };
    let reconciles = Controller::for_informer(&share.informer(Default::default()))
        .with_sharding(&sharding)
        .shutdown_on_signal()
        .run_requests(report, Arc::new(()));
    Ok(sharding.run(reconciles.for_each(|_| async {})).await?)
}
