//! An operator that copies ConfigMaps from a hub cluster to a fleet of spokes.

#[cfg(test)]
mod convergence;
mod copier;
mod spread;

use std::process::ExitCode;

use futures::StreamExt;
use k8s_controller::{
    Controller, Manager,
    cli::{Cli, Setup},
};
use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::PolicyRule};
use kube_client::{Api, Client, CustomResourceExt, core::PartialObjectMeta};
use kube_runtime::{Clusters, Settings, clusters::KubeconfigSecrets, events::Recorder, predicates, watcher};

use self::{
    copier::Copier,
    spread::{OWNER, Spread, Tuning},
};

const NAME: &str = "fleet-operator";

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::new(NAME).about("Copies ConfigMaps from a hub cluster to a fleet of spokes");
    cli.run(async |Setup::<()> { client, namespace, .. }| {
        let secrets = Api::namespaced(client.clone(), &namespace);
        let spokes =
            Clusters::new("spokes", KubeconfigSecrets::new(secrets, "fleet.example.com/cluster=true"));
        manager(client, &namespace, spokes).await
    })
    .await
}

async fn manager(client: Client, namespace: &str, spokes: Clusters) -> anyhow::Result<Manager> {
    let tuning = Settings::watch(Api::namespaced(client.clone(), namespace), "fleet-settings", Tuning::parse);
    let tuning =
        tuning.or_default().publish_rejections(Recorder::new(client.clone(), NAME.into())).start().await?;
    let hub = Clusters::new("hub", client);

    let spreads = hub.informer::<Spread>(watcher::Config::default()).when_changed(predicates::generation);
    let copies = spokes.informer::<PartialObjectMeta<ConfigMap>>(watcher::Config::default().labels(OWNER));

    let copier = Copier { spokes: spokes.clone(), tuning: tuning.clone() };
    let copier = Controller::for_informer(&spreads, copier).with_name("copier").reads::<ConfigMap>();
    let copier = copier.manages_informer(&copies).with_controller(|runtime| {
        runtime.reconcile_all_on(spokes.changes().map(drop)).reconcile_all_on(tuning.changes())
    });

    // The manager cannot see what the settings and the provider read.
    let rule = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["configmaps".into(), "secrets".into()]),
        verbs: vec!["list".into(), "watch".into()],
        ..PolicyRule::default()
    };
    Ok(Manager::new(NAME)
        .crd(Spread::crd())
        .permit_in(namespace, rule)
        .track_settings("tuning", &tuning)
        .add(copier))
}
