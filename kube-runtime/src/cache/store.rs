//! The reader of one watch cache, or of several together.

use std::{any::Any, collections::BTreeMap, fmt, sync::Arc};

use futures::FutureExt;
use hashbrown::HashMap;
use kube_client::{Resource, core::Selector};
use tokio::sync::watch;

use super::{AnyCache, Current, Index, Stored, WatchCache, copies::Read, index::IndexSource};
use crate::{
    clusters::Cluster,
    object::{ObjectKey, ObjectRef, OwnedKey},
};

/// The store's writer was dropped before the first list was complete.
#[derive(Debug, thiserror::Error)]
#[error("the store's writer was dropped before the store was ready")]
#[non_exhaustive]
pub struct WriterDropped;

/// The watch caches that a store reads.
struct Coverage<K> {
    /// Each once, although clusters on one connection share the cache of a cluster-scoped kind.
    caches: Vec<Arc<WatchCache<K>>>,
    /// Each by its address, with how many clusters use it.
    users: HashMap<usize, (Arc<WatchCache<K>>, usize)>,
    /// The addresses of each cluster's caches. It is empty unless the store spans named clusters.
    by_cluster: BTreeMap<String, Vec<usize>>,
    /// Whether all caches that belong here are known.
    complete: bool,
}

impl<K> Coverage<K> {
    fn new(complete: bool) -> Self {
        Self { caches: Vec::new(), users: HashMap::new(), by_cluster: BTreeMap::new(), complete }
    }

    fn contains(&self, cache: &Arc<WatchCache<K>>) -> bool {
        self.users.contains_key(&Arc::as_ptr(cache).addr())
    }

    fn add(&mut self, cache: Arc<WatchCache<K>>) {
        let (_, users) = self.users.entry(Arc::as_ptr(&cache).addr()).or_insert((Arc::clone(&cache), 0));
        *users += 1;
        if *users == 1 {
            self.caches.push(cache);
        }
    }

    fn remove_cluster(&mut self, name: &str) {
        for address in self.by_cluster.remove(name).into_iter().flatten() {
            let Some((_, users)) = self.users.get_mut(&address) else { continue };
            *users -= 1;
            if *users == 0 {
                self.users.remove(&address);
                self.caches.retain(|cache| Arc::as_ptr(cache).addr() != address);
            }
        }
    }

    /// Looks in the named cluster, or else in all by the order of their names.
    fn find_map<T>(
        &self,
        cluster: Option<&str>,
        find: impl FnMut(&Arc<WatchCache<K>>) -> Option<T>,
    ) -> Option<T> {
        let cache_at = |address| &self.users[address].0;
        match cluster {
            _ if self.by_cluster.is_empty() => self.caches.iter().find_map(find),
            Some(name) => self.by_cluster.get(name)?.iter().map(cache_at).find_map(find),
            None => self.by_cluster.values().flatten().map(cache_at).find_map(find),
        }
    }
}

/// A cheap, cloneable reader of cached objects.
///
/// It lags the cluster a little, and holds only part of the objects until it [is ready](Self::wait_until_ready).
/// Objects come in no particular order.
///
/// A store that a watch fills keeps the server's bytes, compressed, and a read decodes them in some microseconds. What
/// is read often is also kept decoded, until it changes or has not been read for a minute or two.
///
/// ```
/// use k8s_openapi::api::core::v1::Node;
/// use kube_runtime::{reflector::{self, ObjectRef}, watcher::Event};
///
/// let (nodes, mut writer) = reflector::store();
/// let mut node = Node::default();
/// node.metadata.name = Some("node-1".into());
/// writer.apply_watcher_event(&Event::Apply(node));
/// assert!(nodes.get(&ObjectRef::new("node-1")).is_some());
/// ```
pub struct Store<K> {
    coverage: watch::Sender<Coverage<K>>,
    /// The informer that handed this store out, which watches for as long as the store is held.
    informer: Option<Arc<dyn Any + Send + Sync>>,
}

impl<K> Store<K> {
    pub(crate) fn of(caches: impl IntoIterator<Item = Arc<WatchCache<K>>>) -> Self {
        let mut coverage = Coverage::new(true);
        caches.into_iter().for_each(|cache| coverage.add(cache));
        Self { coverage: watch::Sender::new(coverage), informer: None }
    }

    /// A store that is not ready until it is [marked complete](Self::mark_complete).
    pub(super) fn of_unknown_clusters() -> Self {
        Self { coverage: watch::Sender::new(Coverage::new(false)), informer: None }
    }

