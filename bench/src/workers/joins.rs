//! Clusters join a running controller one after the other. kube-rs has no such feature to compare with.

use std::{convert::Infallible, future::pending, sync::Arc};

use anyhow::{Context, Result, bail};
use clap::Parser;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_bench::{job::Job, meter::Meter};
use kube_client::{Client, client::Body};
use kube_runtime::{
    Clusters, Controller,
    clusters::{ManualProvider, Member},
    controller::Action,
};

/// A server in memory with one object of each kind, so that no time goes to the network.
fn client() -> Client {
    let answer = |request: http::Request<Body>| async move {
        if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
            pending::<()>().await;
        }
        let list =
            r#"{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"a","namespace":"b"}}]}"#;
        http::Response::builder()
            .header("content-type", "application/json")
            .body(Body::from(list.as_bytes().to_vec()))
    };
    Client::new(tower::service_fn(answer), "default")
}

#[tokio::main]
async fn main() -> Result<()> {
    let Job::Joins { clusters, .. } = Job::parse() else { bail!("this worker only measures joins") };
    let provider = ManualProvider::new();
    let fleet = Clusters::new("fleet", provider.clone());
    let reconcile = |_, _| async { Ok::<_, Infallible>(Action::await_change()) };
    let mut runs = Controller::for_informer(&fleet.informer::<ConfigMap>(Default::default()))
        .owns_informer(&fleet.informer::<Secret>(Default::default()))
        .run_requests(reconcile, Arc::new(()))
        .boxed();

    let mut meter = Meter::start()?;
    for number in 0..clusters {
        provider.add(Member::new(format!("cluster-{number}"), client()));
        runs.next().await.context("the controller ended")??;
    }
    meter.pass()
}
