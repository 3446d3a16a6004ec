//! An operator that runs a database for each `Database`.

mod children;
#[cfg(test)]
mod convergence;
mod database;
mod reconciler;
mod v1alpha1;
mod webhooks;

use std::{io::IsTerminal, net::SocketAddr};

use clap::{Args, Parser};
use k8s_controller::{
    LeaderElection, Manager, ShardBy, Sharding,
    manifests::{Manifests, offline_client},
    webhook::{Certificates, Server},
};
use kube_client::{Client, CustomResourceExt};
use tracing_subscriber::EnvFilter;

use self::database::Database;

const NAME: &str = "database-operator";

/// Runs a database for each Database in a namespace.
#[derive(Parser)]
#[command(name = NAME)]
enum Command {
    /// Print the CustomResourceDefinition of Database in v1 alone, for a run without webhooks
    Crd,
    /// Print all that the operator needs in a cluster, webhooks included
    Manifests(Installation),
    /// Remove what those manifests hold, and keep the Databases
    Uninstall(Installation),
    /// Run against the cluster of the usual kubeconfig
    Run(Options),
}

#[derive(Args)]
struct Installation {
    /// The namespace of the operator and of its Databases
    #[arg(long)]
    namespace: String,
    /// An image whose entrypoint is this program
    #[arg(long)]
    image: String,
    /// Where the API server calls the webhooks in place of the Service, as https://HOST:PORT
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
    /// Let the replicas share the Databases, in place of electing one to reconcile all
    #[arg(long)]
    sharded: bool,
}

#[derive(Args)]
struct Options {
    /// The namespace of the Databases, and of the lease
    #[arg(long)]
    namespace: String,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Also serve /debug/objects there, which tells why each Database was reconciled or was not
    #[arg(long)]
    explain: bool,
    /// Share the Databases with the other replicas, in place of electing one to reconcile all
    #[arg(long)]
    sharded: bool,
    /// Where to serve the webhooks. Without it, none are served
    #[arg(long, value_name = "ADDR")]
    webhook_listen: Option<SocketAddr>,
    /// Where the API server calls the webhooks in place of the Service, as https://HOST:PORT
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    match Command::parse() {
        Command::Crd => print!("{}", serde_saphyr::to_string(&Database::crd())?),
        Command::Manifests(installation) => print!("{}", manifests(installation)?.to_yaml()?),
        Command::Uninstall(installation) => {
            manifests(installation)?.uninstall(&Client::try_default().await?).await?
        }
        Command::Run(options) => manager(Client::try_default().await?, &options)?.run().await?,
    }
    Ok(())
}

/// The pods get the very options that the manifests were made from.
fn manifests(
    Installation { namespace, image, webhook_url, sharded }: Installation,
) -> anyhow::Result<Manifests> {
    let (listen, webhook_listen) = ("0.0.0.0:8080", "0.0.0.0:9443");
    let mut args =
        vec!["run", "--namespace", &namespace, "--listen", listen, "--webhook-listen", webhook_listen];
    args.extend(webhook_url.iter().flat_map(|url| ["--webhook-url", url]));
    args.extend(sharded.then_some("--sharded"));
    let options = Options {
        namespace: namespace.clone(),
        listen: listen.parse()?,
        explain: false,
        sharded,
        webhook_listen: Some(webhook_listen.parse()?),
        webhook_url: webhook_url.clone(),
    };
    Ok(manager(offline_client(&namespace), &options)?.manifests(&namespace, &image, args)?)
}

fn manager(client: Client, options: &Options) -> anyhow::Result<Manager> {
    let namespace = &options.namespace;
    // The suffix tells replicas on one host apart.
    let identity = format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or(NAME.into()), fastrand::u32(..));
    let election = LeaderElection::new(client.clone(), namespace, NAME, &identity);
    let manager = if options.sharded {
        Manager::new(NAME).sharding(Sharding::new(election, ShardBy::Object))
    } else {
        Manager::new(NAME).leader_election(election)
    };
    let manager = manager
        .serve(options.listen)
        .explain(options.explain)
        .crd(Database::crd())
        .add(reconciler::controller(client.clone(), namespace));

    let Some(address) = options.webhook_listen else {
        if options.webhook_url.is_some() {
            tracing::warn!("--webhook-url has no effect without --webhook-listen");
        }
        return Ok(manager);
    };
    let mut server =
        Server::new(namespace, NAME, webhooks::webhooks()?, Certificates::managed(client)).listen(address);
    if let Some(url) = &options.webhook_url {
        server = server.url(url)?;
    }
    Ok(manager.webhooks(server))
}
