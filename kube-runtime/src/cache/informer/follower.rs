//! What all handles of one informer share: its caches, kept in step with its set of clusters.

use std::sync::Arc;

use crate::{
    cache::FleetCache,
    clusters::{Clusters, Listening, SetChange},
    watch::health::WatchHealth,
};

pub(crate) struct ClusterFollower<K> {
    pub(crate) clusters: Clusters,
    pub(super) kind: String,
    pub(super) cache: Arc<FleetCache<K>>,
    _listening: Listening,
}

impl<K: Send + Sync + 'static> ClusterFollower<K> {
    pub(super) fn new(clusters: Clusters, kind: String, cache: FleetCache<K>) -> Self {
        let cache = Arc::new(cache);
        let listening = clusters.listen({
            let cache = Arc::clone(&cache);
            move |change| match change {
                SetChange::Present(status) if status.cluster.had_connection() => cache.admit(&status.cluster),
                // A cluster that has never had a valid connection is not watched.
                SetChange::Present(status) => cache.remove(status.cluster.name()),
                SetChange::Absent(name) => cache.remove(name),
                SetChange::Synced => cache.mark_complete(),
            }
        });
        Self { clusters, kind, cache, _listening: listening }
    }

    /// See [`FleetCache::reopen`].
    pub(crate) fn reopen(&self) {
        self.cache.reopen();
    }

    /// The health of each watch, in one cluster or in all.
    pub(crate) fn health(&self, only: Option<&str>) -> Vec<WatchHealth> {
        self.cache.health(&self.kind, only)
    }
}
