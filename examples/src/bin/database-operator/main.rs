//! An operator that runs a database for each `Database`.

mod children;
#[cfg(test)]
mod convergence;
mod database;
mod reconciler;
#[cfg(test)]
mod tests;
mod v1alpha1;
mod webhooks;

use std::process::ExitCode;

use k8s_controller::{
    Manager, ShardBy, Sharding,
    cli::{Cli, Setup},
    storage::StorageMigration,
    webhook::{Certificates, Server},
};
use kube_client::CustomResourceExt;

use self::database::Database;

const NAME: &str = "database-operator";

#[derive(clap::Args, Default)]
struct Flags {
    /// Let the replicas share the Databases, in place of electing one to reconcile all
    #[arg(long)]
    sharded: bool,
    /// Store the Databases of all namespaces as v1, so that v1alpha1 can be removed
    #[arg(long)]
    migrate_storage: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::new(NAME).about("Runs a database for each Database in a namespace");
    cli.run(async |setup: Setup<Flags>| {
        let certificates = Certificates::managed(setup.client.clone());
        let server = Server::new(&setup.namespace, NAME, webhooks::webhooks()?, certificates);
        anyhow::Ok(manager(&setup).webhooks(server))
    })
    .await
}

fn manager(setup: &Setup<Flags>) -> Manager {
    let controller = reconciler::controller(setup.client.clone(), &setup.namespace);
    let mut manager = Manager::new(NAME).crd(Database::crd()).add(controller);
    if setup.flags.sharded {
        manager = manager.sharding(Sharding::new(setup.election(NAME), ShardBy::Object));
    }
    if setup.flags.migrate_storage {
        manager = manager.migrate_storage(StorageMigration::to::<Database>(setup.client.clone()));
    }
    manager
}
