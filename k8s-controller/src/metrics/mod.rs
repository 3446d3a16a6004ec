//! Prometheus metrics. Passes, steps and queue times are counted as they end; all else is read at scrape time.

mod snapshot;
#[cfg(feature = "webhook")]
mod webhooks;

use std::{fmt, sync::Arc, time::Duration};

use kube_runtime::{
    Clusters, LeaderElection, Settings, Sharding,
    controller::{Monitor, NotReady},
};
use parking_lot::Mutex;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use self::snapshot::Tracked;
#[cfg(feature = "webhook")]
pub(crate) use self::webhooks::WebhookSeries;
use crate::{ReconcileObserver, ReconcileRecord, StepRecord};

const BUCKETS: [f64; 11] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const QUEUE_BUCKETS: [f64; 10] = [0.0001, 0.001, 0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0];

/// An observer that exports its controllers' passes, steps, queues, watches, clusters and requests.
///
/// Clones share their series. No label holds the name of a reconciled object, and a cluster's series leave with it.
///
/// ```
/// use std::sync::Arc;
///
/// use k8s_controller::{PrometheusMetrics, ReconcileObserver};
///
/// let metrics = PrometheusMetrics::new("backups")?;
/// let registry = prometheus::Registry::new();
/// registry.register(Box::new(metrics.clone()))?;
/// // For `Controller::with_observer`:
/// let observer: Arc<dyn ReconcileObserver> = Arc::new(metrics);
/// # Ok::<(), prometheus::Error>(())
/// ```
///
#[doc = include_str!("series.md")]
#[derive(Clone)]
pub struct PrometheusMetrics {
    prefix: String,
    passes: IntCounterVec,
    pass_seconds: HistogramVec,
    steps: IntCounterVec,
    step_seconds: HistogramVec,
    queue_seconds: HistogramVec,
    work_seconds: HistogramVec,
    #[cfg(feature = "webhook")]
    pub(crate) webhooks: Arc<WebhookSeries>,
    tracked: Arc<Mutex<Tracked>>,
}

impl PrometheusMetrics {
    /// Metrics whose names start with `prefix_`, with buckets from 10 ms to 30 s.
    ///
    /// # Errors
    ///
    /// If the prefix cannot be part of a metric's name.
    pub fn new(prefix: &str) -> Result<Self, prometheus::Error> {
        Self::with_buckets(prefix, BUCKETS.to_vec())
    }

    /// [`new`](Self::new) with other buckets, in seconds, for the durations of passes and steps.
    ///
    /// # Errors
    ///
    /// Also if the buckets do not increase.
    pub fn with_buckets(prefix: &str, buckets: Vec<f64>) -> Result<Self, prometheus::Error> {
        // A vector checks its buckets only when a series is first used, and then by a panic.
        Histogram::with_opts(HistogramOpts::new("check", "check").buckets(buckets.clone()))?;
        let counter = |name, help, by| {
            IntCounterVec::new(Opts::new(name, help).namespace(prefix), &["controller", by, "outcome"])
        };
        let histogram = |name, help, by| {
            let options = HistogramOpts::new(name, help).namespace(prefix).buckets(buckets.clone());
            HistogramVec::new(options, &["controller", by])
        };
        let queue = |name, help| {
            let options = HistogramOpts::new(name, help).buckets(QUEUE_BUCKETS.to_vec());
            HistogramVec::new(options, &["controller", "name"])
        };
        Ok(Self {
            prefix: prefix.to_owned(),
            passes: counter("reconciliations_total", "Passes that have ended.", "phase")?,
            pass_seconds: histogram("reconciliation_duration_seconds", "How long passes took.", "phase")?,
            steps: counter("reconciliation_steps_total", "Steps that have ended.", "step")?,
            step_seconds: histogram("reconciliation_step_duration_seconds", "How long steps took.", "step")?,
            queue_seconds: queue("workqueue_queue_duration_seconds", "How long objects waited for a run.")?,
            work_seconds: queue("workqueue_work_duration_seconds", "How long runs took.")?,
            #[cfg(feature = "webhook")]
            webhooks: Arc::new(WebhookSeries::new(prefix)?),
            tracked: Arc::default(),
        })
    }

    /// Exports whether this replica leads.
    pub fn track_leader(&self, election: &LeaderElection) {
        self.tracked.lock().leaders.push(election.status());
    }

    /// Exports this replica's share of the buckets, and whether it leads.
    pub fn track_sharding(&self, sharding: &Sharding) {
        self.tracked.lock().shardings.push(sharding.clone());
    }

    /// Exports the rejected edits of `settings`, labelled `name`. This keeps their watch running.
    pub fn track_settings<T: Send + Sync + 'static>(&self, name: &str, settings: &Settings<T>) {
        let settings = settings.clone();
        self.tracked.lock().settings.insert(name.to_owned(), Arc::new(move || settings.status()));
    }

    /// Exports the health and requests of clusters that no observed controller watches, or that it watches through a
    /// stream. This keeps their providers running.
    pub fn track_clusters(&self, clusters: &Clusters) {
        self.tracked.lock().clusters.push(clusters.clone());
    }

    fn own(&self) -> impl Iterator<Item = &dyn Collector> {
        let own: [&dyn Collector; 4] = [&self.passes, &self.pass_seconds, &self.steps, &self.step_seconds];
        let own = own.into_iter();
        #[cfg(feature = "webhook")]
        let own = own.chain(self.webhooks.collectors());
        own
    }
}

impl ReconcileObserver for PrometheusMetrics {
    fn reconciled(&self, pass: &ReconcileRecord<'_>) {
        let labels = [pass.controller, pass.phase.as_str(), pass.outcome.as_str()];
        self.passes.with_label_values(&labels).inc();
        self.pass_seconds.with_label_values(&labels[..2]).observe(pass.duration.as_secs_f64());
    }

    fn step_finished(&self, step: &StepRecord<'_>) {
        let labels = [step.controller, step.step, step.outcome.as_str()];
        self.steps.with_label_values(&labels).inc();
        self.step_seconds.with_label_values(&labels[..2]).observe(step.duration.as_secs_f64());
    }

    fn controller_started(&self, controller: &str, monitor: &Monitor) {
        let controllers = &mut self.tracked.lock().controllers;
        // A program that builds its controller anew for each term as leader must not pile them up.
        controllers.retain(|(_, monitor)| !matches!(monitor.check_ready(), Err(NotReady::Stopped)));
        controllers.push((controller.to_owned(), monitor.clone()));
        // A standby has these series too.
        self.queue_seconds.with_label_values(&[controller; 2]);
        self.work_seconds.with_label_values(&[controller; 2]);
    }

    fn run_started(&self, controller: &str, waited: Duration) {
        self.queue_seconds.with_label_values(&[controller; 2]).observe(waited.as_secs_f64());
    }

    fn run_finished(&self, controller: &str, took: Duration) {
        self.work_seconds.with_label_values(&[controller; 2]).observe(took.as_secs_f64());
    }
}

impl Collector for PrometheusMetrics {
    /// Leaves out the names without a prefix, so that one registry can hold several prefixes.
    fn desc(&self) -> Vec<&Desc> {
        self.own().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let counted = self.own().chain([&self.queue_seconds as _, &self.work_seconds as _]);
        let tracked = self.tracked.lock().clone();
        let families = counted.flat_map(Collector::collect).chain(tracked.read(&self.prefix));
        families.filter(|family| !family.get_metric().is_empty()).collect()
    }
}

impl fmt::Debug for PrometheusMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrometheusMetrics").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
