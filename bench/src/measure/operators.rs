//! Runs whole operators, each on a server of its own.

use anyhow::{Context, Result};
use kube_bench::job::{Job, PASS_ROUNDS, PASS_SIZES, PassWork, Side};
use kube_client::Resource;

use super::Bench;
use crate::{
    admissions::{Admissions, Route},
    bundle::Bundle,
    bundles,
    counted::CountedServer,
    database::Database,
    databases, passes,
    results::{Figure, Work},
    shards::Shards,
};

impl Bench {
    pub(super) async fn operator(&mut self) -> Result<()> {
        let server = databases::start_server().await?;
        for side in self.turns(&[Side::Unchanged, Side::Ported, Side::KubeDefault, Side::KubeCached]) {
            databases::create(&server).await?;
            let works = [Work::Convergence, Work::Rest];
            self.converge_and_rest::<Database>(Job::Operate { side }, &server, "ReplicasNotReady", works)
                .await?;
            if side == Side::Unchanged {
                self.plan(&server, false).await?;
                databases::change_images(&server).await?;
                self.plan(&server, true).await?;
            }
            databases::check_and_delete(&server).await.with_context(|| side.label())?;
        }
        Ok(())
    }

    async fn plan(&mut self, server: &CountedServer, has_changes: bool) -> Result<()> {
        let side = Side::Unchanged;
        let mut worker = self.start_with(Job::Plan { side }, server.kubeconfig()).await?;
        let done = worker.next().await?;
        let figures = [
            (Figure::Memory, done.peak),
            (Figure::Cpu, done.checkpoint.cpu),
            (Figure::Wall, done.checkpoint.wall),
        ];
        self.results.record(Work::Plan { has_changes }, side, figures);
        worker.stop().await
    }

    pub(super) async fn bundles(&mut self) -> Result<()> {
        let server = bundles::start_server().await?;
        for side in self.turns(&[Side::Unchanged]) {
            bundles::create(&server).await?;
            let works = [Work::Installation, Work::BundlesAtRest];
            self.converge_and_rest::<Bundle>(Job::Install { side }, &server, "Ready", works).await?;
            bundles::check_and_delete(&server).await?;
        }
        Ok(())
    }

    /// Runs an operator until all owners report `reason`, and then for one more pass over each.
    async fn converge_and_rest<Owner: Resource<DynamicType = ()>>(
        &mut self,
        job: Job,
        server: &CountedServer,
        reason: &str,
        [convergence, rest]: [Work; 2],
    ) -> Result<()> {
        server.take_requests();
        let mut worker = self.start_with(job, server.kubeconfig()).await?;
        for work in [convergence, rest] {
            worker.resume().await?;
            if work == rest {
                server.touch::<Owner>().await?;
            }
            let requests = server.settle::<Owner>(reason).await?;
            let reading = worker.next().await?;
            let figures = [
                (Figure::Memory, reading.peak),
                (Figure::Cpu, reading.checkpoint.cpu),
                (Figure::ReadRequests, requests.reads as f64),
                (Figure::WriteRequests, requests.writes as f64),
            ];
            self.results.record(work, job.side(), figures);
        }
        worker.stop().await
    }

    pub(super) async fn passes(&mut self) -> Result<()> {
        let server = passes::start_server().await?;
        for side in self.turns(&[Side::Unchanged]) {
            for work in PassWork::ALL {
                for (count, figure) in PASS_SIZES.into_iter().zip([Figure::Cpu, Figure::CpuOfLarger]) {
                    let mut worker =
                        self.start_with(Job::Passes { side, work, count }, server.kubeconfig_path()).await?;
                    worker.next().await?;
                    let cpu = worker.next().await?.checkpoint.cpu / PASS_ROUNDS as f64;
                    worker.stop().await?;
                    self.results.record(Work::Passes(work), side, [(figure, cpu)]);
                }
            }
        }
        Ok(())
    }

    pub(super) async fn webhooks(&mut self) -> Result<()> {
        let admissions = Admissions::start().await?;
        for side in self.turns(&[Side::Unchanged]) {
            for route in [Route::Direct, Route::ApiServer] {
                let mut worker = self
                    .start_with(Job::Admit { side, port: admissions.port }, admissions.kubeconfig())
                    .await?;
                worker.resume().await?;
                let caller = admissions.caller(route).await?;
                // The checkpoint leaves the start-up out of the CPU time.
                worker.next().await?;
                worker.resume().await?;
                let load = caller.load().await?;
                let reading = worker.next().await?;
                worker.stop().await?;
                let count = load.delays.len() as f64;
                let figures = [
                    (Figure::Rate, count / load.seconds),
                    (Figure::Cpu, reading.checkpoint.cpu / count),
                    (Figure::Memory, reading.peak),
                ];
                let delays = load.delays.into_iter().map(|delay| (Figure::Delay, delay));
                self.results.record(Work::Admissions(route), side, delays.chain(figures));
            }
        }
        Ok(())
    }

    pub(super) async fn sharding(&mut self) -> Result<()> {
        let shards = Shards::start().await?;
        for (run, side) in self.turns(&[Side::OneReplica, Side::ThreeReplicas]).into_iter().enumerate() {
            self.results.record(Work::ShardedObjects, side, shards.throughput(side, run).await?);
            self.results.record(Work::ShardedClusters, side, shards.fleet_costs(side, run).await?);
        }
        Ok(())
    }
}
