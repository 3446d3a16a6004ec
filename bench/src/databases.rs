//! What the database operators are given to work on.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use kube_bench::job::{DATABASES, UNRELATED_OBJECTS};
use kube_client::{
    CustomResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;

use crate::{counted::CountedServer, database::Database};

const REPLICAS: usize = 3;
/// The size of the one value in each unrelated object, which is about that of a certificate with its key.
const UNRELATED_BYTES: usize = 3000;
/// Marks the objects that stay from one run to the next.
const PERMANENT: &str = "permanent";

/// Starts a server with the unrelated objects, and a ConfigMap for each Database to read.
pub async fn start_server() -> Result<CountedServer> {
    let server = CountedServer::start(&Database::crd()).await?;
    eprintln!("Loading {UNRELATED_OBJECTS} Secrets and ConfigMaps");
    let object = |name: String, field: &str, text: String| json!({ "metadata": { "name": name, "labels": { PERMANENT: "true" } }, field: { "value": text } });
    let unrelated = |field, number| {
        let mut dice = fastrand::Rng::with_seed(number as u64);
        let text = std::iter::repeat_with(|| dice.alphanumeric()).take(UNRELATED_BYTES).collect();
        object(format!("unrelated-{number}"), field, text)
    };
    server.create_all::<Secret>(UNRELATED_OBJECTS / 2, |number| unrelated("stringData", number)).await?;
    server.create_all::<ConfigMap>(UNRELATED_OBJECTS / 2, |number| unrelated("data", number)).await?;
    let config = |number| object(format!("config-{number}"), "data", format!("max_connections = {number}"));
    server.create_all::<ConfigMap>(DATABASES, config).await?;
    Ok(server)
}

pub async fn create(server: &CountedServer) -> Result<()> {
    server
        .create_all::<Database>(DATABASES, |number| {
            let config = format!("config-{number}");
            let spec =
                json!({ "image": "postgres:17", "replicas": REPLICAS, "config": config, "backup": "first" });
            json!({ "metadata": { "name": format!("db{number}") }, "spec": spec })
        })
        .await
}

pub async fn change_images(server: &CountedServer) -> Result<()> {
    let (databases, patch) =
        (server.api::<Database>(), Patch::Merge(json!({ "spec": { "image": "postgres:18" } })));
    for number in 0..DATABASES {
        databases.patch(&format!("db{number}"), &Default::default(), &patch).await?;
    }
    Ok(())
}

/// Fails unless the operator has made exactly the children that it should.
pub async fn check_and_delete(server: &CountedServer) -> Result<()> {
    let made = ListParams::default().labels(&format!("!{PERMANENT}"));
    for (api, each) in [
        (server.api::<Database>(), 1),
        (server.api::<StatefulSet>(), 1),
        (server.api::<Service>(), 1),
        (server.api::<Secret>(), 1),
        (server.api::<Job>(), 1),
        (server.api::<ConfigMap>(), REPLICAS),
    ] {
        server.count_and_delete(api, &made, each * DATABASES).await?;
    }
    Ok(())
}
