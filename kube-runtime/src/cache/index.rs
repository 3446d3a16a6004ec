//! Secondary indexes.

use std::{
    collections::BTreeSet,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
};

use hashbrown::HashMap;
use kube_client::{Resource, core::ObjectMeta};

use super::Stored;

type Extract<K> = dyn Fn(&K) -> Vec<String> + Send + Sync;

/// A way to find cached objects by values other than their names.
///
/// An index belongs to no store. Each store builds it at its first lookup, and then keeps it current until the last
/// clone of the `Index` is dropped. So one index serves every cluster of an informer, also those that join later.
/// Make it once and keep it: two indexes with the same function are still two.
///
/// That first lookup reads every object, while other readers and the watch go on. To spare it the wait, give the index
/// to the informer's [builder](crate::informer::Builder::index).
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_runtime::reflector::{self, Index};
///
/// let by_node = Index::new(|pod: &Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone()));
/// let (pods, _writer) = reflector::store::<Pod>();
/// assert!(pods.by_index(&by_node, "node-1").is_empty());
/// ```
pub struct Index<K>(Arc<Extract<K>>);

impl<K> Index<K> {
    /// An index that files each object under the values that `values` returns.
    ///
    /// The function may run while the store is locked, so it must be quick and must not read that store. An object for
    /// which it panics is filed under nothing.
    pub fn new<I>(values: impl Fn(&K) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item: Into<String>>,
    {
        Self(Arc::new(move |object| values(object).into_iter().map(Into::into).collect()))
    }

    pub(super) fn source(&self) -> IndexSource<K> {
        IndexSource::Function(Arc::downgrade(&self.0))
    }
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K> fmt::Debug for Index<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

/// An index of the library's own, for caches of any type. It is identified by its address.
pub(crate) struct MetadataIndex {
    pub(crate) values: fn(&ObjectMeta) -> Vec<String>,
}

/// Where an index takes its values from.
pub(super) enum IndexSource<K> {
    OwnerUids,
    Metadata(&'static MetadataIndex),
    Function(Weak<Extract<K>>),
}

impl<K> Clone for IndexSource<K> {
    fn clone(&self) -> Self {
        match self {
            Self::OwnerUids => Self::OwnerUids,
            Self::Metadata(index) => Self::Metadata(index),
            Self::Function(function) => Self::Function(Weak::clone(function)),
        }
    }
}

/// One index of one store: values to slots, and slots to values so that a removal decodes nothing.
pub(super) struct Postings<K> {
    source: IndexSource<K>,
    slots: HashMap<Arc<str>, BTreeSet<usize>>,
    values: HashMap<usize, Box<[Arc<str>]>>,
}

impl<K: Resource> Postings<K> {
    pub(super) fn new(source: IndexSource<K>) -> Self {
        Self { source, slots: HashMap::new(), values: HashMap::new() }
    }

    pub(super) fn is_for(&self, source: &IndexSource<K>) -> bool {
        match (&self.source, source) {
            (IndexSource::OwnerUids, IndexSource::OwnerUids) => true,
            (IndexSource::Metadata(ours), IndexSource::Metadata(theirs)) => std::ptr::eq(*ours, *theirs),
            (IndexSource::Function(ours), IndexSource::Function(theirs)) => Weak::ptr_eq(ours, theirs),
            _ => false,
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        !matches!(&self.source, IndexSource::Function(function) if function.strong_count() == 0)
    }

    pub(super) fn slots(&self, value: &str) -> impl Iterator<Item = usize> {
        self.slots.get(value).into_iter().flatten().copied()
    }

    pub(super) fn count(&self, value: &str) -> usize {
        self.slots.get(value).map_or(0, BTreeSet::len)
    }

    /// Files the object in `slot` anew. `decoded` spares decoding it.
    pub(super) fn insert(&mut self, slot: usize, stored: &Stored<K>, decoded: Option<&K>) {
        self.remove(slot);
        let values = match &self.source {
            IndexSource::OwnerUids => stored.owners().uids(),
            IndexSource::Metadata(index) => match decoded {
                Some(object) => (index.values)(object.meta()),
                None => stored.object().map(|object| (index.values)(object.meta())).unwrap_or_default(),
            },
            IndexSource::Function(function) => {
                let Some(function) = function.upgrade() else { return };
                let extract = || match decoded {
                    Some(object) => function(object),
                    None => stored.object().map(|object| function(&object)).unwrap_or_default(),
                };
                catch_unwind(AssertUnwindSafe(extract)).unwrap_or_else(|_| {
                    tracing::error!(name = stored.key().1, "an index function panicked");
                    Vec::new()
                })
            }
        };
        if values.is_empty() {
            return;
        }
        let filed = values.into_iter().map(|value| {
            let entry = self.slots.entry(Arc::from(value));
            let value = Arc::clone(entry.key());
            entry.or_default().insert(slot);
            value
        });
        self.values.insert(slot, filed.collect());
    }

    pub(super) fn remove(&mut self, slot: usize) {
        for value in self.values.remove(&slot).into_iter().flatten() {
            if let Some(slots) = self.slots.get_mut(&value)
                && slots.remove(&slot)
                && slots.is_empty()
            {
                self.slots.remove(&value);
            }
        }
    }

    /// The object in the slot `from` has moved to the empty slot `to`.
    pub(super) fn renumber(&mut self, from: usize, to: usize) {
        let Some(values) = self.values.remove(&from) else { return };
        for value in &values {
            if let Some(slots) = self.slots.get_mut(value) {
                slots.remove(&from);
                slots.insert(to);
            }
        }
        self.values.insert(to, values);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.slots.shrink_to_fit();
        self.values.shrink_to_fit();
    }
}

/// An index that is being built apart from its table, which goes on changing.
pub(super) struct IndexBuild<K> {
    postings: Postings<K>,
    /// What each slot held when it was filed.
    filed: Vec<Option<Stored<K>>>,
}

impl<K: Resource> IndexBuild<K> {
    pub(super) fn new(source: IndexSource<K>) -> Self {
        Self { postings: Postings::new(source), filed: Vec::new() }
    }

    pub(super) fn source(&self) -> &IndexSource<K> {
        &self.postings.source
    }

    /// Files the slots that differ in a newer snapshot of the table, and returns how many did.
    pub(super) fn catch_up(&mut self, snapshot: Vec<Option<Stored<K>>>) -> usize {
        let changed = self.refile(snapshot.len(), |slot| snapshot.get(slot)?.as_ref());
        self.filed = snapshot;
        changed
    }

    /// Catches up with the table itself, whose slots are numbered below `slot_limit`.
    pub(super) fn finish<'a>(
        mut self,
        slot_limit: usize,
        get: impl Fn(usize) -> Option<&'a Stored<K>>,
    ) -> Postings<K>
    where
        K: 'a,
    {
        self.refile(slot_limit, get);
        self.postings
    }

    fn refile<'a>(&mut self, slot_limit: usize, get: impl Fn(usize) -> Option<&'a Stored<K>>) -> usize
    where
        K: 'a,
    {
        let mut changed = 0;
        for slot in 0..slot_limit.max(self.filed.len()) {
            let filed = self.filed.get(slot).and_then(Option::as_ref);
            match (filed, get(slot)) {
                (None, None) => continue,
                (Some(filed), Some(present)) if filed.is_clone_of(present) => continue,
                (_, Some(present)) => self.postings.insert(slot, present, None),
                (Some(_), None) => self.postings.remove(slot),
            }
            changed += 1;
        }
        changed
    }
}
