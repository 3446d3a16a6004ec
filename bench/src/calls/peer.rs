//! The calls, on kube-rs.

mod calls;
mod sessions;

use kube_rs::{self as client, runtime};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    calls::run().await
}
