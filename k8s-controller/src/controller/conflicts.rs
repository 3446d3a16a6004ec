//! Tells a conflict that the next pass will resolve from one that keeps repeating.
//!
//! The runtime's count of attempts cannot do that alone. It counts only retries that waited out their delay, and a
//! pass that loses a race is often run again sooner, by the write that won.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;

/// This many conflicts with no success between them are reported. With the default backoff they take up to 15 s.
pub(super) const REPORTED_FROM: u32 = 5;
/// A full table is emptied, since it never learns of deleted objects.
const CAPACITY: usize = 16_384;

/// For each object, the conflicts since its last success.
#[derive(Default)]
pub(super) struct ConflictCounts {
    hasher: RandomState,
    counts: Mutex<HashMap<u64, u32>>,
}

impl ConflictCounts {
    /// Counts a conflict, and gives the number since the last success.
    pub(super) fn increment(&self, cluster: &str, object: &ObjectReference) -> u32 {
        let key = self.key(cluster, object);
        let mut counts = self.counts.lock();
        let count = counts.remove(&key).unwrap_or(0).saturating_add(1);
        if counts.len() >= CAPACITY {
            counts.clear();
        }
        counts.insert(key, count);
        count
    }

    /// Notes that a pass succeeded.
    pub(super) fn reset(&self, cluster: &str, object: &ObjectReference) {
        let mut counts = self.counts.lock();
        // Nearly every pass finds the table empty, and need not hash its key.
        if !counts.is_empty() {
            counts.remove(&self.key(cluster, object));
        }
    }

    fn key(&self, cluster: &str, object: &ObjectReference) -> u64 {
        self.hasher.hash_one((cluster, &object.namespace, &object.name, &object.uid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: impl ToString) -> ObjectReference {
        ObjectReference { name: Some(name.to_string()), ..ObjectReference::default() }
    }

    #[test]
    fn each_object_counts_by_itself_until_it_succeeds() {
        let conflicts = ConflictCounts::default();
        let passes = [("east", "a"), ("east", "a"), ("west", "a"), ("east", "b")];
        assert_eq!(passes.map(|(cluster, name)| conflicts.increment(cluster, &named(name))), [1, 2, 1, 1]);
        conflicts.reset("east", &named("a"));
        assert_eq!(passes.map(|(cluster, name)| conflicts.increment(cluster, &named(name))), [1, 2, 2, 2]);
    }

    #[test]
    fn memory_is_bounded() {
        let conflicts = ConflictCounts::default();
        for number in 0..2 * CAPACITY {
            conflicts.increment("east", &named(number));
            assert!(conflicts.counts.lock().len() <= CAPACITY);
        }
    }
}
