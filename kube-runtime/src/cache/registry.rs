//! The informer caches of this process, by what they watch.
//!
//! A reconcile may write through any client and read any informer, and its controller is told of neither. So this table
//! belongs to the process. An entry lasts as long as its watch.

use std::{collections::BTreeMap, sync::Arc};

use kube_client::client::writes::{ServerId, Target};
use parking_lot::RwLock;

use super::{AnyCache, CacheId, WatchScope};

/// A server, a group, a plural and a namespace.
type Collection = (ServerId, String, String, Option<String>);

static CACHES: RwLock<BTreeMap<Collection, BTreeMap<CacheId, ScopedCache>>> = RwLock::new(BTreeMap::new());

/// A cache, and the objects that it covers.
#[derive(Clone)]
pub(crate) struct ScopedCache {
    pub(crate) cache: Arc<dyn AnyCache>,
    pub(crate) scope: Arc<WatchScope>,
}

/// Keeps a cache in the registry.
pub(super) struct Registration(Collection, CacheId);

impl Registration {
    /// `None` if the watch's path is not that of a resource, so that no write could be matched to it.
    pub(super) fn new(server: ServerId, cache: ScopedCache) -> Option<Self> {
        let Target { group, plural, namespace, .. } = Target::of_path(&cache.scope.url)?;
        let (collection, id) = ((server, group, plural, namespace), CacheId::next());
        CACHES.write().entry(collection.clone()).or_default().insert(id, cache);
        Some(Self(collection, id))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut all = CACHES.write();
        let Some(caches) = all.get_mut(&self.0) else { return };
        let removed = caches.remove(&self.1);
        if caches.is_empty() {
            all.remove(&self.0);
        }
        // Freeing a large cache takes too long to hold the lock.
        drop(all);
        drop(removed);
    }
}

/// The caches of a write's kind that cover its namespace, in whichever version of the API.
pub(crate) fn caches_of(server: ServerId, target: &Target) -> Vec<ScopedCache> {
    let all = CACHES.read();
    let mut collection = (server, target.group.clone(), target.plural.clone(), None);
    let mut found = Vec::from_iter(all.get(&collection));
    if target.namespace.is_some() {
        collection.3.clone_from(&target.namespace);
        found.extend(all.get(&collection));
    }
    found.into_iter().flat_map(BTreeMap::values).cloned().collect()
}

/// The caches of all kinds on a server. With a namespace, those of other namespaces are left out.
pub(crate) fn caches_on(server: ServerId, namespace: Option<&str>) -> Vec<ScopedCache> {
    let all = CACHES.read();
    let from_first = all.range((server, String::new(), String::new(), None)..);
    let caches =
        from_first.take_while(|((other, ..), _)| *other == server).flat_map(|(_, caches)| caches.values());
    caches.filter(|cache| namespace.is_none() || cache.scope.covers_namespace(namespace)).cloned().collect()
}
