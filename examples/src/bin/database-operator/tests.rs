//! One pass at a time, and the whole operator in a cluster where its workloads run.

use std::future::pending;

use anyhow::Result;
use k8s_controller::{Outcome, cli::Setup};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube_client::{Api, CustomResourceExt};
use kube_runtime::controller::{Action, RunOnceError, RunReport};
use kube_testkit::{Behavior, ControlPlane, Pods, WholeCluster, eventually};
use serde_json::{Value, from_value, json};

use super::{Database, Flags, manager, reconciler::controller, webhooks::webhooks};

fn database(spec: Value) -> Result<Database> {
    Ok(from_value(json!({ "metadata": { "name": "shop" }, "spec": spec }))?)
}

fn writes(report: &RunReport) -> Vec<String> {
    report.writes.iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn one_pass_makes_the_children_and_a_lost_password_is_reported() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    cluster.install_crd(&Database::crd()).await?;
    let client = cluster.client().await?;
    let pass = async |object| controller(client.clone(), "default").run_once(object).await;
    assert!(matches!(pass("shop").await, Err(RunOnceError::NoObject(_))));

    Api::default_namespaced(client.clone()).apply("test", &database(json!({ "image": "db:1" }))?).await?;
    let first = pass("shop").await?;
    let children = [
        "create secrets/shop-password",
        "update configmaps/shop-0",
        "update services/shop",
        "update statefulsets/shop",
    ];
    assert_eq!(writes(&first)[..4], children);
    assert_eq!(writes(&first)[4..], ["update databases/shop", "update databases/shop/status"]);
    assert_eq!((first.outcome, first.events.len()), (Outcome::Completed, 0));

    Api::<Secret>::default_namespaced(client.clone()).delete("shop-password", &Default::default()).await?;
    let second = pass("default/shop").await?;
    assert_eq!(writes(&second), ["update databases/shop/status"]);
    assert_eq!((second.outcome, second.action), (Outcome::Failed, Action::back_off()));
    assert!(second.error.is_some_and(|error| error.contains("Secret shop-password")));
    assert_eq!(second.events[0].reason, "ReconcileFailed");
    Ok(())
}

#[tokio::test]
async fn the_hooks_default_and_judge_with_no_server() -> Result<()> {
    let hooks = webhooks()?;
    let (untagged, latest) =
        (database(json!({ "image": "db" }))?, database(json!({ "image": "db:latest" }))?);
    let created = hooks.admit_create(&untagged).await;
    assert_eq!((created.object.spec.replicas, created.denial, created.warnings.len()), (Some(1), None, 1));

    let denial = hooks.admit_update(&untagged, &latest).await.denial;
    assert!(denial.is_some_and(|status| status.code == 422 && status.message.starts_with("spec.image")));
    assert_eq!(hooks.admit_update(&latest, &latest).await.denial, None);
    assert_eq!(hooks.admit_delete(&latest).await.denial, None);
    Ok(())
}

#[tokio::test]
async fn a_database_is_ready_while_its_pods_are_and_takes_them_with_it() -> Result<()> {
    let cluster = WholeCluster::start().await?;
    cluster.install_crd(&Database::crd()).await?;
    let client = cluster.client().await?;
    tokio::spawn(manager(&Setup::new(client.clone(), Flags::default())).shutdown_on(pending()).run());
    let (databases, pods) =
        (Api::<Database>::default_namespaced(client.clone()), Api::<Pod>::default_namespaced(client));
    let reports = async |expected: &str| {
        eventually(expected, || async {
            let ready = databases.get("shop").await.ok()?.status?.conditions.pop()?;
            (format!("{}: {}", ready.status, ready.message) == expected).then_some(())
        })
        .await
    };

    databases
        .apply("test", &database(json!({ "image": "db:1", "replicas": 2, "backup": "monday" }))?)
        .await?;
    reports("True: 2 of 2 replicas are ready").await;
    cluster.pods(Pods::with_image("db:2"), Behavior::crashing());
    databases.apply("test", &database(json!({ "image": "db:2", "replicas": 2 }))?).await?;
    reports("False: 1 of 2 replicas are ready").await;

    databases.delete("shop", &Default::default()).await?;
    eventually("the pods to go", || async {
        pods.list(&Default::default()).await.is_ok_and(|pods| pods.items.is_empty())
    })
    .await;
    Ok(())
}
