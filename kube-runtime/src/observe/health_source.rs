//! Where a controller's [`Monitor`](super::Monitor) learns how each input's watches are doing.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cache::{Store, informer::ClusterFollower},
    clusters::Clusters,
    watch::{
        health::{HealthTracker, Visibility, WatchHealth},
        watcher,
    },
};

/// The name of the one cluster that streams stand for.
const STREAM_CLUSTER: &str = "default";

pub(crate) trait HealthSource: Send + Sync {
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
pub(crate) struct StoreHealth<K> {
    pub(crate) kind: String,
    pub(crate) store: Store<K>,
}

impl<K: Send + Sync> HealthSource for StoreHealth<K> {
    fn watches(&self) -> Vec<WatchHealth> {
        self.store.caches().iter().map(|cache| cache.health(STREAM_CLUSTER, &self.kind)).collect()
    }
}

/// Of a secondary stream, only the items are known.
pub(crate) struct StreamHealth {
    kind: String,
    tracker: Mutex<HealthTracker>,
}

impl StreamHealth {
    pub(crate) fn new(kind: &str) -> Self {
        Self { kind: kind.to_owned(), tracker: Mutex::default() }
    }

    pub(crate) fn record<T>(&self, item: &watcher::Result<T>) {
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
