//! The manager's part in the feature `prometheus`.

use std::sync::Arc;

use kube_runtime::Settings;
use prometheus::Registry;

use super::{Manager, coordination::Coordination};
use crate::PrometheusMetrics;

type Track = Box<dyn FnOnce(&PrometheusMetrics) + Send>;

#[derive(Default)]
pub(super) struct Setup {
    metrics: Option<Arc<PrometheusMetrics>>,
    registry: Registry,
    tracked: Vec<Track>,
}

impl Manager {
    /// Observes and serves with these metrics, for another prefix or other buckets. The manager registers them.
    pub fn metrics(mut self, metrics: Arc<PrometheusMetrics>) -> Self {
        self.metrics.metrics = Some(metrics);
        self
    }

    /// Adds the manager's metrics to a registry that holds the program's own, and serves all of it.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.metrics.registry = registry;
        self
    }

    /// Exports the rejected edits of `settings`, labelled `name`.
    pub fn track_settings<T: Send + Sync + 'static>(mut self, name: &str, settings: &Settings<T>) -> Self {
        let (name, settings) = (name.to_owned(), settings.clone());
        self.metrics.tracked.push(Box::new(move |metrics| metrics.track_settings(&name, &settings)));
        self
    }

    pub(super) fn register_metrics(&mut self) -> prometheus::Result<Registry> {
        let Setup { metrics, registry, tracked } = std::mem::take(&mut self.metrics);
        let metrics = match metrics {
            Some(metrics) => metrics,
            None => Arc::new(PrometheusMetrics::new(&prefix(&self.name))?),
        };
        registry.register(Box::new(PrometheusMetrics::clone(&metrics)))?;
        tracked.into_iter().for_each(|track| track(&metrics));
        match &self.coordination {
            Some(Coordination::Election(election, _)) => metrics.track_leader(election),
            Some(Coordination::Sharding(sharding)) => metrics.track_sharding(sharding),
            None => {}
        }
        #[cfg(feature = "webhook")]
        if let Some(server) = self.webhooks.0.take() {
            self.webhooks.0 = Some(server.with_metrics(&metrics));
        }
        self.observers.push(metrics);
        Ok(registry)
    }
}

/// Turns a name such as `example.com/backup-operator` into the start of a metric's name.
fn prefix(name: &str) -> String {
    let words = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    if words.starts_with(|it: char| it.is_ascii_digit()) { format!("_{words}") } else { words }
}
