//! The plain operator, on kube-rs.

#[path = "../../../../examples/src/bin/database-operator/children.rs"]
mod children;
mod database;
mod operator;
mod reconciler;

use kube_rs::{self as client, runtime};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    operator::run().await
}
