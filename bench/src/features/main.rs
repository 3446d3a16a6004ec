//! Single operations of the features that kube-rs lacks.

mod controllers;
#[path = "../../../examples/src/bin/database-operator/database.rs"]
#[allow(dead_code, reason = "some of it is for the reconciler")]
mod database;
#[path = "../../../examples/src/bin/database-operator/v1alpha1.rs"]
mod v1alpha1;
#[path = "../../../examples/src/bin/database-operator/webhooks.rs"]
mod webhooks;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use futures::StreamExt;
use k8s_controller::{Manager, webhook::Webhooks};
use kube_bench::{
    job::{Job, OPERATOR_NAME, OPERATOR_NAMESPACE},
    meter::time,
    operation::{FEW, Operation, Size},
};
use kube_client::{CustomResourceExt, client::Body};
use kube_runtime::settings::{ManualSource, Settings, Values};
use serde_json::json;
use tower::ServiceExt;

use self::database::Database;

#[tokio::main]
async fn main() -> Result<()> {
    let Job::Time { operation, size, .. } = Job::parse() else { bail!("this worker only times features") };
    match operation {
        Operation::Settings => {
            let source = ManualSource::new();
            let settings = Settings::watch(source.clone(), "limits", Values::deserialize).or_default();
            let subject = (source, settings.start().await?);
            time(operation, size, subject, move |(source, settings)| edit(source, settings, size)).await
        }
        Operation::Conversion => {
            let subject = (webhooks::webhooks()?, conversion_review(size.choose(1, 500)));
            time(operation, size, subject, |(webhooks, review)| convert(webhooks, review)).await
        }
        Operation::ParseManifests => {
            let text = vec![include_str!("../application.yaml"); size.choose(1, 500)].join("\n---\n");
            time(operation, size, text, async |text| Ok(kube_core::manifest::parse(text).map(drop)?)).await
        }
        Operation::WriteManifests => time(operation, size, size.choose(1, 100), write_manifests).await,
        _ => controllers::run(operation, size).await,
    }
}

async fn edit(source: &ManualSource, settings: &Settings<BTreeMap<String, u64>>, size: Size) -> Result<()> {
    let (mut changes, keys, value) = (settings.changes(), size.choose(FEW, 10_000), fastrand::u64(..));
    source.set("limits", (0..keys).map(|key| (format!("key-{key}"), value.to_string())));
    changes.next().await.context("the settings have ended")?;
    ensure!(settings.get().len() == keys);
    Ok(())
}

fn conversion_review(objects: usize) -> Vec<u8> {
    let database = |number| {
        json!({
            "apiVersion": "db.example.com/v1alpha1",
            "kind": "Database",
            "metadata": { "name": format!("db{number}"), "namespace": "shop", "labels": { "team": "till" } },
            "spec": { "image": "postgres:17", "size": 3, "config": "tuning", "backup": "monday" },
            "status": { "observedGeneration": 4 },
        })
    };
    let objects = Vec::from_iter((0..objects).map(database));
    let request = json!({ "uid": "7", "desiredAPIVersion": "db.example.com/v1", "objects": objects });
    let review =
        json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request });
    review.to_string().into()
}

async fn convert(webhooks: &Webhooks, review: &[u8]) -> Result<()> {
    let request = http::Request::post("/convert.databases.db.example.com")
        .header("content-type", "application/json")
        .body(Body::from(review.to_vec()))?;
    let answer = webhooks.clone().oneshot(request).await?.into_body().collect_bytes().await?;
    ensure!(str::from_utf8(&answer)?.contains(r#""replicas":3"#), "nothing was converted");
    Ok(())
}

async fn write_manifests(crds: &usize) -> Result<()> {
    let mut manager = Manager::new(OPERATOR_NAME);
    for number in 0..*crds {
        let mut crd = Database::crd();
        crd.spec.group = format!("db{number}.example.com");
        crd.metadata.name = Some(format!("databases.{}", crd.spec.group));
        manager = manager.crd(crd);
    }
    let yaml = manager.manifests(OPERATOR_NAMESPACE, "operator:1", ["run"])?.to_yaml()?;
    ensure!(yaml.matches("kind: CustomResourceDefinition").count() == *crds);
    Ok(())
}