    /// The same store, which keeps `informer` alive.
    pub(crate) fn holding(self, informer: Arc<dyn Any + Send + Sync>) -> Self {
        Self { informer: Some(informer), ..self }
    }

    /// Adds the caches of a cluster, in place of any that it had.
    pub(super) fn cover_cluster(&self, cluster: &Cluster, caches: Vec<Arc<WatchCache<K>>>) {
        self.coverage.send_modify(|coverage| {
            // The one cluster of an `Api` answers to any name, and never leaves.
            if cluster.is_standalone() {
                *coverage = Coverage::new(coverage.complete);
            } else {
                coverage.remove_cluster(cluster.name());
                let addresses = caches.iter().map(|cache| Arc::as_ptr(cache).addr());
                coverage.by_cluster.insert(cluster.name().to_owned(), addresses.collect());
            }
            caches.into_iter().for_each(|cache| coverage.add(cache));
        });
    }

    pub(super) fn uncover_cluster(&self, name: &str) {
        self.coverage.send_modify(|coverage| coverage.remove_cluster(name));
    }

    pub(super) fn mark_complete(&self) {
        self.coverage.send_modify(|coverage| coverage.complete = true);
    }

    pub(crate) fn caches(&self) -> Vec<Arc<WatchCache<K>>> {
        self.coverage.borrow().caches.clone()
    }

    /// Whether a list is filling the store, now or for the first time.
    pub(crate) fn is_listing(&self) -> bool {
        self.coverage.borrow().caches.iter().any(|cache| cache.is_listing())
    }

    /// The number of objects.
    #[must_use]
    pub fn len(&self) -> usize {
        self.coverage.borrow().caches.iter().map(|cache| cache.len()).sum()
    }

    /// Whether there are no objects.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the first list is complete.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        let coverage = self.coverage.borrow();
        coverage.complete && coverage.caches.iter().all(|cache| cache.readiness().synced)
    }

    /// Waits until the first list is complete. Something else must poll the store's reflector meanwhile.
    pub async fn wait_until_ready(&self) -> Result<(), WriterDropped> {
        let mut changes = self.coverage.subscribe();
        loop {
            let complete = changes.wait_for(|coverage| coverage.complete).await;
            let caches = complete.map_err(|_| WriterDropped)?.caches.clone();
            for cache in caches {
                self.wait_for_cache(&cache).await?;
            }
            // A cluster that joined meanwhile has to be waited for too.
            if !changes.has_changed().unwrap_or(false) {
                return Ok(());
            }
        }
    }

    /// Waits until a cache has synced, or is no longer part of the store.
    async fn wait_for_cache(&self, cache: &Arc<WatchCache<K>>) -> Result<(), WriterDropped> {
        let mut changes = self.coverage.subscribe();
        let synced = tokio::select! {
            biased;
            synced = cache.settled() => synced,
            () = changes.wait_for(|coverage| !coverage.contains(cache)).map(drop) => return Ok(()),
        };
        // A cluster that leaves is taken out of the store before its caches are closed.
        let has_left = !self.coverage.borrow().contains(cache);
        if synced || has_left { Ok(()) } else { Err(WriterDropped) }
    }

    /// Handles to the objects that pass `filter`. The caller decodes them, with no lock held.
    pub(crate) fn stored(&self, filter: impl Fn(&Stored<K>) -> bool) -> Vec<Stored<K>> {
        let mut found = Vec::new();
        for cache in &self.coverage.borrow().caches {
            cache.read(|table| found.extend(table.iter().filter(|stored| filter(stored)).cloned()));
        }
        found
    }

    /// The objects whose present state does not decode.
    pub(crate) fn undecodable_keys(&self) -> Vec<OwnedKey> {
        let mut found = Vec::new();
        for cache in &self.coverage.borrow().caches {
            cache.read(|table| found.extend(table.undecodable_keys().cloned()));
        }
        found
    }
}

impl<K: Resource + Send + Sync + 'static> Store<K> {
    pub(crate) fn any_caches(&self) -> Vec<Arc<dyn AnyCache>> {
        self.caches().into_iter().map(|cache| cache as _).collect()
    }
}

impl<K: Resource> Store<K> {
    pub(super) fn get_stored(&self, key: ObjectKey<'_>) -> Option<Stored<K>> {
        self.coverage.borrow().find_map(None, |cache| cache.get(key))
    }

    /// What the server holds under a key. A reader that tends to go in the order of storing keeps `next_slot` from one
    /// call to the next.
    pub(crate) fn current(&self, key: ObjectKey<'_>, next_slot: &mut usize) -> Option<Current<K>> {
        self.coverage.borrow().find_map(None, |cache| cache.current(key, next_slot))
    }

