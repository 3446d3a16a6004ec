//! The clusters of a controller's own objects, and which of them a trigger means.

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use hashbrown::HashMap;
use k8s_openapi::NamespaceResourceScope;
use kube_client::Resource;

use crate::{
    cache::{CacheId, Store},
    clusters::{Cluster, ConnectionId},
    controller::queue::Key,
    object::{ObjectKey, ObjectRef},
};

pub(crate) struct PrimaryCluster<K> {
    pub(crate) cluster: Cluster,
    pub(crate) store: Store<K>,
    /// Whether it has passed the start gate.
    pub(crate) started: bool,
}

impl<K> PrimaryCluster<K> {
    /// The keys of those of its objects that pass `filter`. `id` is its own.
    pub(crate) fn keys(&self, id: CacheId, filter: impl Fn(ObjectKey<'_>) -> bool) -> Vec<Key<CacheId>>
    where
        K: Resource + 'static,
    {
        let all = self.store.stored(|_| true);
        all.iter().filter(|stored| filter(stored.key())).map(|stored| Key::new(id, stored.key())).collect()
    }
}

pub(crate) struct PrimaryClusters<K> {
    by_id: BTreeMap<CacheId, PrimaryCluster<K>>,
    by_name: HashMap<String, CacheId>,
    by_connection: HashMap<ConnectionId, BTreeSet<CacheId>>,
    started: usize,
    /// The objects of all clusters, as they were last counted.
    object_count: Arc<AtomicUsize>,
    changes_since_count: usize,
}

impl<K> Default for PrimaryClusters<K> {
    fn default() -> Self {
        Self {
            by_id: BTreeMap::new(),
            by_name: HashMap::new(),
            by_connection: HashMap::new(),
            started: 0,
            object_count: Arc::default(),
            changes_since_count: 0,
        }
    }
}

impl<K> PrimaryClusters<K> {
    pub(crate) fn get(&self, id: CacheId) -> Option<&PrimaryCluster<K>> {
        self.by_id.get(&id)
    }

    pub(crate) fn id_of(&self, name: &str) -> Option<CacheId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (CacheId, &PrimaryCluster<K>)> {
        self.by_id.iter().map(|(id, primary)| (*id, primary))
    }

    pub(crate) fn insert(&mut self, id: CacheId, cluster: Cluster, store: Store<K>) {
        self.by_name.insert(cluster.name().to_owned(), id);
        if let Some(connection) = cluster.connection_id() {
            self.by_connection.entry(connection).or_default().insert(id);
        }
        self.by_id.insert(id, PrimaryCluster { cluster, store, started: false });
    }

    pub(crate) fn relabel(&mut self, id: CacheId, cluster: Cluster) {
        if let Some(primary) = self.by_id.get_mut(&id) {
            primary.cluster = cluster;
        }
    }

    pub(crate) fn remove(&mut self, id: CacheId) -> Option<Cluster> {
        let PrimaryCluster { cluster, started, .. } = self.by_id.remove(&id)?;
        self.started -= usize::from(started);
        self.by_name.remove(cluster.name());
        if let Some(connection) = cluster.connection_id()
            && let Some(ids) = self.by_connection.get_mut(&connection)
        {
            ids.remove(&id);
            if ids.is_empty() {
                self.by_connection.remove(&connection);
            }
        }
        Some(cluster)
    }

    pub(crate) fn mark_started(&mut self, id: CacheId) {
        if let Some(primary) = self.by_id.get_mut(&id).filter(|primary| !primary.started) {
            primary.started = true;
            self.started += 1;
        }
    }

    pub(crate) fn any_started(&self) -> bool {
        self.started > 0
    }

    /// A live estimate of the number of objects.
    pub(crate) fn object_count(&self) -> Arc<AtomicUsize> {
        Arc::clone(&self.object_count)
    }

    pub(crate) fn count_objects(&mut self) -> usize {
        let count = self.by_id.values().map(|primary| primary.store.len()).sum();
        self.object_count.store(count, Ordering::Relaxed);
        self.changes_since_count = 0;
        count
    }

    /// Counting visits every cluster, so it is done only often enough to keep the cost per change constant.
    pub(crate) fn note_change(&mut self) {
        self.changes_since_count += 1;
        if self.changes_since_count > self.by_id.len() + self.object_count.load(Ordering::Relaxed) / 8 {
            self.count_objects();
        }
    }
}

impl<K: Resource + 'static> PrimaryClusters<K> {
    /// Whether the object exists, be it undecodable.
    pub(crate) fn holds(&self, key: &Key<CacheId>) -> bool {
        self.get(key.cluster).is_some_and(|primary| primary.store.current(key.names(), &mut 0).is_some())
    }

    /// [`holds`](Self::holds), for the cluster of a name.
    pub(crate) fn holds_in(&self, cluster: &str, names: ObjectKey<'_>) -> bool {
        self.by_name.get(cluster).is_some_and(|id| self.holds(&Key::new(*id, names)))
    }

    /// The keys that a trigger for `target` means, when a change in the cluster `origin` caused it.
    pub(crate) fn resolve(&self, target: &ObjectRef<K>, origin: Option<&Cluster>) -> Vec<Key<CacheId>> {
        // The one cluster of an `Api` or a stream answers to any name.
        if let Some((id, _)) = self.iter().next().filter(|(_, only)| only.cluster.is_standalone()) {
            return vec![self.key_in(id, target)];
        }
        let origin_name = origin.map(Cluster::name);
        let name = target.extra.cluster.as_deref().or(origin_name);
        if let Some(id) = name.and_then(|name| self.by_name.get(name)) {
            return vec![self.key_in(*id, target)];
        }
        if name != origin_name {
            // The trigger names a cluster that is not here. All its objects run anyway when it joins.
            return Vec::new();
        }

        // The origin has no name among these clusters, so it stands for those on its connection. With no origin of its
        // own, a trigger means every cluster that holds such an object.
        let candidates: Vec<CacheId> = match origin.filter(|origin| !origin.is_standalone()) {
            Some(origin) => {
                let on_connection =
                    origin.connection_id().and_then(|connection| self.by_connection.get(&connection));
                on_connection.into_iter().flatten().copied().collect()
            }
            None => self.by_id.keys().copied().collect(),
        };
        candidates.into_iter().map(|id| self.key_in(id, target)).filter(|key| self.holds(key)).collect()
    }

    /// A namespaced child gives its namespace to a cluster-scoped owner too, which must still have one key only.
    fn key_in(&self, cluster: CacheId, target: &ObjectRef<K>) -> Key<CacheId> {
        if !is_namespaced::<K>() {
            let without_namespace = Key::new(cluster, (None, &target.name));
            if self.holds(&without_namespace) {
                return without_namespace;
            }
        }
        Key::new(cluster, (target.namespace.as_deref(), &target.name))
    }
}

/// It is false for a kind whose scope is known only at run time.
pub(crate) fn is_namespaced<K: Resource + 'static>() -> bool {
    TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>()
}
