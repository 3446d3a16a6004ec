//! The operator under the test kit's convergence check.

use std::{error::Error, future::pending};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
};
use kube_client::{Api, Client, CustomResourceExt};
use kube_testkit::{ControlPlane, convergence::Check};
use serde_json::{from_value, json};

use super::{Database, Flags, NAME, Setup, manager};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

async fn operator(client: Client) -> Outcome {
    let setup = Setup::new(client, Flags::default());
    let manager = manager(&setup).leader_election(setup.election(NAME));
    // Without a trigger of its own, the manager would take over the test process's signals.
    Ok(manager.shutdown_on(pending()).run().await?)
}

async fn put_config(client: Client, text: &str) -> Outcome {
    let config = json!({ "metadata": { "name": "tuning" }, "data": { "text": text } });
    Api::<ConfigMap>::default_namespaced(client).apply("test", &from_value(config)?).await?;
    Ok(())
}

async fn put_database(client: Client, replicas: u32, backup: &str) -> Outcome {
    let spec = json!({ "image": "postgres:17", "replicas": replicas, "config": "tuning", "backup": backup });
    Api::default_namespaced(client).apply("test", &Database::new("shop", from_value(spec)?)).await?;
    Ok(())
}

#[tokio::test]
async fn the_operator_converges_after_each_fault() -> Result<(), kube_testkit::Error> {
    // A controller manager would start pods and write the children's status, at times of its own.
    let cluster = ControlPlane::shared_local().await?;
    cluster.install_crd(&Database::crd()).await?;
    let report = Check::new(&cluster, operator)
        .step("create", |client| async move {
            put_config(client.clone(), "fast").await?;
            put_database(client, 2, "monday").await
        })
        .step("scale down, and take a backup", |client| put_database(client, 1, "tuesday"))
        .step("edit the configuration", |client| put_config(client, "safe"))
        .step("delete", |client| async move {
            Api::<Database>::default_namespaced(client).delete("shop", &Default::default()).await?;
            Ok(())
        })
        .invariant("no token is backed up twice", |objects| objects.all::<Job>().len() <= 2)
        .invariant("the password exists before the replicas", |objects| {
            let is_deleted = objects.all::<Database>().is_empty();
            is_deleted || objects.all::<StatefulSet>().len() <= objects.all::<Secret>().len()
        })
        .concurrency(24)
        .run()
        .await?;
    assert!(report.survived > report.not_reached, "{report}");
    Ok(())
}
