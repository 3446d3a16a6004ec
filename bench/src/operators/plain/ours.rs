//! The plain operator, on these crates.

#[path = "../../../../examples/src/bin/database-operator/children.rs"]
mod children;
mod database;
mod operator;
mod reconciler;

use kube_client as client;
use kube_runtime as runtime;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    operator::run().await
}
