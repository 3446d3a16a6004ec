//! Runs the sides in turn, and checks what they cached.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use kube_bench::job::{CLUSTERS, Depth, Digest, JOINS, Job, Side};
use kube_testkit::FaultProxy;

use crate::{
    Options, Part, Workload, go,
    process::{Reading, Worker},
    server::Server,
};

const RUST_SIDES: [Side; 4] = [Side::Packed, Side::Decoded, Side::KubeDefault, Side::KubeTuned];
/// Each run of the updates takes minutes.
const MAX_UPDATE_RUNS: usize = 3;

/// What is measured on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Fill(Depth),
    Large(Depth),
    Updates,
    Reconciles,
    Clusters,
    Joins(usize),
    Latency,
}

/// In bytes and seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Memory,
    Code,
    MemoryAfterUpdates,
    MemoryAfterRelist,
    Cpu,
    Wall,
    Wire,
    Read,
    Connections,
    Delay,
}

#[derive(Default)]
pub struct Results {
    pub pods: usize,
    pub large_pods: usize,
    pub updates: usize,
    pub runs: usize,
    pub has_go: bool,
    pub server_version: String,
    samples: BTreeMap<(Work, Side, Figure), Vec<f64>>,
}

impl Results {
    pub async fn measure(options: &Options) -> Result<Self> {
        let go = go::build().await?;
        let server = Server::open(options.kubeconfig.as_deref(), options.workload).await?;
        let pods = server.digest(Depth::Metadata).await?.objects;
        let results = Self {
            pods,
            updates: 2 * pods,
            runs: options.runs,
            has_go: go.is_some(),
            server_version: server.client.apiserver_version().await?.git_version,
            ..Self::default()
        };
        let mut bench = Bench { server, go, results };
        for (part, depth) in [(Part::Metadata, Depth::Metadata), (Part::Pods, Depth::Whole)] {
            if options.wants(part) {
                bench.caches(depth).await?;
            }
        }
        if options.wants(Part::Reconciles) {
            bench.reconciles().await?;
        }
        if options.wants(Part::Clusters) {
            bench.clusters().await?;
        }
        if options.wants(Part::Joins) {
            bench.joins().await?;
        }
        if options.wants(Part::Latency) {
            bench.latency().await?;
        }
        if options.wants(Part::Updates) {
            bench.updates().await?;
        }
        if options.large || options.large_kubeconfig.is_some() {
            let Bench { server, go, results } = bench;
            drop(server);
            let workload = Workload { pods: 10 * pods, ..options.workload };
            bench = Bench {
                server: Server::open(options.large_kubeconfig.as_deref(), workload).await?,
                go,
                results,
            };
            bench.large().await?;
        }
        Ok(bench.results)
    }

    pub fn record(&mut self, work: Work, side: Side, figures: impl IntoIterator<Item = (Figure, f64)>) {
        for (figure, value) in figures {
            self.samples.entry((work, side, figure)).or_default().push(value);
        }
    }

