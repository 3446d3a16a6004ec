//! An operator that copies ConfigMaps from a hub cluster to a fleet of spokes.

#[cfg(test)]
mod convergence;
mod copier;
mod spread;

use std::{io::IsTerminal, net::SocketAddr};

use clap::Parser;
use futures::StreamExt;
use k8s_controller::{Controller, LeaderElection, Manager};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, CustomResourceExt, core::PartialObjectMeta};
use kube_runtime::{Clusters, Settings, clusters::KubeconfigSecrets, events::Recorder, predicates, watcher};
use tracing_subscriber::EnvFilter;

use self::{
    copier::Copier,
    spread::{OWNER, Spread, Tuning},
};

const NAME: &str = "fleet-operator";

/// Copies ConfigMaps from a hub cluster to a fleet of spokes.
#[derive(Parser)]
#[command(name = NAME)]
enum Command {
    /// Print the CustomResourceDefinition of Spread
    Crd,
    /// Run against the hub of the usual kubeconfig
    Run {
        /// The hub's namespace for the lease, the spokes' Secrets and the ConfigMap fleet-settings
        #[arg(long)]
        namespace: String,
        /// Where to serve /metrics, /healthz and /readyz
        #[arg(long, default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
        /// Also serve /debug/objects there, which tells why each Spread was reconciled or was not
        #[arg(long)]
        explain: bool,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    match Command::parse() {
        Command::Crd => print!("{}", serde_saphyr::to_string(&Spread::crd())?),
        Command::Run { namespace, listen, explain } => {
            let client = Client::try_default().await?;
            let secrets = Api::namespaced(client.clone(), &namespace);
            let spokes =
                Clusters::new("spokes", KubeconfigSecrets::new(secrets, "fleet.example.com/cluster=true"));
            manager(client, &namespace, spokes).await?.serve(listen).explain(explain).run().await?;
        }
    }
    Ok(())
}

async fn manager(client: Client, namespace: &str, spokes: Clusters) -> anyhow::Result<Manager> {
    let tuning = Settings::watch(Api::namespaced(client.clone(), namespace), "fleet-settings", Tuning::parse);
    let tuning =
        tuning.or_default().publish_rejections(Recorder::new(client.clone(), NAME.into())).start().await?;
    let hub = Clusters::new("hub", client.clone());

    let spreads = hub.informer::<Spread>(watcher::Config::default()).when_changed(predicates::generation);
    let copies = spokes.informer::<PartialObjectMeta<ConfigMap>>(watcher::Config::default().labels(OWNER));

    let copier = Copier { spokes: spokes.clone(), tuning: tuning.clone() };
    let copier = Controller::for_informer(&spreads, copier).with_name("copier").reads::<ConfigMap>();
    let copier = copier.manages_informer(&copies).with_controller(|runtime| {
        runtime.reconcile_all_on(spokes.changes().map(drop)).reconcile_all_on(tuning.changes())
    });

    // The suffix tells replicas on one host apart.
    let identity = format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or(NAME.into()), fastrand::u32(..));
    let election = LeaderElection::new(client, namespace, NAME, &identity);
    Ok(Manager::new(NAME).leader_election(election).track_settings("tuning", &tuning).add(copier))
}
