//! The feeds of one informer, kept in step with its set of clusters.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Arc, OnceLock},
};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch};
use tokio_util::task::AbortOnDropHandle;

use super::feed::Feed;
use crate::{Cluster, Clusters, health::WatchHealth, reflector::Store};

/// Finds or makes the feeds that an informer needs in one cluster.
pub(super) type Open<K> = Box<dyn Fn(&Cluster) -> Vec<Arc<Feed<K>>> + Send + Sync>;

/// One stay of a cluster in an informer. A cluster that leaves a filtered set and returns is the same `Cluster`, but
/// gets a new cache and a new number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PartId(u64);

/// An informer's share of one cluster.
pub(super) struct Part<K> {
    pub(super) id: PartId,
    pub(super) cluster: Cluster,
    pub(super) store: Store<K>,
    feeds: Vec<Arc<Feed<K>>>,
    overwrites_at_join: u64,
    /// It took the place of another connection to the same cluster.
    is_successor: bool,
}

impl<K> Part<K> {
    /// Whether a state that could be read of this cluster may since have been replaced or deleted.
    pub(super) fn has_lost_states(&self) -> bool {
        self.is_successor || overwrites(&self.feeds) != self.overwrites_at_join
    }
}

fn overwrites<K>(feeds: &[Arc<Feed<K>>]) -> u64 {
    feeds.iter().map(|feed| feed.shard.overwrites()).sum()
}

pub(super) struct Parts<K> {
    pub(super) by_name: BTreeMap<String, Part<K>>,
    /// Whether the providers have said which clusters exist.
    pub(super) complete: bool,
    /// Where the watches run, once started. A reader on any thread may be the first to find a new cluster.
    runtime: Option<Handle>,
    last_id: u64,
}

pub(super) struct Cache<K> {
    pub(super) clusters: Clusters,
    pub(super) kind: String,
    pub(super) parts: Mutex<Parts<K>>,
    /// All clusters' objects together.
    pub(super) union: Store<K>,
    /// Ticks when `parts` changes.
    pub(super) revision: watch::Sender<()>,
    open: Open<K>,
    follower: OnceLock<AbortOnDropHandle<()>>,
}

impl<K: Send + Sync + 'static> Cache<K> {
    /// Needs no tokio runtime, and makes no request until it is started.
    pub(super) fn new(clusters: Clusters, kind: String, open: Open<K>) -> Arc<Self> {
        let cache = Self {
            clusters,
            kind,
            parts: Mutex::new(Parts { by_name: BTreeMap::new(), complete: false, runtime: None, last_id: 0 }),
            union: Store::of(Vec::new()),
            revision: watch::Sender::new(()),
            open,
            follower: OnceLock::new(),
        };
        cache.union.set_shards(Vec::new(), false);
        cache.refresh();
        Arc::new(cache)
    }

    pub(super) fn start(self: &Arc<Self>) {
        let runtime = self.parts.lock().runtime.get_or_insert_with(Handle::current).clone();
        self.follower.get_or_init(|| {
            let (cache, changed) = (Arc::downgrade(self), self.clusters.changed());
            AbortOnDropHandle::new(runtime.spawn(async move {
                let mut changed = pin!(changed);
                while changed.next().await.is_some() {
                    let Some(cache) = cache.upgrade() else { return };
                    cache.refresh();
                }
            }))
        });
        self.refresh();
    }
}

impl<K> Cache<K> {
    /// Brings the parts in line with the set of clusters as it is now.
    pub(super) fn refresh(&self) {
        let mut parts = self.parts.lock();
        let members = self.clusters.members();
        let mut former = std::mem::take(&mut parts.by_name);
        let mut changed = std::mem::replace(&mut parts.complete, members.synced) != members.synced;
        let mut leaving = Vec::new();
        for cluster in members.clusters {
            let part = match former.remove(cluster.name()) {
                Some(part) if part.cluster.id() == cluster.id() => {
                    changed |= part.cluster.labels() != cluster.labels();
                    Part { cluster, ..part }
                }
                replaced => {
                    changed = true;
                    let is_successor = replaced.is_some();
                    leaving.extend(replaced);
                    let feeds = (self.open)(&cluster);
                    let store = Store::of(Vec::new());
                    // No feed means that the cluster left just now, which must not read as an empty cluster.
                    let opened = !feeds.is_empty() || cluster.connection().is_some();
                    store.set_shards(feeds.iter().map(|feed| Arc::clone(&feed.shard)).collect(), opened);
                    parts.last_id += 1;
                    let overwrites_at_join = overwrites(&feeds);
                    Part {
                        id: PartId(parts.last_id),
                        cluster,
                        store,
                        feeds,
                        overwrites_at_join,
                        is_successor,
                    }
                }
            };
            if let Some(runtime) = &parts.runtime {
                part.feeds.iter().for_each(|feed| feed.start(runtime));
            }
            parts.by_name.insert(part.cluster.name().to_owned(), part);
        }
        leaving.extend(former.into_values());
        if changed || !leaving.is_empty() {
            let mut shards: Vec<_> = parts.by_name.values().flat_map(|part| part.store.shards()).collect();
            // Clusters on one connection share their cluster-scoped objects.
            let mut distinct = hashbrown::HashSet::new();
            shards.retain(|shard| distinct.insert(Arc::as_ptr(shard).addr()));
            self.union.set_shards(shards, parts.complete);
            self.revision.send_replace(());
        }
        leaving.iter().flat_map(|part| &part.feeds).for_each(|feed| feed.discard_at_end());
    }

    pub(super) fn health(&self) -> Vec<WatchHealth> {
        let parts = self.parts.lock();
        let feeds =
            parts.by_name.values().flat_map(|part| part.feeds.iter().map(|feed| (&part.cluster, feed)));
        feeds
            .map(|(cluster, feed)| WatchHealth {
                in_fleet: !cluster.is_fixed(),
                ..feed.health(cluster.name(), &self.kind)
            })
            .collect()
    }
}
