//! The ratios that these crates aim for.

use kube_bench::{
    job::{Depth, JOINS, PASS_SIZES, PassWork, Side, StoreUse},
    operation::{self, Operation},
};

use crate::results::{Figure, Results, Work};

pub struct Goal {
    pub work: &'static str,
    pub what: &'static str,
    pub limit: f64,
    /// `None` if either figure was not measured.
    pub ratio: Option<f64>,
}

pub fn all(results: &Results) -> Vec<Goal> {
    use Figure::{
        Connections, Cpu, Memory, MemoryAfterRelist, MemoryAfterUpdates, Rate, ServerCpu, Size, Wall, Wire,
        WriteRequests,
    };
    use Side::{
        Informer, InformerJson, KubeCached, KubeDefault, KubeTuned, OneReplica, Reflector, ReflectorJson,
        ThreeReplicas, Unchanged,
    };
    use Work::{
        Build, Clusters, Controller, Convergence, Reconciles, ShardedClusters, ShardedObjects, Updates,
        WholeUpdates,
    };
    let [metadata, whole, custom] = [Depth::Metadata, Depth::Whole, Depth::Custom].map(Work::Fill);

    let of = |work, side, figure| results.median(work, side, figure);
    let versus = |work, ours, peer, figure| Some(of(work, ours, figure)? / of(work, peer, figure)?);
    let tuned = |work, ours, figure| versus(work, ours, KubeTuned, figure);
    let untuned = |work, figure| versus(work, Unchanged, KubeDefault, figure);
    let small = |operation| Work::Timed(operation, operation::Size::Small);
    let large = |operation| Work::Timed(operation, operation::Size::Large);
    let go = |work, ours, figure| Some(of(work, ours, figure)? / results.best_go(work, figure)?);
    let growth = |figure| Some(of(Updates, Reflector, figure)? / of(Updates, Reflector, Memory)?);
    let per_large_pod =
        |depth, figure| Some(of(Work::Large(depth), Informer, figure)? / results.large_pods as f64);
    let scaled = |depth, figure| {
        Some(per_large_pod(depth, figure)? / (of(Work::Fill(depth), Informer, figure)? / results.pods as f64))
    };
    let best_kube = |work, ours, figure| {
        Some(versus(work, ours, KubeDefault, figure)?.max(versus(work, ours, KubeTuned, figure)?))
    };
    let pass_growth = |work| {
        let each = |figure, count| Some(of(Work::Passes(work), Unchanged, figure)? / count as f64);
        Some(each(Figure::CpuOfLarger, PASS_SIZES[1])? / each(Cpu, PASS_SIZES[0])?)
    };
    let [few_joins, many_joins] = JOINS.map(|clusters| of(Work::Joins(clusters), Reflector, Cpu));

    let rows = [
        ("An unchanged controller", "memory / kube-rs", 0.1, untuned(Controller(StoreUse::None), Memory)),
        ("", "CPU / kube-rs", 0.5, untuned(Controller(StoreUse::None), Cpu)),
        ("With `get`", "memory / kube-rs", 0.1, untuned(Controller(StoreUse::Get), Memory)),
        ("", "CPU / kube-rs", 0.4, untuned(Controller(StoreUse::Get), Cpu)),
        ("With `state()`", "memory / kube-rs", 1.0, untuned(Controller(StoreUse::State), Memory)),
        ("", "CPU / kube-rs", 0.6, untuned(Controller(StoreUse::State), Cpu)),
        ("A plain reflector", "memory / kube-rs", 0.1, untuned(whole, Memory)),
        ("One get after another", "CPU / kube-rs", 0.75, untuned(small(Operation::Get), Cpu)),
        ("Gets at once", "CPU / kube-rs", 0.6, untuned(small(Operation::GetsAtOnce), Cpu)),
        ("", "wall / kube-rs", 1.0, untuned(small(Operation::GetsAtOnce), Wall)),
        ("A create", "CPU / kube-rs", 0.8, untuned(small(Operation::Create), Cpu)),
        ("An apply", "CPU / kube-rs", 0.8, untuned(small(Operation::Apply), Cpu)),
        ("An Event", "CPU / kube-rs", 0.8, untuned(small(Operation::Event), Cpu)),
        ("A list", "CPU / kube-rs", 0.5, untuned(large(Operation::List), Cpu)),
        ("A dynamic list", "CPU / kube-rs", 0.5, untuned(large(Operation::ListDynamic), Cpu)),
        ("Whole pods, informer", "memory / best client-go", 0.06, go(whole, Informer, Memory)),
        ("", "CPU / best client-go", 0.3, go(whole, Informer, Cpu)),
        ("", "wall / best client-go", 0.75, go(whole, Informer, Wall)),
        ("", "the server's CPU / ours with JSON", 0.6, versus(whole, Informer, InformerJson, ServerCpu)),
        ("Whole pods, reflector", "CPU / ours with JSON", 0.7, versus(whole, Reflector, ReflectorJson, Cpu)),
        ("Custom resources, informer", "memory / tuned kube-rs", 0.1, tuned(custom, Informer, Memory)),
        ("", "CPU / tuned kube-rs", 0.5, tuned(custom, Informer, Cpu)),
        ("Metadata, informer", "memory / tuned kube-rs", 0.25, tuned(metadata, Informer, Memory)),
        ("", "CPU / tuned kube-rs", 0.4, tuned(metadata, Informer, Cpu)),
        ("", "wall / tuned kube-rs", 0.4, tuned(metadata, Informer, Wall)),
        ("", "CPU / best client-go", 0.8, go(metadata, Informer, Cpu)),
        ("", "wall / best client-go", 0.9, go(metadata, Informer, Wall)),
        (
            "",
            "bytes on the wire / default kube-rs",
            1.0 / 15.0,
            versus(metadata, Informer, KubeDefault, Wire),
        ),
        ("Metadata, reflector", "memory / tuned kube-rs", 1.0, tuned(metadata, Reflector, Memory)),
        ("", "CPU / tuned kube-rs", 0.33, tuned(metadata, Reflector, Cpu)),
        ("Live updates of whole pods", "CPU / tuned kube-rs", 0.4, tuned(WholeUpdates, Informer, Cpu)),
        ("Live metadata updates", "CPU / tuned kube-rs", 0.5, tuned(Updates, Reflector, Cpu)),
        ("", "memory after / before", 1.2, growth(MemoryAfterUpdates)),
        ("", "memory after a relist / before", 1.2, growth(MemoryAfterRelist)),
        ("No-op reconciles, reflector", "CPU / best kube-rs", 0.4, best_kube(Reconciles, Reflector, Cpu)),
        ("The database operator", "memory / kube-rs", 1.0, untuned(Convergence, Memory)),
        (
            "",
            "CPU of an idle pass / kube-rs with reflectors",
            0.2,
            versus(Work::Rest, Unchanged, KubeCached, Cpu),
        ),
        ("", "memory / kube-rs with reflectors", 0.1, versus(Convergence, Unchanged, KubeCached, Memory)),
        ("", "writes / kube-rs", 0.6, untuned(Convergence, WriteRequests)),
        (
            "",
            "writes / kube-rs with reflectors",
            0.6,
            versus(Convergence, Unchanged, KubeCached, WriteRequests),
        ),
        ("Passes at rest, ten times larger", "CPU of each `apply`", 1.5, pass_growth(PassWork::Apply)),
        ("", "CPU of each `create_once`", 1.5, pass_growth(PassWork::CreateOnce)),
        ("", "CPU of each `read_all`", 1.5, pass_growth(PassWork::ReadAll)),
        ("Clusters", "connections each", 1.0, of(Clusters, Informer, Connections)),
        ("", "memory each / best kube-rs", 1.0, best_kube(Clusters, Informer, Memory)),
        (
            "",
            "CPU of a join, at ten times the clusters",
            1.2,
            many_joins.zip(few_joins).map(|(many, few)| many / few),
        ),
        (
            "Three sharded replicas",
            "time for slow reconciles / one replica",
            1.0 / 2.7,
            versus(ShardedObjects, OneReplica, ThreeReplicas, Rate),
        ),
        (
            "",
            "memory of each, by cluster / one replica",
            0.45,
            versus(ShardedClusters, ThreeReplicas, OneReplica, Memory),
        ),
        ("Large cache, per object", "metadata: memory / usual size", 1.0, scaled(Depth::Metadata, Memory)),
        ("", "metadata: CPU / usual size", 1.0, scaled(Depth::Metadata, Cpu)),
        ("", "metadata: wall / usual size", 1.0, scaled(Depth::Metadata, Wall)),
        ("", "whole pods: memory / usual size", 1.0, scaled(Depth::Whole, Memory)),
        ("", "whole pods: CPU / usual size", 1.0, scaled(Depth::Whole, Cpu)),
        ("", "whole pods: wall / usual size", 1.0, scaled(Depth::Whole, Wall)),
        ("", "whole pods: memory, KB", 0.8, per_large_pod(Depth::Whole, Memory).map(|bytes| bytes / 1e3)),
        (
            "A large controller",
            "memory, MB",
            100.0,
            of(Work::LargeController, Unchanged, Memory).map(|bytes| bytes / 1e6),
        ),
        (
            "A rebuild after an edit",
            "CPU / kube-rs",
            1.0,
            versus(Work::Rebuild, Side::Ported, KubeDefault, Cpu),
        ),
        ("A program that lists metadata", "clean build time / kube-rs", 1.1, untuned(Build, Wall)),
        ("", "executable size / kube-rs", 1.1, untuned(Build, Size)),
    ];
    rows.into_iter().map(|(work, what, limit, ratio)| Goal { work, what, limit, ratio }).collect()
}
