//! The caches of one informer, cluster by cluster.
//!
//! The life of a cluster's cache:
//!
//! 1. The cluster joins. Its watches are opened or joined, and every subscriber follows them from that moment.
//! 2. Its store becomes ready when each watch has finished a list, and stays so through any fault.
//! 3. It leaves, or its connection rotates, which is a leave and a join in one step. Its watches end unless another
//!    informer shares them, and their objects are then freed, whoever still holds a reader.
//!
//! The set of clusters pushes each of these once, and the fleet cache passes it on to its subscribers before it returns.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use hashbrown::HashMap;
use kube_client::{Api, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::{
    CacheId, CacheWriter, Index, Interest, Packer, ScopedCache, Store, Subscription, WatchCache, WatchScope,
    registry::Registration, subscription::Inbox,
};
use crate::{
    clusters::Cluster,
    watch::{
        health::WatchHealth,
        list_watch::{Config, Error},
        presence::Presence,
        shared::WatchHandle,
    },
};

/// How an informer wants its objects kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Form {
    Decoded,
    /// With no decoded copies, in a watch that is shared only with others who say so.
    Packed,
    /// Packed with [copies](super::copies), until someone joins the watch who wants all decoded. A second watch would take
    /// more memory, and would let a controller be triggered by a change that the other's store does not show yet.
    #[default]
    Adaptive,
}

/// What the informers that share a watch read of it.
struct WatchView<K> {
    cache: Arc<WatchCache<K>>,
    scope: Arc<WatchScope>,
    _registration: Option<Registration>,
    /// Set once a cluster that used the watch has left.
    discard_at_end: AtomicBool,
}

impl<K> Drop for WatchView<K> {
    fn drop(&mut self) {
        if *self.discard_at_end.get_mut() {
            self.cache.discard();
        }
    }
}

/// An informer's share in one watch and its cache.
pub(crate) struct CachedWatch<K>(WatchHandle<WatchView<K>>);

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> CachedWatch<K> {
    /// Joins the watch for this request, or prepares a new one.
    pub(crate) fn join(api: Api<K>, config: &Config, form: Form, presence: Presence) -> Self {
        let scope = Arc::new(WatchScope::new(api.resource_url(), api.namespace(), config));
        let server = api.client().server_id();
        let decoder = api.kept_decoder();
        let handle = WatchHandle::join(api, config, form == Form::Packed, presence, |control| {
            let packer = (form != Form::Decoded).then(|| Packer::new(decoder));
            let mut writer = CacheWriter::new(packer, form == Form::Adaptive);
            let cache = Arc::clone(writer.cache());
            cache.set_list_control(Arc::clone(control));
            let scoped = ScopedCache { cache: cache.clone(), scope: Arc::clone(&scope) };
            let view = WatchView {
                cache,
                scope: Arc::clone(&scope),
                _registration: Registration::new(server, scoped),
                discard_at_end: AtomicBool::new(false),
            };
            // This is the one place where an informer's errors are logged, however many controllers share the watch.
            let log = move |error: &Error| tracing::warn!(url = scope.url, %error, "watch error");
            let sink = move |step| writer.apply_step(step, &log);
            (view, sink)
        });
        if form == Form::Decoded {
            handle.cache.keep_decoded();
        }
        Self(handle)
    }

    pub(crate) fn add_index(&self, index: &Index<K>) {
        self.0.cache.build_index(&index.source());
    }
}

impl<K> CachedWatch<K> {
    fn health(&self, cluster: &Cluster, kind: &str) -> WatchHealth {
        let view = &*self.0;
        let mut health = WatchHealth {
            in_fleet: !cluster.is_fixed(),
            namespace: view.scope.namespace.clone(),
            selector: view.scope.selectors(),
            ..view.cache.health(cluster.name(), kind)
        };
        if view.cache.readiness().closed {
            health.synced = false;
            health.cannot_list = true;
            health.error = Some("its task panicked, or its tokio runtime has shut down".to_owned());
        }
        health
    }
}

/// Finds or prepares the watches that an informer needs in one cluster.
type OpenWatches<K> = Box<dyn Fn(&Cluster) -> Vec<CachedWatch<K>> + Send + Sync>;

/// An informer's share of one cluster.
struct ClusterCache<K> {
    id: CacheId,
    cluster: Cluster,
    store: Store<K>,
    watches: Vec<CachedWatch<K>>,
}

impl<K> ClusterCache<K> {
    fn start(&self, runtime: &Handle) {
        self.watches.iter().for_each(|watch| watch.0.start(runtime));
    }

    /// Lets go of the watches, and has their objects freed when they end.
    fn retire(self) {
        self.watches.iter().for_each(|watch| watch.0.discard_at_end.store(true, Ordering::Relaxed));
    }
}

pub(crate) struct FleetCache<K> {
    state: Mutex<FleetState<K>>,
    /// All clusters' objects together.
    union: Store<K>,
    open_watches: OpenWatches<K>,
}

struct FleetState<K> {
    clusters: HashMap<String, ClusterCache<K>>,
    subscribers: Vec<Weak<Inbox<K>>>,
    /// Where the watches run, once started. A cluster may join on any thread.
    runtime: Option<Handle>,
}

impl<K> FleetState<K> {
    /// A `BTreeMap` of the caches would take long to compile for each type.
    fn by_name(&self) -> impl Iterator<Item = &ClusterCache<K>> {
        BTreeSet::from_iter(self.clusters.keys()).into_iter().map(|name| &self.clusters[name])
    }

