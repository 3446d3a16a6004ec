//! Measures these crates beside kube-rs and client-go, each in a process of its own, on one real server.

mod admissions;
mod builds;
#[path = "../../examples/src/bin/bundle-operator/bundle.rs"]
mod bundle;
mod bundles;
mod chart;
mod counted;
#[path = "../../examples/src/bin/database-operator/database.rs"]
#[allow(dead_code, reason = "some of it is for the reconciler")]
mod database;
mod databases;
mod go;
mod goals;
mod measure;
mod operations;
mod passes;
mod process;
mod resets;
mod results;
mod server;
mod shards;
mod tables;
#[path = "../../examples/src/bin/database-operator/v1alpha1.rs"]
mod v1alpha1;
#[path = "../../examples/src/bin/database-operator/webhooks.rs"]
mod webhooks;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::measure::Bench;

#[derive(Parser)]
#[command(about, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Start a server, load it, print the path of its kubeconfig, and keep it until interrupted
    Serve(Workload),
}

#[derive(Args, Clone, Copy)]
struct Workload {
    /// Pods to load
    #[arg(long, default_value_t = 10_000, value_parser = positive)]
    pods: usize,
    /// Seed of the pod generator
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Args)]
struct Options {
    #[command(flatten)]
    workload: Workload,
    /// Runs of each side. The median is reported
    #[arg(long, default_value_t = 5, value_parser = positive)]
    runs: usize,
    /// The parts to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Also measure fifteen times the pods, on a second server
    #[arg(long)]
    large: bool,
    /// Use the server that `serve` started. Its pods are written to
    #[arg(long, conflicts_with_all = ["pods", "seed"])]
    kubeconfig: Option<PathBuf>,
    /// The same for the second server. Implies --large
    #[arg(long)]
    large_kubeconfig: Option<PathBuf>,
    /// Where to draw the chart of memory
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/memory.svg"))]
    chart: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Metadata,
    Pods,
    Controller,
    Calls,
    Sessions,
    Features,
    Custom,
    Reconciles,
    Clusters,
    Joins,
    Latency,
    Resets,
    Updates,
    WholeUpdates,
    Operator,
    Bundles,
    Passes,
    Webhooks,
    Sharding,
    Builds,
    Rebuilds,
}

impl Options {
    fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

fn positive(text: &str) -> Result<usize> {
    Ok(text.parse::<std::num::NonZeroUsize>()?.get())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Cli { command, options } = Cli::parse();
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    match command {
        Some(Command::Serve(workload)) => server::serve(workload).await,
        None => {
            let mut bench = Bench::open(&options).await?;
            let outcome = bench.measure(&options).await;
            println!("{}", tables::render(&bench.results));
            outcome.context("a part failed, so the tables are incomplete")?;
            if let Some(svg) = chart::draw(&bench.results) {
                let path = &options.chart;
                std::fs::create_dir_all(path.parent().unwrap_or(path))
                    .and_then(|()| std::fs::write(path, svg))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                eprintln!("Drew {}", path.display());
            }
            Ok(())
        }
    }
}
