//! A view of a running controller, for probes and metrics.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use hashbrown::HashSet;
use parking_lot::Mutex;
use slab::Slab;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    health_source::HealthSource,
    query::{DebugQuery, PENDING_QUERIES, PendingQuery, QueueState},
};
use crate::{
    clusters::{Cluster, Clusters, NotSynced},
    watch::health::WatchHealth,
};

/// A snapshot of a controller's queue.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Live changes that wait for a slot.
    pub live: usize,
    /// Start-up and resync work that waits for a slot.
    pub background: usize,
    /// Runs under way.
    pub running: usize,
    /// The sum of their ages.
    pub unfinished_work: Duration,
    /// The age of the oldest.
    pub longest_running: Duration,
    /// Objects whose passes are [paused](crate::controller::PAUSED).
    pub paused: usize,
    /// Runs asked for so far. Triggers that were merged count once.
    pub added: u64,
    /// Retries that were planned after failures, so far.
    pub retries: u64,
    /// Runs that wait until the caches show their object's earlier writes.
    pub awaiting_writes: usize,
    /// Runs that have had to wait for that, so far.
    pub write_waits: u64,
    /// Lists that such waits have asked for, so far: a watch was late, or could not tell.
    pub write_wait_lists: u64,
    /// Caches that the controller went on without so far. Until such a cache has a new list, creates of its kind fail.
    pub write_waits_given_up: u64,
}

/// Why a controller is not ready.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotReady {
    /// A provider has not said which clusters exist.
    #[error(transparent)]
    Inventory(NotSynced),
    /// A watch has not synced, or has been failing for a while.
    #[error("{0}")]
    Watch(Box<WatchHealth>),
    /// The controller has ended, or was dropped.
    #[error("the controller has stopped")]
    Stopped,
}

/// Whether a controller could reconcile, if its replica led.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[doc(hidden)]
pub enum Ability {
    /// Its watches fail in a way that keeps it from all work.
    Unable,
    /// Its caches are still syncing.
    Starting,
    /// It can reconcile in some cluster, or has no cluster.
    Able,
}

/// What the engine publishes for monitors.
#[derive(Default)]
pub(crate) struct ControllerStatus {
    /// That of the primary input is first.
    pub(crate) sources: Vec<Weak<dyn HealthSource>>,
    pub(crate) queue: QueueStatus,
    /// When each run under way began.
    pub(crate) run_starts: Slab<Instant>,
    pub(crate) any_cluster_started: bool,
    pub(crate) stopped: bool,
    queries: Option<mpsc::Sender<PendingQuery>>,
}

/// The controller's own handle. Monitors see it dropped.
pub(crate) struct StatusWriter(Arc<Mutex<ControllerStatus>>);

impl StatusWriter {
    /// Also gives the queries of its monitors.
    pub(crate) fn new() -> (Self, mpsc::Receiver<PendingQuery>) {
        let (sender, queries) = mpsc::channel(PENDING_QUERIES);
        let status = ControllerStatus { queries: Some(sender), ..ControllerStatus::default() };
        (Self(Arc::new(Mutex::new(status))), queries)
    }

    pub(crate) fn lock(&self) -> parking_lot::MutexGuard<'_, ControllerStatus> {
        self.0.lock()
    }

    /// The present clusters of all inputs that are not streams.
    pub(crate) fn input_clusters(&self) -> Vec<Cluster> {
        self.monitor().clusters().iter().flat_map(Clusters::iter).collect()
    }

    pub(crate) fn monitor(&self) -> Monitor {
        Monitor(Arc::clone(&self.0))
    }
}

impl Drop for StatusWriter {
    fn drop(&mut self) {
        *self.lock() = ControllerStatus { stopped: true, ..ControllerStatus::default() };
    }
}

/// A cloneable view of a controller's watches and queue. It keeps neither alive.
///
/// ```
/// use kube_runtime::controller::Monitor;
///
/// fn readyz(monitor: &Monitor) -> (u16, String) {
///     match monitor.check_ready() {
///         Ok(()) => (200, format!("{} reconciles under way", monitor.queue().running)),
///         Err(cause) => (503, cause.to_string()),
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Monitor(Arc<Mutex<ControllerStatus>>);

impl Monitor {
    fn sources(&self) -> Vec<Arc<dyn HealthSource>> {
        self.0.lock().sources.iter().filter_map(Weak::upgrade).collect()
    }

