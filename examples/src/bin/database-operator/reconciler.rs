//! Says what should exist for a Database, and reports whether it is ready.

use k8s_controller::{
    Context, Controller, Failure, Pass,
    conditions::{self, DesiredCondition},
};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use kube_client::Client;
use kube_runtime::{controller::Action, watcher};

use super::{
    children::{backup, password, replica_config, service, stateful_set},
    database::Database,
};

pub(crate) fn controller(client: Client, namespace: &str) -> Controller<Reconciler> {
    Controller::namespaced(client, Reconciler, namespace, watcher::Config::default().without_managed_fields())
        .manages::<StatefulSet>()
        .manages::<Service>()
        .manages::<Secret>()
        .manages::<ConfigMap>()
        .manages::<Job>()
        .reads::<ConfigMap>()
}

pub(crate) struct Reconciler;

#[async_trait::async_trait]
impl Context for Reconciler {
    type Resource = Database;
    type Error = Failure;
    const CAN_BE_PLANNED: bool = true;

    async fn apply(
        &self,
        _: Client,
        database: &Database,
        pass: &mut Pass,
    ) -> Result<Option<Action>, Failure> {
        let converged = converge(database, pass).await;
        let ready =
            converged.as_ref().map_or_else(|error| ready(false, "Failed", error.to_string()), Clone::clone);
        pass.set_status(database, |status| {
            conditions::set(&mut status.conditions, ready.clone());
        })
        .await?;
        converged.map(|_| None)
    }
}

/// Makes the children, and returns the condition `Ready`.
async fn converge(database: &Database, pass: &Pass) -> Result<DesiredCondition, Failure> {
    let (spec, children) = (&database.spec, pass.children());
    let config = match &spec.config {
        Some(name) => pass.read::<ConfigMap>(name).await?.ok_or(name),
        None => Ok(ConfigMap::default()),
    };
    children.create_once("password", || password(database)).await?;
    match &config {
        Ok(config) => {
            for replica in 0..spec.replicas() {
                children.apply(replica_config(database, replica, config)).await?;
            }
        }
        // The replicas go on with the configuration that they have.
        Err(_) => children.keep::<ConfigMap>(|_| true),
    }
    children.apply(service(database)).await?;
    let set = children.apply(stateful_set(database)).await?;
    if let Some(token) = &spec.backup {
        children.run_job(token, || backup(database, token)).await?;
    }
    // The Jobs of earlier tokens stay, for their logs.
    children.keep::<Job>(|_| true);
    children.prune().await?;

    let status = set.status.filter(|status| status.observed_generation == set.metadata.generation);
    let running = status.and_then(|status| status.ready_replicas).unwrap_or(0);
    let replicas = format!("{running} of {} replicas are ready", spec.replicas());
    Ok(match config {
        Err(name) => ready(false, "ConfigMissing", format!("ConfigMap {name} does not exist")),
        Ok(_) if running < spec.replicas() => ready(false, "ReplicasNotReady", replicas),
        Ok(_) => ready(true, "ReplicasReady", replicas),
    })
}

fn ready(holds: bool, reason: &str, message: String) -> DesiredCondition {
    DesiredCondition::new("Ready", holds.into(), reason, message)
}
