//! An operator that runs a database for each `Database`.

mod children;
mod database;
mod reconciler;

use std::{io::IsTerminal, net::SocketAddr};

use clap::Parser;
use k8s_controller::{LeaderElection, Manager};
use kube_client::{Client, CustomResourceExt};
use tracing_subscriber::EnvFilter;

use self::database::Database;

const NAME: &str = "database-operator";

/// Runs a database for each Database in a namespace.
#[derive(Parser)]
#[command(name = NAME)]
enum Command {
    /// Print the CustomResourceDefinition of Database
    Crd,
    /// Run against the cluster of the usual kubeconfig
    Run {
        /// The namespace of the Databases, and of the lease
        #[arg(long)]
        namespace: String,
        /// Where to serve /metrics, /healthz and /readyz
        #[arg(long, default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    match Command::parse() {
        Command::Crd => print!("{}", serde_saphyr::to_string(&Database::crd())?),
        Command::Run { namespace, listen } => run(Client::try_default().await?, &namespace, listen).await?,
    }
    Ok(())
}

async fn run(client: Client, namespace: &str, listen: SocketAddr) -> anyhow::Result<()> {
    // The suffix tells replicas on one host apart.
    let identity = format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or(NAME.into()), fastrand::u32(..));
    let election = LeaderElection::new(client.clone(), namespace, NAME, &identity);
    let manager = Manager::new(NAME).leader_election(election).serve(listen);
    Ok(manager.add(reconciler::controller(client, namespace)).run().await?)
}
