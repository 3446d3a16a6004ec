//! A sound operator that is awkward to check: its kind is cluster-scoped, its child has a finalizer of Kubernetes' own, and
//! it tries a kind that the server does not have.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, rbac::v1::ClusterRole};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind},
};
use kube_runtime::{
    Controller,
    controller::{Action, Request},
    watcher,
};
use kube_testkit::{ControlPlane, convergence::Check};
use serde_json::{from_value, json};

use super::Outcome;

async fn reconcile(request: Request<ClusterRole>, client: Arc<Client>) -> anyhow::Result<Action> {
    let (tenant, client) = (request.object, Client::clone(&client));
    anyhow::ensure!(tenant.name_any().ends_with(client.default_namespace()), "it sees another run's tenant");
    if tenant.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let metadata = json!({ "name": tenant.labels()["tenant"], "ownerReferences": [tenant.owner_ref(&())] });
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    let claim: PersistentVolumeClaim = from_value(json!({ "metadata": metadata, "spec": spec }))?;
    Api::default_namespaced(client.clone()).apply("landlord", &claim).await?;

    let monitors = ApiResource::from_gvk(&GroupVersionKind::gvk("absent.example.com", "v1", "Monitor"));
    let optional = Api::default_namespaced_with(client, &monitors);
    assert!(optional.create(&Default::default(), &DynamicObject::new("a", &monitors)).await.is_err());
    Ok(Action::await_change())
}

async fn operator(client: Client) -> Outcome {
    let tenants = Controller::new(Api::all(client.clone()), watcher::Config::default().labels("tenant"));
    let mut runs = tenants.run_requests(reconcile, Arc::new(client));
    while let Some(run) = runs.next().await {
        assert!(run.is_ok() || !format!("{run:?}").contains("another run"));
    }
    Ok(())
}

fn name_of(tenant: &str, client: &Client) -> String {
    format!("{tenant}-{}", client.default_namespace())
}

pub(super) async fn check() -> Check {
    Check::new(&ControlPlane::shared().await.unwrap(), operator)
        .step("move in", |client| async move {
            for tenant in ["ann", "bob"] {
                let metadata = json!({ "name": name_of(tenant, &client), "labels": { "tenant": tenant } });
                let role: ClusterRole = from_value(json!({ "metadata": metadata }))?;
                Api::all(client.clone()).create(&Default::default(), &role).await?;
            }
            Ok(())
        })
        .step("move out", |client| async move {
            for (tenant, params) in [("ann", DeleteParams::foreground()), ("bob", DeleteParams::orphan())] {
                Api::<ClusterRole>::all(client.clone()).delete(&name_of(tenant, &client), &params).await?;
            }
            Ok(())
        })
        .step("look", |client| async move {
            let claims =
                Api::<PersistentVolumeClaim>::default_namespaced(client).list(&Default::default()).await?;
            let left: Vec<_> =
                claims.iter().map(|claim| (claim.name_any(), claim.owner_references().len())).collect();
            if left == [("bob".to_owned(), 0)] {
                Ok(())
            } else {
                Err(format!("these are left: {left:?}").into())
            }
        })
}
