//! Fills caches and has them follow changes, and checks what they hold.

use anyhow::{Context, Result, ensure};
use kube_bench::job::{CLUSTERS, Depth, Digest, JOINS, Job, Side, StoreUse};

use super::Bench;
use crate::{
    process::{Reading, Worker},
    resets,
    results::{Figure, Work},
};

impl Bench {
    async fn fill(&mut self, work: Work, side: Side, depth: Depth, expected: Digest) -> Result<()> {
        let mut worker = self.start(Job::Fill { side, depth }).await?;
        let server_cpu_before = self.server.cpu()?;
        let full = worker.next().await?;
        let server_cpu = self.server.cpu()? - server_cpu_before;
        let inspected = worker.next().await?;
        worker.stop().await?;
        check(side, &inspected, expected)?;
        let costs = costs(&full).into_iter().chain([(Figure::ServerCpu, server_cpu)]);
        let reads = inspected.checkpoint.timings.into_iter().map(|time| (Figure::Read, time));
        self.results.record(work, side, costs.chain(reads));
        Ok(())
    }

    pub(super) async fn caches(&mut self, depth: Depth) -> Result<()> {
        let mut sides = vec![Side::Informer, Side::Reflector, Side::KubeDefault, Side::KubeTuned];
        if depth == Depth::Whole {
            sides.extend([Side::Unchanged, Side::InformerJson, Side::ReflectorJson]);
        }
        if depth != Depth::Custom && self.go.is_some() {
            sides.extend(Side::GO);
        }
        let expected = self.server.digest(depth).await?;
        for side in self.turns(&sides) {
            self.fill(Work::Fill(depth), side, depth, expected).await?;
        }
        // A proxy would distort the times, so bytes are counted in a run of their own.
        for side in sides {
            let (proxy, mut worker) = self.start_behind_proxy(Job::Fill { side, depth }).await?;
            worker.next().await?;
            let traffic = proxy.traffic();
            worker.stop().await?;
            let bytes = traffic.bytes_to_clients + traffic.bytes_from_clients;
            self.results.record(Work::Fill(depth), side, [(Figure::Wire, bytes as f64)]);
        }
        Ok(())
    }

    pub(super) async fn large(&mut self) -> Result<()> {
        for depth in [Depth::Metadata, Depth::Whole] {
            let expected = self.server.digest(depth).await?;
            self.results.large_pods = expected.objects;
            self.fill(Work::Large(depth), Side::Informer, depth, expected).await?;
        }
        let (side, pods) = (Side::Unchanged, self.results.large_pods);
        let done = self.once(Job::Control { side, store: StoreUse::None, pods }).await?;
        self.results.record(Work::LargeController, side, costs(&done));
        Ok(())
    }

    pub(super) async fn controller(&mut self, store: StoreUse) -> Result<()> {
        for side in self.turns(&[Side::Unchanged, Side::KubeDefault]) {
            let done = self.once(Job::Control { side, store, pods: self.results.pods }).await?;
            self.results.record(Work::Controller(store), side, costs(&done));
        }
        Ok(())
    }

    pub(super) async fn reconciles(&mut self) -> Result<()> {
        for side in self.turns(&[Side::Reflector, Side::KubeDefault, Side::KubeTuned]) {
            let done = self.once(Job::Reconcile { side }).await?.checkpoint;
            self.results.record(Work::Reconciles, side, [(Figure::Cpu, done.cpu), (Figure::Wall, done.wall)]);
        }
        Ok(())
    }

    pub(super) async fn clusters(&mut self) -> Result<()> {
        for side in self.turns(&[Side::Informer, Side::KubeDefault, Side::KubeTuned]) {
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

    pub(super) async fn joins(&mut self) -> Result<()> {
        for side in self.turns(&[Side::Reflector]) {
            for clusters in JOINS {
                let done = self.once(Job::Joins { side, clusters }).await?.checkpoint;
                self.results.record(Work::Joins(clusters), side, [(Figure::Cpu, done.cpu / clusters as f64)]);
            }
        }
        Ok(())
    }

    pub(super) async fn latency(&mut self) -> Result<()> {
        for side in [Side::Reflector, Side::KubeTuned] {
            let delays = self.once(Job::Latency { side }).await?.checkpoint.timings;
            self.results.record(Work::Latency, side, delays.into_iter().map(|delay| (Figure::Delay, delay)));
        }
        Ok(())
    }

    pub(super) async fn resets(&mut self) -> Result<()> {
        let sides =
            Vec::from_iter([Side::Informer].into_iter().chain(self.go.as_ref().map(|_| Side::GoDefault)));
        for side in self.turns(&sides) {
            for has_had_event in [true, false] {
                let (proxy, mut worker) = self.start_behind_proxy(Job::Report { side }).await?;
                let figures = resets::measure(&self.server, &proxy, &mut worker, has_had_event).await?;
                worker.stop().await?;
                self.results.record(Work::Reset { has_had_event }, side, figures);
            }
        }
        Ok(())
    }

    /// Fills the cache of each job in turn, and then has all follow the same updates. Gives each worker with its
    /// readings before and after them.
    ///
    /// The updates take minutes, so they are made once. Whatever disturbs one side then disturbs the other too.
    async fn follow_together(&self, jobs: [Job; 2]) -> Result<Vec<(Side, Worker, [Reading; 2])>> {
        let mut followers = Vec::new();
        for job in jobs {
            let mut worker = self.start(job).await?;
            let full = worker.next().await?;
            followers.push((job.side(), worker, full));
        }
        for (_, worker, _) in &mut followers {
            worker.resume().await?;
        }
        self.server.update(self.results.updates).await?;
        let mut updated = Vec::new();
        for (side, mut worker, full) in followers {
            let readings = [full, worker.arrive().await?];
            updated.push((side, worker, readings));
        }
        Ok(updated)
    }

    pub(super) async fn updates(&mut self) -> Result<()> {
        let updates = self.results.updates;
        let jobs = [Side::Reflector, Side::KubeTuned].map(|side| Job::Follow { side, updates });
        for (side, mut worker, [full, updated]) in self.follow_together(jobs).await? {
            let (relisted, inspected) = (worker.next().await?, worker.next().await?);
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

    pub(super) async fn whole_updates(&mut self) -> Result<()> {
        let updates = self.results.updates;
        let jobs = [Side::Informer, Side::KubeTuned].map(|side| Job::FollowWhole { side, updates });
        for (side, mut worker, [full, updated]) in self.follow_together(jobs).await? {
            let inspected = worker.next().await?;
            worker.stop().await?;
            check(side, &inspected, self.server.digest(Depth::Whole).await?)?;
            let figures = [
                (Figure::Cpu, updated.checkpoint.cpu),
                (Figure::Memory, full.peak),
                (Figure::MemoryAfterUpdates, updated.peak),
            ];
            self.results.record(Work::WholeUpdates, side, figures);
        }
        Ok(())
    }
}

fn costs(reading: &Reading) -> [(Figure, f64); 4] {
    [
        (Figure::Memory, reading.peak),
        (Figure::Code, reading.code),
        (Figure::Cpu, reading.checkpoint.cpu),
        (Figure::Wall, reading.checkpoint.wall),
    ]
}

fn check(side: Side, reading: &Reading, expected: Digest) -> Result<()> {
    let found = reading.checkpoint.digest.context("a worker gave no digest")?;
    let expected = Digest { json: expected.json.filter(|_| !Side::GO.contains(&side)), ..expected };
    ensure!(found == expected, "{} cached {found:?}, but the server holds {expected:?}", side.label());
    Ok(())
}
