//! The ratios that these crates aim for.

use kube_bench::job::{Depth, JOINS, Side};

use crate::measure::{Figure, Results, Work};

pub struct Goal {
    pub work: &'static str,
    pub what: &'static str,
    pub limit: f64,
    /// `None` if either figure was not measured.
    pub ratio: Option<f64>,
}

pub fn all(results: &Results) -> Vec<Goal> {
    use Figure::{Connections, Cpu, Memory, MemoryAfterRelist, MemoryAfterUpdates, Wall, Wire};
    use Side::{Decoded, KubeDefault, KubeTuned, Packed};
    use Work::{Clusters, Reconciles, Updates};
    let (metadata, whole) = (Work::Fill(Depth::Metadata), Work::Fill(Depth::Whole));

    let of = |work, side, figure| results.median(work, side, figure);
    let versus = |work, ours, peer, figure| Some(of(work, ours, figure)? / of(work, peer, figure)?);
    let tuned = |work, figure| versus(work, Packed, KubeTuned, figure);
    let go = |work, figure| Some(of(work, Packed, figure)? / results.best_go(work, figure)?);
    let growth = |figure| Some(of(Updates, Packed, figure)? / of(Updates, Packed, Memory)?);
    let scaled = |depth, figure| {
        let large = of(Work::Large(depth), Packed, figure)? / results.large_pods as f64;
        Some(large / (of(Work::Fill(depth), Packed, figure)? / results.pods as f64))
    };
    let best_kube = |work, ours, figure| {
        Some(versus(work, ours, KubeDefault, figure)?.max(versus(work, ours, KubeTuned, figure)?))
    };
    let [few_joins, many_joins] = JOINS.map(|clusters| of(Work::Joins(clusters), Decoded, Cpu));

    let rows = [
        ("Metadata cache", "memory / tuned kube-rs", 0.25, tuned(metadata, Memory)),
        ("", "CPU / tuned kube-rs", 0.4, tuned(metadata, Cpu)),
        ("", "wall / tuned kube-rs", 0.4, tuned(metadata, Wall)),
        ("", "CPU / best client-go", 0.8, go(metadata, Cpu)),
        ("", "wall / best client-go", 0.9, go(metadata, Wall)),
        ("", "bytes on the wire / default kube-rs", 1.0 / 15.0, versus(metadata, Packed, KubeDefault, Wire)),
        (
            "Metadata cache, decoded store",
            "memory / tuned kube-rs",
            1.0,
            versus(metadata, Decoded, KubeTuned, Memory),
        ),
        ("", "CPU / tuned kube-rs", 0.33, versus(metadata, Decoded, KubeTuned, Cpu)),
        ("Whole-pod cache", "memory / tuned kube-rs", 0.1, tuned(whole, Memory)),
        ("", "CPU / tuned kube-rs", 0.6, tuned(whole, Cpu)),
        ("", "CPU / best client-go", 1.0, go(whole, Cpu)),
        ("Live metadata updates", "CPU / tuned kube-rs", 0.5, tuned(Updates, Cpu)),
        ("", "memory after / before", 1.2, growth(MemoryAfterUpdates)),
        ("", "memory after a relist / before", 1.2, growth(MemoryAfterRelist)),
        ("No-op reconciles, decoded store", "CPU / best kube-rs", 0.4, best_kube(Reconciles, Decoded, Cpu)),
        ("Clusters", "connections each", 1.0, of(Clusters, Packed, Connections)),
        ("", "memory each / best kube-rs", 1.0, best_kube(Clusters, Packed, Memory)),
        (
            "",
            "CPU of a join, at ten times the clusters",
            1.2,
            many_joins.zip(few_joins).map(|(many, few)| many / few),
        ),
        ("Large cache, per object", "metadata: memory / usual size", 1.0, scaled(Depth::Metadata, Memory)),
        ("", "metadata: CPU / usual size", 1.0, scaled(Depth::Metadata, Cpu)),
        ("", "metadata: wall / usual size", 1.0, scaled(Depth::Metadata, Wall)),
        ("", "whole pods: memory / usual size", 1.0, scaled(Depth::Whole, Memory)),
        ("", "whole pods: CPU / usual size", 1.0, scaled(Depth::Whole, Cpu)),
        ("", "whole pods: wall / usual size", 1.0, scaled(Depth::Whole, Wall)),
    ];
    rows.into_iter().map(|(work, what, limit, ratio)| Goal { work, what, limit, ratio }).collect()
}
