//! The events that the library's own finalizer and status writes are yet to cause. They trigger no run.

use std::num::NonZeroUsize;

use clru::CLruCache;
use kube_client::core::ObjectMeta;

use crate::{cache::CacheId, consistency::fingerprint, controller::queue::Key, object::hash_of};

/// A stream's predicate may drop an event, which is then expected for ever. To forget an object costs a run.
const REMEMBERED_OBJECTS: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();

/// The fingerprints of the expected states, by the hash of the object's key.
pub(crate) struct Echoes(CLruCache<u64, Vec<u64>>);

impl Default for Echoes {
    fn default() -> Self {
        Self(CLruCache::new(REMEMBERED_OBJECTS))
    }
}

impl Echoes {
    pub(crate) fn expect(&mut self, key: &Key<CacheId>, fingerprints: Vec<u64>) {
        if !fingerprints.is_empty() {
            self.0.put(hash_of(key), fingerprints);
        }
    }

    fn expected(&self, key: &Key<CacheId>) -> Option<&Vec<u64>> {
        // Every change comes by here, and nearly always the hash is spared.
        if self.0.is_empty() { None } else { self.0.peek(&hash_of(key)) }
    }

    pub(crate) fn expects_any(&self, key: &Key<CacheId>) -> bool {
        self.expected(key).is_some()
    }

    /// The object has gone on to another state. A restore may yet bring an expected one back, and that is news.
    pub(crate) fn forget(&mut self, key: &Key<CacheId>) {
        if self.expects_any(key) {
            self.0.pop(&hash_of(key));
        }
    }

    /// A run starts on this state. If that is older than the expected ones, the run cannot know of them, so they are news.
    pub(crate) fn note_run(&mut self, key: &Key<CacheId>, meta: &ObjectMeta) {
        let latest = self.expected(key).and_then(|expected| expected.last());
        if latest.is_some_and(|latest| *latest != fingerprint(meta)) {
            self.forget(key);
        }
    }

    /// Whether this state was expected. It no longer is, and nor are those before it.
    pub(crate) fn take(&mut self, key: &Key<CacheId>, fingerprint: u64) -> bool {
        let Some(expected) = self.0.peek_mut(&hash_of(key)) else { return false };
        let Some(position) = expected.iter().position(|it| *it == fingerprint) else { return false };
        expected.drain(..=position);
        if expected.is_empty() {
            self.forget(key);
        }
        true
    }
}
