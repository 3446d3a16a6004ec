//! The metadata that objects have in common, held once.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::{Arc, Weak},
};

use hashbrown::{DefaultHashBuilder, HashTable};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::core::ObjectMeta;

use super::siblings::Family;
use crate::cache::Owners;

/// Ends each key and value. No valid label contains it.
const END: char = '\0';

/// Labels are one flat string, so an object whose labels are unique pays for little but their text.
pub(super) struct SharedMetadata {
    labels: Box<str>,
    ownership: Arc<Ownership>,
}

/// The namespace and the owners, which siblings share even if their labels differ.
struct Ownership {
    namespace: Option<Box<str>>,
    references: Box<[OwnerReference]>,
    stamp: Option<Box<str>>,
    family: Family,
}

impl Ownership {
    fn owners(&self) -> Owners<'_> {
        Owners { references: &self.references, stamp: self.stamp.as_deref() }
    }
}

impl SharedMetadata {
    /// `None` for objects without owners, which have only a namespace in common.
    pub(super) fn family(&self) -> Option<&Family> {
        (!self.owners().is_empty()).then_some(&self.ownership.family)
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        self.ownership.namespace.as_deref()
    }

    fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.labels.split_terminator(END);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|label| label.0 == key).map(|label| label.1)
    }

    pub(super) fn is_that_of(&self, meta: &ObjectMeta) -> bool {
        let labels = meta.labels.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        self.labels().eq(labels)
            && self.namespace() == meta.namespace.as_deref()
            && self.owners() == Owners::of(meta)
    }

    pub(super) fn fill_in(&self, meta: &mut ObjectMeta) {
        meta.namespace = self.namespace().map(String::from);
        for (key, value) in self.labels() {
            meta.labels.get_or_insert_default().insert(key.into(), value.into());
        }
        if !self.ownership.references.is_empty() {
            meta.owner_references = Some(self.ownership.references.to_vec());
        }
    }

    pub(super) fn owners(&self) -> Owners<'_> {
        self.ownership.owners()
    }
}

#[derive(Default)]
pub(super) struct Interner {
    hasher: DefaultHashBuilder,
    ownerships: WeakSet<Ownership>,
    shared: WeakSet<SharedMetadata>,
    /// New values and removed objects since the sets were last purged. Each may have left one dead entry in them.
    changes: usize,
}

impl Interner {
    /// `None` if a label contains [`END`].
    pub(super) fn intern(&mut self, meta: &ObjectMeta) -> Option<Arc<SharedMetadata>> {
        let (namespace, owners) = (meta.namespace.as_deref(), Owners::of(meta));
        let mut hasher = self.hasher.build_hasher();
        (namespace, owners.stamp).hash(&mut hasher);
        owners.references.iter().for_each(|owner| (&owner.uid, &owner.name).hash(&mut hasher));
        let ownership = self.ownerships.get_or_insert(
            hasher.finish(),
            |ownership| ownership.namespace.as_deref() == namespace && ownership.owners() == owners,
            || Ownership {
                namespace: namespace.map(Box::from),
                references: owners.references.into(),
                stamp: owners.stamp.map(Box::from),
                family: Family::default(),
            },
        );

        let parts = || meta.labels.iter().flatten().flat_map(|(key, value)| [key, value]);
        let mut labels = String::with_capacity(parts().map(|part| part.len() + 1).sum());
        for part in parts() {
            labels.push_str(part);
            labels.push(END);
        }
        let count = meta.labels.as_ref().map_or(0, |labels| labels.len());
        if labels.bytes().filter(|byte| char::from(*byte) == END).count() != 2 * count {
            return None;
        }
        labels.hash(&mut hasher);
        let shared = self.shared.get_or_insert(
            hasher.finish(),
            |shared| Arc::ptr_eq(&shared.ownership, &ownership) && *shared.labels == labels,
            || SharedMetadata { labels: labels.as_str().into(), ownership: Arc::clone(&ownership) },
        );
        if Arc::strong_count(&shared) == 1 {
            self.note_changes(1);
        }
        Some(shared)
    }

    /// A value is dropped with its last object, but its weak entry stays. Those are purged once enough may have piled up,
    /// which keeps the cost per change constant.
    pub(super) fn note_changes(&mut self, changes: usize) {
        if self.changes > self.shared.0.len() / 4 {
            self.changes = 0;
            self.shared.purge();
            self.ownerships.purge();
        }
        // Subscribers may still hold the objects that were just removed, so those count towards the next purge.
        self.changes += changes;
    }
}

/// Values with their hashes, which a dead one can no longer give.
struct WeakSet<T>(HashTable<(u64, Weak<T>)>);

impl<T> Default for WeakSet<T> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<T> WeakSet<T> {
    fn get_or_insert(&mut self, hash: u64, is_it: impl Fn(&T) -> bool, make: impl FnOnce() -> T) -> Arc<T> {
        let mut candidates = self.0.iter_hash(hash).filter(|entry| entry.0 == hash);
        let found = candidates.find_map(|entry| entry.1.upgrade().filter(|value| is_it(value)));
        found.unwrap_or_else(|| {
            let value = Arc::new(make());
            self.0.insert_unique(hash, (hash, Arc::downgrade(&value)), |entry| entry.0);
            value
        })
    }

    fn purge(&mut self) {
        self.0.retain(|entry| entry.1.strong_count() > 0);
        self.0.shrink_to(2 * self.0.len(), |entry| entry.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labelled(value: &str) -> ObjectMeta {
        let labels = Some([("app".into(), "shop".into()), ("pod".into(), value.into())].into());
        ObjectMeta { namespace: Some("team".into()), labels, ..ObjectMeta::default() }
    }

    #[test]
    fn equal_metadata_is_held_once_and_siblings_share_the_rest() {
        let mut interner = Interner::default();
        let [first, twin, sibling] = ["", "", "b"].map(|value| interner.intern(&labelled(value)).unwrap());
        assert!(Arc::ptr_eq(&first, &twin));
        assert!(Arc::ptr_eq(&first.ownership, &sibling.ownership));
        assert_eq!(
            [first.label("pod"), sibling.label("pod"), first.label("shop")],
            [Some(""), Some("b"), None]
        );
    }

    #[test]
    fn unused_values_are_freed_and_their_entries_follow() {
        let mut interner = Interner::default();
        let held: Vec<_> = (0..1000).map(|n| interner.intern(&labelled(&n.to_string())).unwrap()).collect();
        let ownership = Arc::downgrade(&held[0].ownership);
        drop(held);
        assert_eq!(ownership.strong_count(), 0);
        for n in 0..1000 {
            interner.intern(&labelled(&format!("passing-{n}")));
        }
        assert!(interner.shared.0.capacity() < 16 && interner.ownerships.0.capacity() < 16);
    }
}
