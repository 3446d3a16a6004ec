//! Backoff for edits that the server accepts and then stores without effect, as under a mutating webhook.
//!
//! A controller's own backoff is not enough. If the webhook also changes the object, as by a timestamp, each write
//! triggers the next reconcile at once. So the write itself is held back. The callers are free functions with no
//! state of their own, so the table belongs to their client.

use std::{num::NonZeroUsize, time::Duration};

use clru::CLruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::watch::backoff::ExponentialBackoff;

/// The cap is also the longest that an object is held back after the webhook has been mended.
const BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// The table never learns of deleted objects.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

/// By the hash of the object and the edit.
pub(super) struct RevertedEdits(Mutex<CLruCache<u64, Retry>>);

struct Retry {
    /// How often in a row the edit was reverted.
    reverts: u32,
    not_before: Instant,
}

impl Default for RevertedEdits {
    fn default() -> Self {
        Self(Mutex::new(CLruCache::new(CAPACITY)))
    }
}

impl RevertedEdits {
    pub(super) fn is_backing_off(&self, key: u64, now: Instant) -> bool {
        self.0.lock().peek(&key).is_some_and(|retry| now < retry.not_before)
    }

    pub(super) fn record(&self, key: u64, now: Instant) {
        let mut edits = self.0.lock();
        let earlier = edits.peek(&key).map_or(0, |retry| retry.reverts);
        let not_before = now + BACKOFF.delay_after(earlier);
        edits.put(key, Retry { reverts: earlier.saturating_add(1), not_before });
    }

    pub(super) fn forget(&self, key: u64) {
        self.0.lock().pop(&key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_to_its_cap_and_ends_with_a_success() {
        let (edits, start) = (RevertedEdits::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        edits.record(1, start);
        assert!(edits.is_backing_off(1, start) && !edits.is_backing_off(1, after(1)));
        assert!(!edits.is_backing_off(2, start));
        (0..20).for_each(|_| edits.record(1, start));
        assert!(edits.is_backing_off(1, after(20)) && !edits.is_backing_off(1, after(31)));
        edits.forget(1);
        assert!(!edits.is_backing_off(1, start));
    }
}
