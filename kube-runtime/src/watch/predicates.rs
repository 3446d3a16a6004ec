//! Ways to tell which changes of an object matter.
//!
//! A predicate reduces an object to a hash. A change passes when the hash differs, or when there is none.

use std::time::Duration;

use hashbrown::HashMap;
use kube_client::{Resource, core::ObjectMeta};
use tokio::time::Instant;

use super::watcher;
use crate::object::{hash_of, is_paused, key_of};

/// Passes changes of the spec, for kinds that have a generation, and every change for other kinds.
pub fn generation<K: Resource>(object: &K) -> Option<u64> {
    object.meta().generation.as_ref().map(hash_of)
}

/// Passes every write, and drops what a relist repeats.
pub fn resource_version<K: Resource>(object: &K) -> Option<u64> {
    object.meta().resource_version.as_ref().map(hash_of)
}

/// Passes changes of the labels.
pub fn labels<K: Resource>(object: &K) -> Option<u64> {
    Some(hash_of(&object.meta().labels.as_ref().filter(|labels| !labels.is_empty())))
}

/// Passes changes of the annotations.
pub fn annotations<K: Resource>(object: &K) -> Option<u64> {
    Some(hash_of(&object.meta().annotations.as_ref().filter(|annotations| !annotations.is_empty())))
}

/// Passes changes of the finalizers.
pub fn finalizers<K: Resource>(object: &K) -> Option<u64> {
    Some(hash_of(&object.meta().finalizers.as_deref().unwrap_or_default()))
}

/// Reduces an object to the part whose changes matter. Any `Fn(&K) -> Option<u64>` is one.
///
/// ```
/// use k8s_openapi::api::apps::v1::Deployment;
/// use kube_runtime::{Predicate, predicates};
///
/// let spec_or_labels = predicates::generation::<Deployment>.combine(predicates::labels);
/// assert!(spec_or_labels.hash_property(&Deployment::default()).is_some());
/// ```
pub trait Predicate<K> {
    /// A hash of that part. `None` lets the change pass.
    fn hash_property(&self, object: &K) -> Option<u64>;

    /// Uses `other` for objects of which this predicate has no hash.
    fn fallback<P: Predicate<K>>(self, other: P) -> Fallback<Self, P>
    where
        Self: Sized,
    {
        Fallback(self, other)
    }

    /// Passes a change of either hash.
    fn combine<P: Predicate<K>>(self, other: P) -> Combine<Self, P>
    where
        Self: Sized,
    {
        Combine(self, other)
    }
}

impl<K, F: Fn(&K) -> Option<u64>> Predicate<K> for F {
    fn hash_property(&self, object: &K) -> Option<u64> {
        self(object)
    }
}

/// See [`Predicate::fallback`].
#[derive(Clone, Copy, Debug)]
pub struct Fallback<A, B>(A, B);

impl<K, A: Predicate<K>, B: Predicate<K>> Predicate<K> for Fallback<A, B> {
    fn hash_property(&self, object: &K) -> Option<u64> {
        self.0.hash_property(object).or_else(|| self.1.hash_property(object))
    }
}

/// See [`Predicate::combine`].
#[derive(Clone, Copy, Debug)]
pub struct Combine<A, B>(A, B);

impl<K, A: Predicate<K>, B: Predicate<K>> Predicate<K> for Combine<A, B> {
    fn hash_property(&self, object: &K) -> Option<u64> {
        let hashes = (self.0.hash_property(object), self.1.hash_property(object));
        (hashes != (None, None)).then(|| hash_of(&hashes))
    }
}

/// Options of [`predicate_filter`](crate::WatchStreamExt::predicate_filter).
#[derive(Clone, Debug)]
pub struct PredicateConfig {
    ttl: Duration,
}

impl PredicateConfig {
    /// Sets how long an object that is not seen is remembered, one hour by default. After that, its next change passes.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }
}

impl Default for PredicateConfig {
    fn default() -> Self {
        Self { ttl: Duration::from_secs(60 * 60) }
    }
}

/// Remembers each object's last hash.
pub(crate) struct PredicateCache<P> {
    predicate: P,
    ttl: Duration,
    /// By a hash of the key. Two keys that collide only let more pass, since the value covers the key too.
    seen: HashMap<u64, (u64, Instant)>,
    purge_at: usize,
}

impl<P> PredicateCache<P> {
    pub(crate) fn new(predicate: P, config: &PredicateConfig) -> Self {
        Self { predicate, ttl: config.ttl, seen: HashMap::new(), purge_at: 0 }
    }

    /// Whether the object is new, has a new UID, began to be deleted, was paused or resumed, or has another hash.
    pub(crate) fn passes<K: Resource>(&mut self, object: &K, now: Instant) -> bool
    where
        P: Predicate<K>,
    {
        let Some(property) = self.predicate.hash_property(object) else {
            self.forget(object.meta());
            return true;
        };
        if self.seen.len() >= self.purge_at {
            self.seen.retain(|_, (_, seen)| now - *seen < self.ttl);
            self.purge_at = 2 * self.seen.len() + 64;
        }
        let meta = object.meta();
        let hash =
            hash_of(&(property, key_of(meta), &meta.uid, meta.deletion_timestamp.is_some(), is_paused(meta)));
        let before = self.seen.insert(hash_of(&key_of(meta)), (hash, now));
        let passes = before.is_none_or(|(old, seen)| old != hash || now - seen >= self.ttl);
        if !passes {
            let (namespace, name) = key_of(meta);
            tracing::debug!(namespace, name, cause = %"a predicate filtered it out", "dropped a trigger");
        }
        passes
    }

    /// An object that did not decode was not reconciled, so its next state passes whatever its hash.
    pub(crate) fn handle_error(&mut self, error: &watcher::Error) {
        if let watcher::Error::Undecodable(error) = error {
            self.forget(error.metadata());
        }
    }

    pub(crate) fn forget(&mut self, object: &ObjectMeta) {
        self.seen.remove(&hash_of(&key_of(object)));
    }
}
