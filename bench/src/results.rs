//! What is measured, and the samples of it.

use std::collections::BTreeMap;

use kube_bench::{
    job::{Depth, PassWork, Side, StoreUse},
    operation::{Operation, Size},
};

use crate::admissions::Route;

/// What is measured on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Fill(Depth),
    Large(Depth),
    LargeController,
    Controller(StoreUse),
    /// One operation, as the mean of many.
    Timed(Operation, Size),
    Updates,
    WholeUpdates,
    Reconciles,
    Clusters,
    Joins(usize),
    Latency,
    /// A reset of a watch that has had an event, or has had none.
    Reset {
        has_had_event: bool,
    },
    /// From the start of the database operator until all Databases have converged.
    Convergence,
    /// One more pass over each of them.
    Rest,
    /// A plan for those Databases, as they are or with another image.
    Plan {
        has_changes: bool,
    },
    /// From the start of the bundle operator until all Bundles are ready.
    Installation,
    /// One more pass over each of those.
    BundlesAtRest,
    /// One round of passes at rest.
    Passes(PassWork),
    Admissions(Route),
    ShardedObjects,
    ShardedClusters,
    Build,
    /// Of the plain operator, after an edit.
    Rebuild,
}

/// In bytes and seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Memory,
    Code,
    MemoryAfterUpdates,
    MemoryAfterRelist,
    Cpu,
    /// At ten times the size.
    CpuOfLarger,
    Wall,
    ServerCpu,
    Wire,
    Read,
    Connections,
    Delay,
    LongestDelay,
    Size,
    ReadRequests,
    WriteRequests,
    /// In requests or reconciles a second.
    Rate,
}

#[derive(Default)]
pub struct Results {
    pub pods: usize,
    pub large_pods: usize,
    pub updates: usize,
    pub runs: usize,
    pub has_go: bool,
    pub server_version: String,
    pub samples: BTreeMap<(Work, Side, Figure), Vec<f64>>,
}

impl Results {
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
