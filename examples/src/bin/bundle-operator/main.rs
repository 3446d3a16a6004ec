//! An operator that installs the manifests of each `Bundle`, whatever their kinds.

mod bundle;
#[cfg(test)]
mod convergence;
mod reconciler;

use std::{io::IsTerminal, net::SocketAddr};

use clap::{Args, Parser};
use k8s_controller::{Controller, LeaderElection, Manager};
use kube_client::{Client, CustomResourceExt};
use kube_runtime::watcher;
use tracing_subscriber::EnvFilter;

use self::{bundle::Bundle, reconciler::Installer};

const NAME: &str = "bundle-operator";

/// Installs, upgrades and removes the manifests of each Bundle in a namespace.
#[derive(Parser)]
#[command(name = NAME)]
enum Command {
    /// Print the CustomResourceDefinition of Bundle
    Crd,
    /// Run against the cluster of the usual kubeconfig
    Run(Options),
}

#[derive(Args)]
struct Options {
    /// The namespace of the Bundles, and of the lease
    #[arg(long)]
    namespace: String,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Also serve /debug/objects there, which tells why each Bundle was reconciled or was not
    #[arg(long)]
    explain: bool,
    /// Allow objects that are cluster-scoped or in other namespaces. Whoever may write a Bundle then has all the operator's
    /// permissions
    #[arg(long)]
    cluster_wide: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    match Command::parse() {
        Command::Crd => print!("{}", serde_saphyr::to_string(&Bundle::crd())?),
        Command::Run(options) => manager(Client::try_default().await?, &options).run().await?,
    }
    Ok(())
}

fn manager(client: Client, options: &Options) -> Manager {
    let namespace = &options.namespace;
    // The suffix tells replicas on one host apart.
    let identity = format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or(NAME.into()), fastrand::u32(..));
    let installer = Installer { is_cluster_wide: options.cluster_wide };
    let bundles = watcher::Config::default().without_managed_fields();
    Manager::new(NAME)
        .leader_election(LeaderElection::new(client.clone(), namespace, NAME, &identity))
        .serve(options.listen)
        .explain(options.explain)
        .crd(Bundle::crd())
        .add(Controller::namespaced(client, installer, namespace, bundles).manages_any())
}