    /// The sample that `share` of all are no greater than.
    pub fn quantile(&self, work: Work, side: Side, figure: Figure, share: f64) -> Option<f64> {
        let mut samples = self.samples.get(&(work, side, figure))?.clone();
        samples.sort_by(f64::total_cmp);
        samples.get(((samples.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied()
    }

    pub fn median(&self, work: Work, side: Side, figure: Figure) -> Option<f64> {
        self.quantile(work, side, figure, 0.5)
    }

    /// client-go at whichever of its settings is best for this figure.
    pub fn best_go(&self, work: Work, figure: Figure) -> Option<f64> {
        Side::GO.into_iter().filter_map(|side| self.median(work, side, figure)).min_by(f64::total_cmp)
    }
}

struct Bench {
    server: Server,
    go: Option<PathBuf>,
    results: Results,
}

impl Bench {
    async fn start(&self, job: Job) -> Result<Worker> {
        self.start_with(job, self.server.cluster.kubeconfig_path()).await
    }

    async fn start_with(&self, job: Job, kubeconfig: &Path) -> Result<Worker> {
        eprintln!("Running {}", job.arguments().join(" "));
        Worker::start(job, kubeconfig, self.go.as_deref()).await
    }

    /// For a job of one checkpoint.
    async fn once(&self, job: Job) -> Result<Reading> {
        let mut worker = self.start(job).await?;
        let reading = worker.next().await?;
        worker.stop().await?;
        Ok(reading)
    }

    /// Every side `runs` times. Each run has another order, since a side leaves garbage in the server for the next.
    fn turns(&self, sides: &[Side]) -> Vec<Side> {
        let (mut turns, mut dice) = (sides.repeat(self.results.runs), fastrand::Rng::with_seed(0));
        turns.chunks_mut(sides.len()).for_each(|run| dice.shuffle(run));
        turns
    }

    async fn fill(&mut self, work: Work, side: Side, depth: Depth, expected: Digest) -> Result<()> {
        let mut worker = self.start(Job::Fill { side, depth }).await?;
        let (full, inspected) = (worker.next().await?, worker.next().await?);
        worker.stop().await?;
        check(side, &inspected, expected)?;
        let costs = [
            (Figure::Memory, full.peak),
            (Figure::Code, full.code),
            (Figure::Cpu, full.checkpoint.cpu),
            (Figure::Wall, full.checkpoint.wall),
        ];
        let reads = inspected.checkpoint.timings.into_iter().map(|time| (Figure::Read, time));
        self.results.record(work, side, costs.into_iter().chain(reads));
        Ok(())
    }

    async fn caches(&mut self, depth: Depth) -> Result<()> {
        let sides: Vec<_> =
            RUST_SIDES.into_iter().chain(Side::GO.into_iter().filter(|_| self.go.is_some())).collect();
        let expected = self.server.digest(depth).await?;
        for side in self.turns(&sides) {
            self.fill(Work::Fill(depth), side, depth, expected).await?;
        }
        // A proxy would distort the times, so bytes are counted in a run of their own.
        for side in sides {
            let proxy = FaultProxy::start(&self.server.cluster).await?;
            let mut kubeconfig = tempfile::NamedTempFile::new()?;
            kubeconfig.write_all(proxy.kubeconfig().as_bytes())?;
            let mut worker = self.start_with(Job::Fill { side, depth }, kubeconfig.path()).await?;
            worker.next().await?;
            let traffic = proxy.traffic();
            worker.stop().await?;
            let bytes = traffic.bytes_to_clients + traffic.bytes_from_clients;
            self.results.record(Work::Fill(depth), side, [(Figure::Wire, bytes as f64)]);
        }
        Ok(())
    }

    async fn large(&mut self) -> Result<()> {
        for depth in [Depth::Metadata, Depth::Whole] {
            let expected = self.server.digest(depth).await?;
            self.results.large_pods = expected.objects;
            self.fill(Work::Large(depth), Side::Packed, depth, expected).await?;
        }
        Ok(())
    }

    async fn reconciles(&mut self) -> Result<()> {
        for side in self.turns(&[Side::Decoded, Side::KubeDefault, Side::KubeTuned]) {
            let done = self.once(Job::Reconcile { side }).await?.checkpoint;
            self.results.record(Work::Reconciles, side, [(Figure::Cpu, done.cpu), (Figure::Wall, done.wall)]);
        }
        Ok(())
    }

    async fn clusters(&mut self) -> Result<()> {
        for side in self.turns(&RUST_SIDES) {
            let full = self.once(Job::Clusters { side }).await?;
            let totals = [(Figure::Memory, full.peak), (Figure::Connections, full.sockets as f64)];
            self.results.record(
                Work::Clusters,
                side,
                totals.map(|(figure, total)| (figure, total / CLUSTERS as f64)),
            );
        }
        Ok(())
    }

    async fn joins(&mut self) -> Result<()> {
        for side in self.turns(&[Side::Decoded]) {
            for clusters in JOINS {
                let done = self.once(Job::Joins { side, clusters }).await?.checkpoint;
                self.results.record(Work::Joins(clusters), side, [(Figure::Cpu, done.cpu / clusters as f64)]);
            }
        }
        Ok(())
    }

    async fn latency(&mut self) -> Result<()> {
        for side in [Side::Packed, Side::Decoded, Side::KubeTuned] {
            let delays = self.once(Job::Latency { side }).await?.checkpoint.timings;
            self.results.record(Work::Latency, side, delays.into_iter().map(|delay| (Figure::Delay, delay)));
        }
        Ok(())
    }

    async fn updates(&mut self) -> Result<()> {
        let updates = self.results.updates;
        for side in self.turns(&[Side::Packed, Side::KubeTuned]).into_iter().take(2 * MAX_UPDATE_RUNS) {
            let mut worker = self.start(Job::Follow { side, updates }).await?;
            let full = worker.next().await?;
            worker.resume().await?;
            self.server.update(updates).await?;
            let (updated, relisted, inspected) =
                (worker.arrive().await?, worker.next().await?, worker.next().await?);
            worker.stop().await?;
            check(side, &inspected, self.server.digest(Depth::Metadata).await?)?;
            let figures = [
                (Figure::Cpu, updated.checkpoint.cpu),
                (Figure::Memory, full.peak),
                (Figure::MemoryAfterUpdates, updated.peak),
                (Figure::MemoryAfterRelist, relisted.peak),
            ];
            self.results.record(Work::Updates, side, figures);
        }
        Ok(())
    }
}

fn check(side: Side, reading: &Reading, expected: Digest) -> Result<()> {
    let found = reading.checkpoint.digest.context("a worker gave no digest")?;
    let expected = Digest { json: expected.json.filter(|_| !Side::GO.contains(&side)), ..expected };
    ensure!(found == expected, "{} cached {found:?}, but the server holds {expected:?}", side.label());
    Ok(())
}
