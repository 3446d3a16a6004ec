//! Runs the chosen parts, and in each the sides in turn.

mod caches;
mod operators;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::ValueEnum;
use kube_bench::{
    job::{Depth, Job, Side, StoreUse},
    operation::{Family, Operation},
};
use kube_testkit::FaultProxy;

use crate::{
    Options, Part, Workload, builds, go,
    operations::{self, Sessions},
    process::{Reading, Worker},
    results::{Figure, Results, Work},
    server::Server,
};

pub struct Bench {
    server: Server,
    go: Option<PathBuf>,
    pub results: Results,
}

impl Bench {
    pub async fn open(options: &Options) -> Result<Self> {
        let go = go::build().await?;
        let server = Server::open(options.kubeconfig.as_deref(), options.workload).await?;
        let pods = server.digest(Depth::Metadata).await?.objects;
        let results = Results {
            pods,
            updates: 2 * pods,
            runs: options.runs,
            has_go: go.is_some(),
            server_version: server.client.apiserver_version().await?.git_version,
            ..Results::default()
        };
        Ok(Self { server, go, results })
    }

    /// Stops at the first part that fails, and keeps the results so far.
    pub async fn measure(&mut self, options: &Options) -> Result<()> {
        for (part, depth) in [(Part::Metadata, Depth::Metadata), (Part::Pods, Depth::Whole)] {
            if options.wants(part) {
                self.caches(depth).await?;
            }
        }
        if options.wants(Part::Controller) {
            for &store in StoreUse::value_variants() {
                self.controller(store).await?;
            }
        }
        if options.wants(Part::Calls) {
            operations::store_large_object(&self.server.client).await?;
            let families = [Family::ObjectCall, Family::CollectionCall, Family::OtherCall];
            self.operations(&families, None).await?;
        }
        if options.wants(Part::Sessions) {
            self.operations(&[Family::Session], Some(Sessions::start().await?.kubeconfig())).await?;
        }
        if options.wants(Part::Features) {
            self.operations(&[Family::Feature], None).await?;
        }
        if options.wants(Part::Custom) {
            self.server.copy_pods().await?;
            self.caches(Depth::Custom).await?;
        }
        if options.wants(Part::Reconciles) {
            self.reconciles().await?;
        }
        if options.wants(Part::Clusters) {
            self.clusters().await?;
        }
        if options.wants(Part::Joins) {
            self.joins().await?;
        }
        if options.wants(Part::Latency) {
            self.latency().await?;
        }
        if options.wants(Part::Resets) {
            self.resets().await?;
        }
        if options.wants(Part::Updates) {
            self.updates().await?;
        }
        if options.wants(Part::WholeUpdates) {
            self.whole_updates().await?;
        }
        if options.wants(Part::Operator) {
            self.operator().await?;
        }
        if options.wants(Part::Bundles) {
            self.bundles().await?;
        }
        if options.wants(Part::Passes) {
            self.passes().await?;
        }
        if options.wants(Part::Webhooks) {
            self.webhooks().await?;
        }
        if options.wants(Part::Sharding) {
            self.sharding().await?;
        }
        if options.wants(Part::Builds) {
            self.builds().await?;
        }
        if options.wants(Part::Rebuilds) {
            self.rebuilds().await?;
        }
        if options.large || options.large_kubeconfig.is_some() {
            let workload = Workload { pods: 15 * self.results.pods, ..options.workload };
            self.server = Server::open(options.large_kubeconfig.as_deref(), workload).await?;
            self.large().await?;
        }
        Ok(())
    }

    async fn start(&self, job: Job) -> Result<Worker> {
        self.start_with(job, self.server.cluster.kubeconfig_path()).await
    }

    async fn start_with(&self, job: Job, kubeconfig: &Path) -> Result<Worker> {
        eprintln!("Running {}", job.arguments().join(" "));
        Worker::start(job, kubeconfig, self.go.as_deref()).await
    }

    async fn start_behind_proxy(&self, job: Job) -> Result<(FaultProxy, Worker)> {
        let proxy = FaultProxy::start(&self.server.cluster).await?;
        // A worker has read it by its first checkpoint.
        let mut kubeconfig = tempfile::NamedTempFile::new()?;
        kubeconfig.write_all(proxy.kubeconfig().as_bytes())?;
        let worker = self.start_with(job, kubeconfig.path()).await?;
        Ok((proxy, worker))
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

    /// Times the operations of these families, on the server with the pods unless `kubeconfig` names another.
    async fn operations(&mut self, families: &[Family], kubeconfig: Option<&Path>) -> Result<()> {
        let kubeconfig = kubeconfig.unwrap_or(self.server.cluster.kubeconfig_path());
        let operations = Operation::value_variants().iter().filter(|it| families.contains(&it.family()));
        for (operation, size) in operations.flat_map(|it| it.sizes().iter().map(|size| (*it, *size))) {
            for side in self.turns(operations::sides(operation, size)) {
                let mut worker = self.start_with(Job::Time { side, operation, size }, kubeconfig).await?;
                let done = worker.next().await?.checkpoint;
                worker.stop().await?;
                let totals = [(Figure::Cpu, done.cpu), (Figure::Wall, done.wall)];
                let each = totals.map(|(figure, total)| (figure, total / operation.count(size) as f64));
                self.results.record(Work::Timed(operation, size), side, each);
            }
        }
        Ok(())
    }

    async fn builds(&mut self) -> Result<()> {
        for (side, package) in [(Side::Unchanged, "lister-ours"), (Side::KubeDefault, "lister-kube-rs")] {
            let build = builds::clean_build(package).await?;
            self.results.record(
                Work::Build,
                side,
                [(Figure::Wall, build.seconds), (Figure::Size, build.bytes as f64)],
            );
        }
        Ok(())
    }

    async fn rebuilds(&mut self) -> Result<()> {
        for (side, program, source) in
            [(Side::Ported, "operator-ported", "ours.rs"), (Side::KubeDefault, "operator-kube-rs", "peer.rs")]
        {
            let cpu = builds::rebuild(program, &format!("src/operators/plain/{source}")).await?;
            self.results.record(Work::Rebuild, side, [(Figure::Cpu, cpu)]);
        }
        Ok(())
    }
}
