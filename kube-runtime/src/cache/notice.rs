//! What a cache tells its subscribers. Streams and the controller's engine read the same notices.

use std::sync::atomic::{AtomicU64, Ordering};

use super::{Store, Stored};
use crate::{clusters::Cluster, object::OwnedKey, watch::list_watch::Error};

/// One stay of a cluster in a cache. A cluster that rotates its connection, or leaves a filtered set and returns, is
/// listed anew and gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CacheId(u64);

impl CacheId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Something that happened to the cache of one cluster.
///
/// For each `id`, `Joined` comes first and nothing follows `Left`. When a connection rotates, the `Left` of the old id
/// comes before the `Joined` of the new one.
pub(crate) struct Notice<K> {
    pub(crate) id: CacheId,
    pub(crate) cluster: Cluster,
    pub(crate) kind: NoticeKind<K>,
}

pub(crate) enum NoticeKind<K> {
    /// The cluster is watched, into this store.
    Joined(Store<K>),
    /// The cluster's labels changed.
    Relabelled,
    Left,
    /// The cluster's first list is complete, and its objects have been delivered.
    Synced,
    Changed(Delta<K>),
    /// States that the subscriber wanted to hear of were dropped, because it had fallen too far behind.
    Skipped,
    /// The server has begun or ceased to serve an optional kind.
    ServingChanged,
    /// The object exists, but its present state does not decode.
    Undecodable(OwnedKey),
    Failed(Error),
}

/// One change to one object. Both sides have the same UID, and at least one is there.
pub(crate) struct Delta<K> {
    /// The state before. For a deletion, that is the object's final state.
    pub(crate) old: Option<Stored<K>>,
    pub(crate) new: Option<Stored<K>>,
    /// The object was there before the subscriber looked, so this is start-up work.
    pub(crate) initial: bool,
    /// The object had other states between the two. A predicate that compares them cannot tell that nothing happened.
    pub(crate) hides_states: bool,
    /// A deletion of an object that the subscriber never heard of.
    pub(super) unannounced: bool,
}

impl<K> Clone for Delta<K> {
    fn clone(&self) -> Self {
        Self { old: self.old.clone(), new: self.new.clone(), ..*self }
    }
}

impl<K> Delta<K> {
    pub(super) fn between(old: Option<Stored<K>>, new: Option<Stored<K>>) -> Self {
        Self { old, new, initial: false, hides_states: false, unannounced: false }
    }

    pub(super) fn initial(object: Stored<K>) -> Self {
        Self { initial: true, ..Self::between(None, Some(object)) }
    }

    pub(super) fn deleted(object: Stored<K>) -> Self {
        Self::between(Some(object), None)
    }

    /// One change that leads from before this one to after `next`.
    pub(super) fn followed_by(&self, next: &Self) -> Self {
        let old = self.old.clone().filter(|_| !self.unannounced);
        if old.is_none() && next.new.is_none() {
            return Self { unannounced: true, ..next.clone() };
        }
        Self {
            initial: self.initial && next.initial,
            hides_states: true,
            ..Self::between(old, next.new.clone())
        }
    }

    pub(crate) fn latest(&self) -> Option<&Stored<K>> {
        self.new.as_ref().or(self.old.as_ref())
    }

    pub(super) fn states(&self) -> impl Iterator<Item = &Stored<K>> {
        self.old.iter().chain(&self.new)
    }
}
