//! A plan of the reconciler of `database-operator`, as it is.

#[path = "../../../examples/src/bin/database-operator/children.rs"]
mod children;
#[path = "../../../examples/src/bin/database-operator/database.rs"]
mod database;
#[path = "../../../examples/src/bin/database-operator/reconciler.rs"]
mod reconciler;

use anyhow::ensure;
use k8s_controller::Manager;
use kube_bench::{
    job::{DATABASES, OPERATOR_NAMESPACE},
    meter::Meter,
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = kube_client::Client::try_default().await?;
    let mut meter = Meter::start()?;
    let plan = Manager::new("plan").add(reconciler::controller(client, OPERATOR_NAMESPACE)).plan().await?;
    let restarts = plan.to_string().matches("RESTARTS PODS").count();
    ensure!([plan.controllers[0].idle, restarts].contains(&DATABASES), "the plan is wrong:\n{plan}");
    meter.pass()
}
