//! The two ends of a cache.

use std::{fmt, sync::Arc};

use kube_client::{Resource, core::Selector};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

pub use super::writer::Writer;
use super::{
    Index, ObjectRef,
    index::Source,
    packed::Packer,
    shard::Shard,
    stored::{Key, Stored},
};

/// An empty store, and the writer that fills it.
#[must_use]
pub fn store<K>() -> (Store<K>, Writer<K>) {
    let writer = Writer::default();
    (writer.as_reader(), writer)
}

/// The same as [`store()`]. Every store can be [subscribed](Writer::subscribe) to, and no subscriber has a buffer that
/// could fill, so the size is not used.
#[must_use]
pub fn store_shared<K>(_buffer_size: usize) -> (Store<K>, Writer<K>) {
    store()
}

/// An empty store that keeps its objects encoded and compressed, and the writer that fills it.
///
/// Readers see the same [`Store`]. Each read decodes the objects that it returns, so prefer [`store()`] for a cache
/// that is small, or that reconciles scan whole. Keys, label selectors, indexes and owners are looked up without
/// decoding.
///
/// An object that does not come back the same from its own JSON is kept decoded, with one warning per store. The
/// store cannot notice what [`Serialize`] never mentions: a `#[serde(skip)]` field comes back as its default, and a
/// `Time` outside the metadata in whole seconds. Use [`store()`] for a type that depends on such data.
#[must_use]
pub fn packed_store<K: Resource + Serialize + DeserializeOwned>() -> (Store<K>, Writer<K>) {
    let writer = Writer::with_packer(Some(Packer::new()));
    (writer.as_reader(), writer)
}

/// The store's writer was dropped before the first list was complete.
#[derive(Debug, thiserror::Error)]
#[error("the store's writer was dropped before the store was ready")]
#[non_exhaustive]
pub struct WriterDropped;

struct Parts<K> {
    shards: Vec<Arc<Shard<K>>>,
    /// Whether all shards that belong here are known.
    complete: bool,
}

/// A cheap, cloneable reader of cached objects.
///
/// It lags the cluster a little, and holds only part of the objects until it [is ready](Self::wait_until_ready).
/// Objects come in no particular order.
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
    parts: watch::Sender<Parts<K>>,
}

impl<K> Store<K> {
    pub(crate) fn of(shards: Vec<Arc<Shard<K>>>) -> Self {
        Self { parts: watch::Sender::new(Parts { shards, complete: true }) }
    }

    pub(crate) fn set_shards(&self, shards: Vec<Arc<Shard<K>>>, complete: bool) {
        self.parts.send_replace(Parts { shards, complete });
    }

    pub(crate) fn shards(&self) -> Vec<Arc<Shard<K>>> {
        self.parts.borrow().shards.clone()
    }

    /// Whether a list is filling the store, now or for the first time.
    pub(crate) fn is_listing(&self) -> bool {
        self.parts.borrow().shards.iter().any(|shard| shard.is_listing())
    }

    /// The number of objects.
    #[must_use]
    pub fn len(&self) -> usize {
        self.parts.borrow().shards.iter().map(|shard| shard.len()).sum()
    }

    /// Whether there are no objects.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the first list is complete.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        let parts = self.parts.borrow();
        parts.complete && parts.shards.iter().all(|shard| shard.is_synced())
    }

    /// Waits until the first list is complete. Something else must poll the store's reflector meanwhile.
    pub async fn wait_until_ready(&self) -> Result<(), WriterDropped> {
        let mut parts = self.parts.subscribe();
        loop {
            let (progress, complete) = {
                let parts = parts.borrow_and_update();
                let progress: Vec<_> = parts.shards.iter().map(|shard| shard.progress.subscribe()).collect();
                (progress, parts.complete)
            };
            let synced = async {
                for mut progress in progress {
                    let settled = progress.wait_for(|progress| progress.synced || progress.closed).await;
                    settled.ok().filter(|progress| progress.synced).ok_or(WriterDropped)?;
                }
                Ok(())
            };
            let result = tokio::select! {
                biased;
                _ = parts.changed() => continue,
                result = synced, if complete => result,
            };
            // A shard that was taken out of the store on another thread just now does not fail the wait.
            if result.is_ok() || !parts.has_changed().unwrap_or(false) {
                return result;
            }
        }
    }

    pub(crate) fn stored(&self, filter: impl Fn(&Stored<K>) -> bool) -> Vec<Stored<K>> {
        let mut found = Vec::new();
        for shard in &self.parts.borrow().shards {
            shard.collect(&filter, &mut found);
        }
        found
    }
}

impl<K: Resource> Store<K> {
    pub(crate) fn get_stored(&self, key: Key<'_>) -> Option<Stored<K>> {
        self.parts.borrow().shards.iter().find_map(|shard| shard.get(key))
    }

    /// The same for a reader that tends to go in the order of storing, and keeps its place in `next`.
    pub(crate) fn get_next(&self, key: Key<'_>, next: &mut usize) -> Option<Stored<K>> {
        self.parts
            .borrow()
            .shards
            .iter()
            .find_map(|shard| shard.contents.read().table.get_next(key, next).cloned())
    }

    /// The object with this name. A namespace in the key is ignored if the object is cluster-scoped.
    #[must_use]
    pub fn get(&self, key: &ObjectRef<K>) -> Option<Arc<K>> {
        let namespace = key.namespace.as_deref();
        self.get_stored((namespace, &key.name))
            .or_else(|| namespace.and_then(|_| self.get_stored((None, &key.name))))?
            .object()
    }

    /// All objects.
    #[must_use]
    pub fn state(&self) -> Vec<Arc<K>> {
        decode(&self.stored(|_| true)).collect()
    }

    /// Some object for which `predicate` holds.
    #[must_use]
    pub fn find(&self, predicate: impl Fn(&K) -> bool) -> Option<Arc<K>> {
        decode(&self.stored(|_| true)).find(|object| predicate(object))
    }

    /// The objects whose labels match. It looks at the labels of every object.
    #[must_use]
    pub fn select(&self, selector: &Selector) -> Vec<Arc<K>> {
        decode(&self.stored(|stored| selector.matches_with(|key| stored.label(key)))).collect()
    }

    /// The objects that `index` files under `value`.
    #[must_use]
    pub fn by_index(&self, index: &Index<K>, value: &str) -> Vec<Arc<K>> {
        self.lookup(&index.source(), value)
    }

    /// The objects that name this UID in an owner reference or an [owner stamp](crate::owner::OwnerStamp).
    #[must_use]
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<K>> {
        self.lookup(&Source::OwnerUids, uid)
    }

    fn lookup(&self, source: &Source<K>, value: &str) -> Vec<Arc<K>> {
        let found: Vec<_> = self.shards().iter().flat_map(|shard| shard.lookup(source, value)).collect();
        decode(&found).collect()
    }
}

fn decode<K: Resource>(stored: &[Stored<K>]) -> impl Iterator<Item = Arc<K>> {
    stored.iter().filter_map(Stored::object)
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone() }
    }
}

impl<K> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("len", &self.len()).field("ready", &self.is_ready()).finish()
    }
}
