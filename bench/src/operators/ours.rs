//! The reconciler of `database-operator`, as it is.

#[path = "../../../examples/src/bin/database-operator/children.rs"]
mod children;
#[path = "../../../examples/src/bin/database-operator/database.rs"]
mod database;
#[path = "../../../examples/src/bin/database-operator/reconciler.rs"]
mod reconciler;

use kube_bench::{job::OPERATOR_NAMESPACE, meter::Meter};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = kube_client::Client::try_default().await?;
    let mut meter = Meter::start()?;
    tokio::spawn(reconciler::controller(client, OPERATOR_NAMESPACE).run());
    meter.report_on_demand()
}
