//! A tour of the crates on control planes of its own.

mod demo;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use demo::memory::Form;
use kube_testkit::ControlPlane;
use tracing_subscriber::EnvFilter;

/// Starts a control plane, loads pods, and shows caches and controllers at work on them. Leaves nothing behind.
#[derive(Parser)]
struct Args {
    /// How many pods to load
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pods: u32,
    /// Only measure the caches, on the pods of this kubeconfig's current cluster. Writes nothing there
    #[arg(long, value_name = "FILE", conflicts_with = "pods")]
    kubeconfig: Option<PathBuf>,
    /// Fill one cache and print its cost
    #[arg(long, hide = true, requires = "kubeconfig")]
    measure: Option<Form>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::from_default_env())
        .with_writer(std::io::stderr)
        .init();
    match (args.kubeconfig, args.measure) {
        (Some(kubeconfig), Some(form)) => demo::memory::measure(&kubeconfig, form).await,
        (Some(kubeconfig), None) => demo::memory::compare(&kubeconfig).await,
        (None, _) => tour(args.pods as usize).await,
    }
}

async fn tour(pods: usize) -> Result<()> {
    demo::heading("A real API server");
    let hub = ControlPlane::start().await?;
    println!("etcd and kube-apiserver run at {}", hub.url());
    demo::load(&hub, pods).await?;

    demo::heading("What a cache of these pods costs");
    demo::memory::compare(hub.kubeconfig_path()).await?;

    demo::heading("A metadata-only controller");
    demo::controller::show(&hub, pods).await?;

    demo::heading("A hub and two spokes");
    demo::fleet::show(&hub).await?;

    demo::heading("A convergence check catches a planted fault");
    demo::convergence::show(&hub).await
}
