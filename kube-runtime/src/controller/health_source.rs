//! Where a controller's [`Monitor`](super::Monitor) learns how each input's watches are doing.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Clusters,
    cache::Store,
    health::{HealthTracker, Visibility, WatchHealth},
    informer::ClusterFollower,
    watcher,
};

/// The name of the one cluster that streams stand for.
const STREAM_CLUSTER: &str = "default";

pub(super) trait HealthSource: Send + Sync {
    fn watches(&self) -> Vec<WatchHealth>;

    /// The set that is watched, if it is known.
    fn clusters(&self) -> Option<Clusters> {
        None
    }
}

impl<K: Send + Sync + 'static> HealthSource for ClusterFollower<K> {
    fn watches(&self) -> Vec<WatchHealth> {
        self.health(None)
    }

    fn clusters(&self) -> Option<Clusters> {
        Some(self.clusters.clone())
    }
}

/// The health of a primary stream is that of the reflector behind its store.
pub(super) struct StoreHealth<K> {
    pub(super) kind: String,
    pub(super) store: Store<K>,
}

impl<K: Send + Sync> HealthSource for StoreHealth<K> {
    fn watches(&self) -> Vec<WatchHealth> {
        self.store.caches().iter().map(|cache| cache.health(STREAM_CLUSTER, &self.kind)).collect()
    }
}

/// Of a secondary stream, only the items are known.
pub(super) struct StreamHealth {
    kind: String,
    tracker: Mutex<HealthTracker>,
}

impl StreamHealth {
    pub(super) fn new(kind: &str) -> Self {
        Self { kind: kind.to_owned(), tracker: Mutex::default() }
    }

    pub(super) fn record<T>(&self, item: &watcher::Result<T>) {
        let mut tracker = self.tracker.lock();
        match item {
            Ok(_) => tracker.record_object(Instant::now()),
            Err(error) => tracker.record_error(error, Visibility::Objects, Instant::now()),
        }
    }
}

impl HealthSource for StreamHealth {
    fn watches(&self) -> Vec<WatchHealth> {
        vec![self.tracker.lock().health(STREAM_CLUSTER, &self.kind, Instant::now())]
    }
}
