//! Reconciles Deployments whose spec changed, from their metadata alone, until Ctrl-C.
//!
//! `cargo run -p kube-examples --example metadata_controller` uses the current kubeconfig, and only reads.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube_client::{Api, Client, Error, ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Controller, WatchStreamExt, controller::Action, metadata_watcher, predicates, reflector, watcher,
};

async fn reconcile(deployment: Arc<PartialObjectMeta<Deployment>>, _: Arc<()>) -> Result<Action, Error> {
    println!(
        "{} is at generation {}",
        deployment.name_any(),
        deployment.metadata.generation.unwrap_or_default()
    );
    Ok(Action::await_change())
}

fn error_policy(_: Arc<PartialObjectMeta<Deployment>>, _: &Error, _: Arc<()>) -> Action {
    Action::requeue(Duration::from_secs(5))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let api = Api::<Deployment>::all(Client::try_default().await?);
    let (reader, writer) = reflector::store();
    let stream = reflector(writer, metadata_watcher(api, watcher::Config::default()))
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    Controller::for_stream(stream, reader)
        .shutdown_on_signal()
        .run(reconcile, error_policy, Arc::new(()))
        .for_each(|report| async {
            if let Err(error) = report {
                eprintln!("{:#}", anyhow::Error::new(error));
            }
        })
        .await;
    println!("stopped");
    Ok(())
}
