//! The reconciler of `bundle-operator`, as it is.

#[path = "../../../examples/src/bin/bundle-operator/bundle.rs"]
mod bundle;
#[path = "../../../examples/src/bin/bundle-operator/reconciler.rs"]
mod reconciler;

use k8s_controller::Controller;
use kube_bench::{job::OPERATOR_NAMESPACE, meter::Meter};
use kube_runtime::watcher;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = kube_client::Client::try_default().await?;
    let mut meter = Meter::start()?;
    let installer = reconciler::Installer { is_cluster_wide: false };
    let bundles = watcher::Config::default().without_managed_fields();
    tokio::spawn(Controller::namespaced(client, installer, OPERATOR_NAMESPACE, bundles).manages_any().run());
    meter.report_on_demand()
}
