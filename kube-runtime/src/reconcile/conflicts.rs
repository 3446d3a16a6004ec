//! Tells a conflict that the next pass will resolve from one that keeps repeating.
//!
//! The queue's count of attempts cannot do that alone. It counts only retries that waited out their delay, and a
//! pass that loses a race is often run again sooner, by the write that won.

use std::num::NonZeroUsize;

use clru::CLruCache;
use kube_client::core::ObjectMeta;
use parking_lot::Mutex;

use crate::object::hash_of;

/// This many conflicts with no success between them are reported.
const REPORTED_FROM: u32 = 5;
/// The table never learns of deleted objects.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

/// For each object, the conflicts since its last success.
pub(super) struct ConflictCounts(Mutex<CLruCache<u64, u32>>);

impl Default for ConflictCounts {
    fn default() -> Self {
        Self(Mutex::new(CLruCache::new(CAPACITY)))
    }
}

impl ConflictCounts {
    /// Counts a conflict, and tells whether the object's conflicts are now worth reporting.
    pub(super) fn keeps_repeating(&self, cluster: &str, object: &ObjectMeta, attempt: u32) -> bool {
        // The attempt keeps rising when more objects conflict at once than the table can hold.
        self.increment(cluster, object).max(attempt) >= REPORTED_FROM
    }

    fn increment(&self, cluster: &str, object: &ObjectMeta) -> u32 {
        let (mut counts, key) = (self.0.lock(), key(cluster, object));
        let count = counts.peek(&key).map_or(1, |count| count.saturating_add(1));
        counts.put(key, count);
        count
    }

    /// Notes that a pass succeeded.
    pub(super) fn reset(&self, cluster: &str, object: &ObjectMeta) {
        let mut counts = self.0.lock();
        // Nearly every pass finds the table empty, and need not hash its key.
        if !counts.is_empty() {
            counts.pop(&key(cluster, object));
        }
    }
}

fn key(cluster: &str, object: &ObjectMeta) -> u64 {
    hash_of(&(cluster, &object.namespace, &object.name, &object.uid))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: impl ToString) -> ObjectMeta {
        ObjectMeta { name: Some(name.to_string()), ..ObjectMeta::default() }
    }

    #[test]
    fn each_object_counts_by_itself_until_it_succeeds() {
        let conflicts = ConflictCounts::default();
        let passes = [("east", "a"), ("east", "a"), ("west", "a"), ("east", "b")];
        assert_eq!(passes.map(|(cluster, name)| conflicts.increment(cluster, &named(name))), [1, 2, 1, 1]);
        conflicts.reset("east", &named("a"));
        assert_eq!(passes.map(|(cluster, name)| conflicts.increment(cluster, &named(name))), [1, 2, 2, 2]);
    }
}
