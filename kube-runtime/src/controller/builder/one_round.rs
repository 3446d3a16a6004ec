//! Drives a controller only until each object has had its turn. Plans and `run_once` are built on it.

use std::{fmt::Debug, ops::ControlFlow, sync::Arc, time::Duration};

use futures::StreamExt;
use kube_client::Resource;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, interval},
};

use super::{Controller, run::StartRun};
use crate::{
    clusters::Cluster,
    controller::{Error, RunnerError},
    observe::{Monitor, ReconcileObserver},
    reconcile::Reconciler,
};

/// How often the watches' health is looked at, of which nothing tells the engine.
const TICK: Duration = Duration::from_millis(20);
/// How long a watch may fail before the round does.
const PATIENCE: Duration = Duration::from_secs(10);

/// Why not every object of a controller had its turn.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RoundError {
    /// A watch, or a provider of clusters, kept failing.
    #[error("{0}")]
    Unreadable(String),
    /// The controller was shut down, or its inputs ended.
    #[error("the controller stopped before each object had its turn")]
    Stopped,
}

/// A live controller does not wait for other clusters, and runs an object again when they answer. A round has only one pass, so
/// that waits for this.
#[derive(Clone)]
pub(super) struct AllHeardFrom(watch::Receiver<Option<Arc<[Cluster]>>>);

impl AllHeardFrom {
    /// Gives the clusters of all inputs.
    pub(super) async fn wait(mut self) -> Result<Arc<[Cluster]>, watch::error::RecvError> {
        Ok(self.0.wait_for(Option::is_some).await?.clone().unwrap_or_default())
    }
}

impl<K: Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static>
    Controller<K>
{
    /// `observer` takes the place of the program's. `wrap` must keep an object from running twice. `look` is called with each
    /// error of the runner and many times a second, and may end the round early.
    pub(super) async fn one_round<R: Reconciler<K>>(
        mut self,
        reconciler: R,
        observer: Arc<dyn ReconcileObserver>,
        wrap: impl FnOnce(StartRun<K>, AllHeardFrom) -> StartRun<K>,
        look: &mut (dyn FnMut(Option<RunnerError>) -> ControlFlow<()> + Send),
    ) -> Result<(), RoundError> {
        self.observers = vec![observer];
        self.standby.clear();
        self.buckets = None;
        self.config.debounce = Duration::ZERO;
        let monitor = self.monitor();
        let (go, clusters) = watch::channel(None);
        let mut engine = self.engine_for(reconciler, |run| wrap(run, AllHeardFrom(clusters)));

        let mut ticks = interval(TICK);
        let mut last_healthy = Instant::now();
        loop {
            let error = tokio::select! {
                report = engine.next() => match report.ok_or(RoundError::Stopped)? {
                    Err(Error::RunnerError(error)) => Some(error),
                    _ => continue,
                },
                _ = ticks.tick() => None,
            };
            let has_begun = go.borrow().is_some();
            if look(error).is_break() || has_begun && engine.is_at_rest() {
                return Ok(());
            }
            if !has_begun && has_heard_from_all(&monitor) {
                go.send_replace(Some(engine.clusters().into()));
            }
            match obstacle(&monitor, has_begun) {
                None => last_healthy = Instant::now(),
                Some(cause) if last_healthy.elapsed() > PATIENCE => {
                    return Err(RoundError::Unreadable(cause));
                }
                Some(_) => {}
            }
        }
    }
}

fn has_heard_from_all(monitor: &Monitor) -> bool {
    monitor.check_ready().is_ok()
        && monitor.watches().iter().all(|watch| watch.synced || watch.error.is_some())
}

/// The fault that holds the round up, if it is not busy.
fn obstacle(monitor: &Monitor, has_begun: bool) -> Option<String> {
    if has_begun && monitor.queue().running > 0 {
        return None;
    }
    let mut inventories = monitor.clusters().into_iter().filter_map(|it| it.status().check_synced().err());
    let mut watches = monitor.watches().into_iter().filter(|watch| has_begun || !watch.in_fleet);
    let failing_inventory = inventories.find(|fault| fault.cause.is_some()).map(|fault| fault.to_string());
    failing_inventory.or_else(|| Some(watches.find(|watch| watch.error.is_some())?.to_string()))
}
