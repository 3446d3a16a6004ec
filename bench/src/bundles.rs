//! What the bundle operator is given to install.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service, ServiceAccount},
    networking::v1::NetworkPolicy,
    rbac::v1::{Role, RoleBinding},
};
use kube_bench::job::BUNDLES;
use kube_client::{CustomResourceExt, api::ListParams};
use serde_json::json;

use crate::{bundle::Bundle, counted::CountedServer};

/// A Bundle holds an application twice: 20 objects of 8 kinds.
const COPIES: [&str; 2] = ["web", "worker"];

/// `NAME` stands for its name. No pod would start, so it asks for none and is ready at once.
const APPLICATION: &str = include_str!("application.yaml");

pub async fn start_server() -> Result<CountedServer> {
    CountedServer::start(&Bundle::crd()).await
}

pub async fn create(server: &CountedServer) -> Result<()> {
    let bundle = |number| {
        let copies = COPIES.map(|copy| APPLICATION.replace("NAME", &format!("{copy}-{number}")));
        json!({ "metadata": { "name": format!("app{number}") }, "spec": { "manifests": copies.join("---\n") } })
    };
    server.create_all::<Bundle>(BUNDLES, bundle).await
}

/// Fails unless the operator has made exactly the children that it should.
pub async fn check_and_delete(server: &CountedServer) -> Result<()> {
    server.count_and_delete(server.api::<Bundle>(), &ListParams::default(), BUNDLES).await?;
    for (api, each) in [
        (server.api::<ConfigMap>(), 3),
        (server.api::<Secret>(), 1),
        (server.api::<ServiceAccount>(), 1),
        (server.api::<Role>(), 1),
        (server.api::<RoleBinding>(), 1),
        (server.api::<NetworkPolicy>(), 1),
        (server.api::<Service>(), 1),
        (server.api::<Deployment>(), 1),
    ] {
        server.count_and_delete(api, &ListParams::default(), each * COPIES.len() * BUNDLES).await?;
    }
    Ok(())
}
