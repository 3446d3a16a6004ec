//! An operator that installs the manifests of each `Bundle`, whatever their kinds.

mod bundle;
#[cfg(test)]
mod convergence;
mod reconciler;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, process::ExitCode};

use k8s_controller::{
    Controller, Manager,
    cli::{Cli, Setup},
};
use kube_client::CustomResourceExt;
use kube_runtime::watcher;

use self::{bundle::Bundle, reconciler::Installer};

const NAME: &str = "bundle-operator";

#[derive(clap::Args, Default)]
struct Flags {
    /// Allow objects that are cluster-scoped or in other namespaces. Whoever may write a Bundle then has all the operator's
    /// permissions
    #[arg(long)]
    cluster_wide: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli =
        Cli::new(NAME).about("Installs, upgrades and removes the manifests of each Bundle in a namespace");
    cli.run(async |setup| Ok::<_, Infallible>(manager(&setup))).await
}

fn manager(setup: &Setup<Flags>) -> Manager {
    let installer = Installer { is_cluster_wide: setup.flags.cluster_wide };
    let bundles = watcher::Config::default().without_managed_fields();
    let controller = Controller::namespaced(setup.client.clone(), installer, &setup.namespace, bundles);
    Manager::new(NAME).crd(Bundle::crd()).add(controller.manages_any())
}
