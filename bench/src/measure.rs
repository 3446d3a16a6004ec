//! Runs the sides in turn, and checks what they cached.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kube_bench::{
    job::{CLUSTERS, Depth, Digest, JOINS, Job, PASS_ROUNDS, PASS_SIZES, PassWork, Side, StoreUse},
    operation::{Family, Operation},
};
use kube_client::Resource;
use kube_testkit::FaultProxy;

use crate::{
    Options, Part, Workload,
    admissions::{Admissions, Route},
    builds,
    bundle::Bundle,
    bundles,
    counted::CountedServer,
    database::Database,
    databases, go,
    operations::{self, Sessions},
    passes,
    process::{Reading, Worker},
    resets,
    results::{Figure, Results, Work},
    server::Server,
    shards::Shards,
};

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
        if options.wants(Part::Controller) {
            for &store in StoreUse::value_variants() {
                bench.controller(store).await?;
            }
        }
        if options.wants(Part::Calls) {
            operations::store_large_object(&bench.server.client).await?;
            let families = [Family::ObjectCall, Family::CollectionCall, Family::OtherCall];
            bench.operations(&families, None).await?;
        }
        if options.wants(Part::Sessions) {
            bench.operations(&[Family::Session], Some(Sessions::start().await?.kubeconfig())).await?;
        }
        if options.wants(Part::Features) {
            bench.operations(&[Family::Feature], None).await?;
        }
        if options.wants(Part::Custom) {
            bench.server.copy_pods().await?;
            bench.caches(Depth::Custom).await?;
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
        if options.wants(Part::Resets) {
            bench.resets().await?;
        }
        if options.wants(Part::Updates) {
            bench.updates().await?;
        }
        if options.wants(Part::WholeUpdates) {
            bench.whole_updates().await?;
        }
        if options.wants(Part::Operator) {
            bench.operator().await?;
        }
        if options.wants(Part::Bundles) {
            bench.bundles().await?;
        }
        if options.wants(Part::Passes) {
            bench.passes().await?;
        }
        if options.wants(Part::Webhooks) {
            bench.webhooks().await?;
        }
        if options.wants(Part::Sharding) {
            bench.sharding().await?;
        }
        if options.wants(Part::Builds) {
            bench.builds().await?;
        }
        if options.wants(Part::Rebuilds) {
            bench.rebuilds().await?;
        }
        if options.large || options.large_kubeconfig.is_some() {
            let Bench { server, go, results } = bench;
            drop(server);
            let workload = Workload { pods: 15 * pods, ..options.workload };
            bench = Bench {
                server: Server::open(options.large_kubeconfig.as_deref(), workload).await?,
                go,
                results,
            };
            bench.large().await?;
        }
        Ok(bench.results)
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

    async fn caches(&mut self, depth: Depth) -> Result<()> {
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

    async fn large(&mut self) -> Result<()> {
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

    async fn controller(&mut self, store: StoreUse) -> Result<()> {
        for side in self.turns(&[Side::Unchanged, Side::KubeDefault]) {
            let done = self.once(Job::Control { side, store, pods: self.results.pods }).await?;
            self.results.record(Work::Controller(store), side, costs(&done));
        }
        Ok(())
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

    async fn operator(&mut self) -> Result<()> {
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

    async fn bundles(&mut self) -> Result<()> {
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

    async fn passes(&mut self) -> Result<()> {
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

    async fn webhooks(&mut self) -> Result<()> {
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

    async fn sharding(&mut self) -> Result<()> {
        let shards = Shards::start().await?;
        for (run, side) in self.turns(&[Side::OneReplica, Side::ThreeReplicas]).into_iter().enumerate() {
            self.results.record(Work::ShardedObjects, side, shards.throughput(side, run).await?);
            self.results.record(Work::ShardedClusters, side, shards.fleet_costs(side, run).await?);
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

    async fn reconciles(&mut self) -> Result<()> {
        for side in self.turns(&[Side::Reflector, Side::KubeDefault, Side::KubeTuned]) {
            let done = self.once(Job::Reconcile { side }).await?.checkpoint;
            self.results.record(Work::Reconciles, side, [(Figure::Cpu, done.cpu), (Figure::Wall, done.wall)]);
        }
        Ok(())
    }

    async fn clusters(&mut self) -> Result<()> {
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

    async fn joins(&mut self) -> Result<()> {
        for side in self.turns(&[Side::Reflector]) {
            for clusters in JOINS {
                let done = self.once(Job::Joins { side, clusters }).await?.checkpoint;
                self.results.record(Work::Joins(clusters), side, [(Figure::Cpu, done.cpu / clusters as f64)]);
            }
        }
        Ok(())
    }

    async fn latency(&mut self) -> Result<()> {
        for side in [Side::Reflector, Side::KubeTuned] {
            let delays = self.once(Job::Latency { side }).await?.checkpoint.timings;
            self.results.record(Work::Latency, side, delays.into_iter().map(|delay| (Figure::Delay, delay)));
        }
        Ok(())
    }

    async fn resets(&mut self) -> Result<()> {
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

    async fn updates(&mut self) -> Result<()> {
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

    async fn whole_updates(&mut self) -> Result<()> {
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
