//! The parts of the tour.

pub(crate) mod controller;
pub(crate) mod convergence;
pub(crate) mod fleet;
pub(crate) mod memory;
mod tally;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use kube_testkit::{ControlPlane, workload};

pub(crate) fn heading(text: &str) {
    println!("\n== {text}");
}

pub(crate) async fn load(cluster: &ControlPlane, pods: usize) -> Result<()> {
    let (start, progress) = (Instant::now(), ProgressBar::new(pods as u64));
    let report = |done| progress.set_position(done as u64);
    workload::load(&cluster.client().await?, workload::pods(1).take(pods), report).await?;
    progress.finish_and_clear();
    println!("loaded {pods} pods in {:.1?}", start.elapsed());
    Ok(())
}

/// Waits for a step, so that one that cannot finish is an error and not a hang.
async fn step<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(120), work)
        .await
        .with_context(|| format!("timed out waiting for {what}"))?
}
