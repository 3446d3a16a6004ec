//! Backoff for edits that the server accepts and then stores without effect, as under a mutating webhook.
//!
//! A controller's own backoff is not enough. If the webhook also changes the object, as by a timestamp, each write
//! triggers the next reconcile at once. So the write itself is held back. The callers are free functions with no
//! state of their own, which is why the table belongs to the process. It is empty until an edit is reverted.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backoff::ExponentialBackoff;

/// The cap is also the longest that an object is held back after the webhook has been mended.
const BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// A full table is emptied, since it never learns of deleted objects. Every backoff then starts again.
const CAPACITY: usize = 16_384;

pub(super) static REVERTED_EDITS: Mutex<RevertedEdits> = Mutex::new(RevertedEdits(BTreeMap::new()));

/// By the hash of the object and the edit.
pub(super) struct RevertedEdits(BTreeMap<u64, Retry>);

struct Retry {
    /// How often in a row the edit was reverted.
    reverts: u32,
    not_before: Instant,
}

impl RevertedEdits {
    pub(super) fn is_backing_off(&self, key: u64, now: Instant) -> bool {
        self.0.get(&key).is_some_and(|retry| now < retry.not_before)
    }

    pub(super) fn record(&mut self, key: u64, now: Instant) {
        let earlier = self.0.remove(&key).map_or(0, |retry| retry.reverts);
        if self.0.len() >= CAPACITY {
            self.0.clear();
        }
        let not_before = now + BACKOFF.delay_after(earlier);
        self.0.insert(key, Retry { reverts: earlier.saturating_add(1), not_before });
    }

    pub(super) fn forget(&mut self, key: u64) {
        self.0.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_to_its_cap_and_ends_with_a_success() {
        let (mut edits, start) = (RevertedEdits(BTreeMap::new()), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        edits.record(1, start);
        assert!(edits.is_backing_off(1, start) && !edits.is_backing_off(1, after(1)));
        assert!(!edits.is_backing_off(2, start));
        (0..20).for_each(|_| edits.record(1, start));
        assert!(edits.is_backing_off(1, after(20)) && !edits.is_backing_off(1, after(31)));
        edits.forget(1);
        assert!(!edits.is_backing_off(1, start));
    }

    #[test]
    fn memory_is_bounded() {
        let (mut edits, now) = (RevertedEdits(BTreeMap::new()), Instant::now());
        for key in 0..2 * CAPACITY as u64 {
            edits.record(key, now);
            assert!(edits.0.len() <= CAPACITY);
        }
    }
}