    fn inboxes(&self) -> impl Iterator<Item = Arc<Inbox<K>>> {
        self.subscribers.iter().filter_map(Weak::upgrade)
    }
}

impl<K> FleetCache<K> {
    /// Needs no tokio runtime, and makes no request until it is [started](Self::start).
    pub(crate) fn new(open_watches: OpenWatches<K>) -> Self {
        let state = FleetState { clusters: HashMap::new(), subscribers: Vec::new(), runtime: None };
        Self { state: Mutex::new(state), union: Store::of_unknown_clusters(), open_watches }
    }

    /// Runs the watches of present and future clusters on the current tokio runtime, unless they run already.
    pub(crate) fn start(&self) {
        let mut state = self.state.lock();
        if state.runtime.is_none() {
            let runtime = Handle::current();
            state.by_name().for_each(|cache| cache.start(&runtime));
            state.runtime = Some(runtime);
        }
    }

    fn open(&self, cluster: &Cluster) -> ClusterCache<K> {
        let watches = (self.open_watches)(cluster);
        let store = Store::of(watches.iter().map(|watch| Arc::clone(&watch.0.cache)));
        ClusterCache { id: CacheId::next(), cluster: cluster.clone(), store, watches }
    }

    /// Chooses the watches anew, after a change in what is wanted of them. Once started, it does nothing.
    ///
    /// There is nobody to tell, because a first subscriber starts the cache.
    pub(crate) fn reopen(&self) {
        let mut state = self.state.lock();
        if state.runtime.is_none() {
            for cache in state.clusters.values_mut() {
                *cache = self.open(&cache.cluster);
                self.union.cover_cluster(&cache.cluster, cache.store.caches());
            }
        }
    }

    /// A cluster has joined, has a new connection, or may have new labels.
    pub(crate) fn admit(&self, cluster: &Cluster) {
        let mut state = self.state.lock();
        if let Some(known) = state.clusters.get_mut(cluster.name())
            && known.cluster.id() == cluster.id()
        {
            if known.cluster.labels() != cluster.labels() {
                known.cluster = cluster.clone();
                let id = known.id;
                state.inboxes().for_each(|inbox| inbox.relabel(id, cluster));
            }
            return;
        }

        let joined = self.open(cluster);
        let replaced = state.clusters.remove(cluster.name());
        self.union.cover_cluster(cluster, joined.store.caches());
        for inbox in state.inboxes() {
            inbox.join(joined.id, cluster, &joined.store, replaced.as_ref().map(|old| (old.id, &old.store)));
        }
        if let Some(runtime) = &state.runtime {
            joined.start(runtime);
        }
        state.clusters.insert(cluster.name().to_owned(), joined);
        drop(state);
        if let Some(replaced) = replaced {
            replaced.retire();
        }
    }

    pub(crate) fn remove(&self, name: &str) {
        let mut state = self.state.lock();
        let Some(left) = state.clusters.remove(name) else { return };
        self.union.uncover_cluster(name);
        state.inboxes().for_each(|inbox| inbox.leave(left.id, &left.store));
        drop(state);
        left.retire();
    }

    /// The providers have said which clusters exist.
    pub(crate) fn mark_complete(&self) {
        self.union.mark_complete();
    }

    /// Hears of the present clusters and their objects, and then of all that changes. It never ends.
    pub(crate) fn subscribe(&self, interest: Interest) -> Subscription<K> {
        let inbox = Inbox::new(interest, false);
        let mut state = self.state.lock();
        for cache in state.by_name() {
            inbox.join(cache.id, &cache.cluster, &cache.store, None);
        }
        state.subscribers.retain(|inbox| inbox.strong_count() > 0);
        state.subscribers.push(Arc::downgrade(&inbox));
        Subscription { inbox }
    }

    pub(crate) fn union(&self) -> &Store<K> {
        &self.union
    }

    pub(crate) fn store_in(&self, name: &str) -> Option<Store<K>> {
        let state = self.state.lock();
        let cache = state.clusters.get(name).filter(|cache| cache.cluster.is_engaged())?;
        Some(cache.store.clone())
    }

    /// The health of each watch, in one cluster or in all.
    pub(crate) fn health(&self, kind: &str, only: Option<&str>) -> Vec<WatchHealth> {
        self.map_watches(only, |cluster, watch| watch.health(cluster, kind))
    }

    /// The cache of each watch, in one cluster or in all.
    pub(crate) fn scoped_caches(&self, only: Option<&str>) -> Vec<(Cluster, ScopedCache)>
    where
        K: Resource + Send + Sync + 'static,
    {
        self.map_watches(only, |cluster, CachedWatch(view)| {
            (cluster.clone(), ScopedCache { cache: view.cache.clone(), scope: Arc::clone(&view.scope) })
        })
    }

    fn map_watches<T>(&self, only: Option<&str>, map: impl Fn(&Cluster, &CachedWatch<K>) -> T) -> Vec<T> {
        let state = self.state.lock();
        let caches: Vec<_> = match only {
            Some(name) => Vec::from_iter(state.clusters.get(name)),
            None => state.by_name().collect(),
        };
        let watches =
            caches.into_iter().flat_map(|cache| cache.watches.iter().map(move |watch| (cache, watch)));
        watches.map(|(cache, watch)| map(&cache.cluster, watch)).collect()
    }
}
