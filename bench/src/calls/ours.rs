//! The calls, on these crates.

mod calls;
mod sessions;

use kube_client as client;
use kube_runtime as runtime;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    calls::run().await
}