    /// Adds the source of an input that the controller gets while it runs, and drops those of such inputs that have ended.
    pub(crate) fn add_source(&self, source: Weak<dyn HealthSource>) {
        let sources = &mut self.0.lock().sources;
        sources.retain(|source| source.strong_count() > 0);
        sources.push(source);
    }

    /// Asks the controller what objects wait for. `None` if it has stopped.
    ///
    /// The controller answers between two rounds of its work, so this waits for as long as its stream is not polled.
    #[doc(hidden)]
    pub async fn query(&self, query: DebugQuery) -> Option<Vec<QueueState>> {
        let queries = self.0.lock().queries.clone()?;
        let (answer, answered) = oneshot::channel();
        queries.send((query, answer)).await.ok()?;
        answered.await.ok()
    }

    /// The state of each watch. One that several inputs share in a cluster comes once.
    pub fn watches(&self) -> Vec<WatchHealth> {
        let (sources, mut seen) = (self.sources(), HashSet::new());
        let all = sources.iter().flat_map(|source| source.watches());
        all.filter(|watch| seen.insert((watch.id, watch.cluster.clone(), watch.in_fleet))).collect()
    }

    /// The set of clusters of each input that is not a stream.
    pub fn clusters(&self) -> Vec<Clusters> {
        self.sources().iter().filter_map(|source| source.clusters()).collect()
    }

    /// Whether the controller knows its clusters, and its watches [are ready](WatchHealth::is_ready). Watches
    /// [in a fleet](WatchHealth::in_fleet) do not count, since each holds up only its own cluster. Nor do
    /// [optional](WatchHealth::optional) ones.
    pub fn check_ready(&self) -> Result<(), NotReady> {
        if self.0.lock().stopped {
            return Err(NotReady::Stopped);
        }
        for clusters in self.clusters() {
            clusters.status().check_synced().map_err(NotReady::Inventory)?;
        }
        // A watch with an error says more than one that is merely slow.
        let counted = self.watches().into_iter().filter(|watch| !watch.in_fleet && !watch.optional);
        let unready = counted.filter(|watch| !watch.is_ready());
        unready
            .min_by_key(|watch| watch.error.is_none())
            .map_or(Ok(()), |watch| Err(NotReady::Watch(Box::new(watch))))
    }

    /// Whether the controller could reconcile, if its replica led.
    #[doc(hidden)]
    pub fn ability(&self) -> Ability {
        let sources = self.sources();
        let Some(primary) = sources.first() else { return Ability::Unable };
        let primary_watches = primary.watches();
        let inventory = primary.clusters().map(|clusters| clusters.status().check_synced());
        // A few clusters that are down say nothing about a replica whose whole share they are.
        if primary_watches.is_empty() || primary.clusters().is_some_and(|clusters| clusters.is_share()) {
            return match inventory {
                Some(Err(NotSynced { cause: Some(_), .. })) => Ability::Unable,
                Some(Err(_)) => Ability::Starting,
                _ => Ability::Able,
            };
        }
        if primary_watches.iter().all(|watch| watch.cannot_list) {
            return Ability::Unable;
        }
        if self.0.lock().any_cluster_started {
            return Ability::Able;
        }
        let is_stuck =
            self.watches().iter().any(|watch| !watch.optional && !watch.synced && watch.error.is_some());
        if is_stuck { Ability::Unable } else { Ability::Starting }
    }

    /// The state of the queue.
    pub fn queue(&self) -> QueueStatus {
        let (status, now) = (self.0.lock(), Instant::now());
        let ages = || status.run_starts.iter().map(|(_, started)| now - *started);
        QueueStatus {
            running: status.run_starts.len(),
            unfinished_work: ages().sum(),
            longest_running: ages().max().unwrap_or_default(),
            ..status.queue
        }
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").field("queue", &self.queue()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use futures::stream::pending;
    use k8s_openapi::api::core::v1::{ConfigMap, Secret};

    use crate::{Controller, reflector, watcher};

    #[test]
    fn streams_of_one_kind_are_separate_watches() {
        let (maps, _writer) = reflector::store::<ConfigMap>();
        let secrets = pending::<watcher::Result<Secret>>;
        let controller =
            Controller::for_stream(pending(), maps).owns_stream(secrets()).owns_stream(secrets());
        let kinds: Vec<_> = controller.monitor().watches().into_iter().map(|watch| watch.kind).collect();
        assert_eq!(kinds, ["ConfigMap", "Secret", "Secret"]);
    }
}
