//! The events that the library's own finalizer and status writes are yet to cause. They trigger no run.

use hashbrown::HashMap;
use kube_client::core::ObjectMeta;

use super::queue::Key;
use crate::{cache::CacheId, own_writes::fingerprint, predicates::hash_of};

/// A stream's predicate may drop an event, which is then expected for ever. So at least this many objects are
/// remembered, and at most twice as many. To forget one costs a run.
const REMEMBERED_OBJECTS: usize = 16_384;

/// The fingerprints of the expected states, by the hash of the object's key.
#[derive(Default)]
pub(super) struct Echoes {
    recent: HashMap<u64, Vec<u64>>,
    older: HashMap<u64, Vec<u64>>,
}

impl Echoes {
    pub(super) fn expect(&mut self, key: &Key<CacheId>, fingerprints: Vec<u64>) {
        if fingerprints.is_empty() {
            return;
        }
        if self.recent.len() >= REMEMBERED_OBJECTS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(hash_of(key), fingerprints);
    }

    pub(super) fn expects_any(&self, key: &Key<CacheId>) -> bool {
        [&self.recent, &self.older].into_iter().any(|map| !map.is_empty() && map.contains_key(&hash_of(key)))
    }

    /// The object has gone on to another state. A restore may yet bring an expected one back, and that is news.
    pub(super) fn forget(&mut self, key: &Key<CacheId>) {
        for map in [&mut self.recent, &mut self.older].into_iter().filter(|map| !map.is_empty()) {
            map.remove(&hash_of(key));
        }
    }

    /// A run starts on this state. If that is older than the expected ones, the run cannot know of them, so they are news.
    pub(super) fn note_run(&mut self, key: &Key<CacheId>, meta: &ObjectMeta) {
        let maps = [&self.recent, &self.older].into_iter().filter(|map| !map.is_empty());
        let latest = maps.filter_map(|map| map.get(&hash_of(key))?.last()).next();
        if latest.is_some_and(|latest| *latest != fingerprint(meta)) {
            self.forget(key);
        }
    }

    /// Whether this state was expected. It no longer is, and nor are those before it.
    pub(super) fn take(&mut self, key: &Key<CacheId>, fingerprint: u64) -> bool {
        let hash = hash_of(key);
        [&mut self.recent, &mut self.older].into_iter().any(|map| {
            let Some(expected) = map.get_mut(&hash) else { return false };
            let Some(position) = expected.iter().position(|it| *it == fingerprint) else { return false };
            expected.drain(..=position);
            if expected.is_empty() {
                map.remove(&hash);
            }
            true
        })
    }
}
