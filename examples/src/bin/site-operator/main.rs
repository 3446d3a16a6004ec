//! An operator that serves a web page for each Site.

#[cfg(test)]
mod convergence;
mod directory;
#[cfg(test)]
mod installed;
mod reconciler;
mod site;
#[cfg(test)]
mod tests;
mod webhook;

use std::process::ExitCode;

use k8s_controller::{
    Manager,
    cli::{Cli, Setup},
};
use kube_client::{Client, CustomResourceExt};

use crate::site::Site;

fn manager(client: Client) -> Manager {
    Manager::new("site-operator").crd(Site::crd()).add(reconciler::controller(client))
}

async fn operator(setup: Setup) -> anyhow::Result<Manager> {
    let manager = manager(setup.client.clone());
    let manager = manager.webhooks(webhook::server(setup)?);
    Ok(manager)
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::new("site-operator").version(env!("CARGO_PKG_VERSION"));
    cli.default_namespace("sites-system").run(operator).await
}