    /// Decodes what [`current`](Self::current) gave, for a reconcile.
    pub(crate) fn lend(&self, stored: &Stored<K>) -> Option<Arc<K>> {
        if let Stored::Decoded(object) = stored {
            return Some(Arc::clone(object));
        }
        let holder = self.coverage.borrow().find_map(None, |cache| {
            cache.read(|table| table.get(stored.key()).is_some()).then(|| Arc::clone(cache))
        });
        holder.map_or_else(|| stored.object(), |cache| cache.lend(stored.clone()))
    }

    /// The object with this name. A namespace in the key is ignored if the object is cluster-scoped.
    ///
    /// The store of all an informer's clusters looks in the one that the key [names](ObjectRef::in_cluster). If it
    /// names none, the first cluster by name that has such an object gives it.
    #[must_use]
    pub fn get(&self, key: &ObjectRef<K>) -> Option<Arc<K>> {
        let find = |namespace| {
            self.coverage.borrow().find_map(key.extra.cluster.as_deref(), |cache| {
                Some(match cache.read(|table| table.read((namespace, &key.name)))? {
                    Stored::Decoded(object) => Found::Decoded(object),
                    packed => Found::Packed(packed, Arc::clone(cache)),
                })
            })
        };
        let found = match key.namespace.as_deref() {
            None => find(None),
            namespace => find(namespace).or_else(|| find(None)),
        };
        match found? {
            Found::Decoded(object) => Some(object),
            Found::Packed(packed, cache) => cache.decode(packed, Read::Lookup),
        }
    }

    /// All objects. They then stay decoded for a while, so prefer a narrower read in a large store.
    #[must_use]
    pub fn state(&self) -> Vec<Arc<K>> {
        self.caches().iter().flat_map(|cache| cache.decode_all()).collect()
    }

    /// Some object for which `predicate` holds.
    #[must_use]
    pub fn find(&self, predicate: impl Fn(&K) -> bool) -> Option<Arc<K>> {
        self.scan().find(|object| predicate(object))
    }

    /// The objects for which `predicate` holds. It decodes every object, which a selector or an index does not.
    #[must_use]
    pub fn state_filter(&self, predicate: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.scan().filter(|object| predicate(object)).collect()
    }

    /// The name that [`select`](Self::select) has in kube-rs.
    #[must_use]
    pub fn state_filter_selector(&self, selector: &Selector) -> Vec<Arc<K>> {
        self.select(selector)
    }

    /// The objects whose labels match. It looks at the labels of every object.
    #[must_use]
    pub fn select(&self, selector: &Selector) -> Vec<Arc<K>> {
        let is_selected = |stored: &Stored<K>| selector.matches_with(|key| stored.label(key));
        self.read(Read::Lookup, |cache| cache.read(|table| table.read_all(is_selected))).collect()
    }

    /// The objects that `index` files under `value`.
    #[must_use]
    pub fn by_index(&self, index: &Index<K>, value: &str) -> Vec<Arc<K>> {
        self.lookup(&index.source(), value)
    }

    /// The objects that name this UID in an owner reference or an [owner stamp](crate::owner::OwnerStamp).
    #[must_use]
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<K>> {
        self.lookup(&IndexSource::OwnerUids, uid)
    }

    fn lookup(&self, source: &IndexSource<K>, value: &str) -> Vec<Arc<K>> {
        self.read(Read::Lookup, |cache| cache.lookup(source, value)).collect()
    }

    fn scan(&self) -> impl Iterator<Item = Arc<K>> {
        self.read(Read::Scan, |cache| cache.read(|table| table.read_all(|_| true)))
    }

    /// Decodes what `find` gives for each cache, one object at a time and with no lock held.
    fn read(
        &self,
        read: Read,
        find: impl Fn(&WatchCache<K>) -> Vec<Stored<K>>,
    ) -> impl Iterator<Item = Arc<K>> {
        self.caches().into_iter().flat_map(move |cache| {
            find(&cache).into_iter().filter_map(move |stored| cache.decode(stored, read))
        })
    }
}

/// The result of a lookup by key. A packed object is decoded once the store's coverage is unlocked.
enum Found<K> {
    Decoded(Arc<K>),
    Packed(Stored<K>, Arc<WatchCache<K>>),
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self { coverage: self.coverage.clone(), informer: self.informer.clone() }
    }
}

impl<K> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Store");
        debug.field("len", &self.len()).field("ready", &self.is_ready());
        // The versions of several watches cannot be told in one.
        if let [only] = &*self.caches() {
            debug.field("resource_version", &only.version());
        }
        debug.finish()
    }
}
