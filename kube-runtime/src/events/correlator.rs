//! Decides which Events repeat an earlier one, and which exceed their burst. No I/O and no clock.
//!
//! Memory is bounded: keys are hashes, so no entry grows with its note, and each table has a fixed capacity. An evicted
//! series starts again as a new Event, and an evicted rate limit starts again with a full burst.

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    time::Duration,
};

use clru::CLruCache;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::Instant;

use super::Event;

/// A repeat after this long starts a new Event.
const SERIES_IDLE: Duration = Duration::from_secs(6 * 60);
const BURST: u32 = 25;
/// After a burst, one write is allowed this often.
const REFILL: Duration = Duration::from_secs(30);
/// The most entries in each table.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// `S` is whatever the driver keeps for each series.
pub(super) struct Correlator<S> {
    hasher: RandomState,
    series: CLruCache<u64, OpenSeries<S>>,
    /// A token bucket for each object, type and reason, stored as the time when it will be full again.
    buckets: CLruCache<u64, Instant>,
}

struct OpenSeries<S> {
    state: S,
    /// How often the Event has occurred, whether or not it was written.
    count: i32,
    /// The hash of the object that the Event is about.
    object: u64,
    last_seen: Instant,
}

impl<S: Clone> Correlator<S> {
    pub(super) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            series: CLruCache::new(CAPACITY),
            buckets: CLruCache::new(CAPACITY),
        }
    }

    /// Returns the series to write and its count, or `None` if the write is over the limit.
    /// A repeat that is not written is still counted, and the next write carries it.
    pub(super) fn handle_event(
        &mut self,
        event: &Event,
        regarding: &ObjectReference,
        now: Instant,
        start_series: impl FnOnce() -> S,
    ) -> Option<(S, i32)> {
        let object = self.hasher.hash_one(identity(regarding));
        let related = event.secondary.as_ref().map(identity);
        let bucket_key = self.hasher.hash_one((object, event.type_, &event.reason));
        let series_key = self.hasher.hash_one((bucket_key, &event.action, &event.note, related));

        let allowed = self.take_token(bucket_key, now);
        let (state, count) = match self.series.pop(&series_key) {
            Some(open) if now - open.last_seen < SERIES_IDLE => (open.state, open.count.saturating_add(1)),
            _ if allowed => (start_series(), 1),
            _ => return None,
        };
        self.series.put(series_key, OpenSeries { state: state.clone(), count, object, last_seen: now });
        allowed.then_some((state, count))
    }

    /// Takes a token for one write, if the bucket has one.
    fn take_token(&mut self, bucket_key: u64, now: Instant) -> bool {
        let mut full_at = self.buckets.peek(&bucket_key).map_or(now, |full_at| now.max(*full_at));
        let has_token = full_at - now <= REFILL * (BURST - 1);
        if has_token {
            full_at += REFILL;
        }
        self.buckets.put(bucket_key, full_at);
        has_token
    }

    /// Ends an object's series. Its rate limits stay.
    pub(super) fn forget(&mut self, regarding: &ObjectReference) {
        let forgotten = self.hasher.hash_one(identity(regarding));
        self.series.retain(|_, open| open.object != forgotten);
    }
}

/// Leaves out the resource version, which changes between repeats.
fn identity(object: &ObjectReference) -> [&Option<String>; 6] {
    [&object.api_version, &object.kind, &object.namespace, &object.name, &object.uid, &object.field_path]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::EventType;

    struct Clocked(Correlator<()>, Instant);

    impl Clocked {
        fn new() -> Self {
            Self(Correlator::new(), Instant::now())
        }

        fn count(&mut self, second: u64, object: &str, reason: &str, note: &str) -> Option<i32> {
            let (reason, note, action) = (reason.into(), Some(note.into()), "Reconcile".into());
            let event = Event { type_: EventType::Warning, reason, note, action, secondary: None };
            let (name, resource_version) = (Some(object.into()), Some(second.to_string()));
            let regarding = ObjectReference { name, resource_version, ..ObjectReference::default() };
            let now = self.1 + Duration::from_secs(second);
            self.0.handle_event(&event, &regarding, now, || ()).map(|((), count)| count)
        }
    }

    #[test]
    fn a_series_closes_after_six_idle_minutes() {
        let mut correlator = Clocked::new();
        let counts = [0, 359, 718, 1078].map(|second| correlator.count(second, "a", "Failed", "same"));
        assert_eq!(counts, [Some(1), Some(2), Some(3), Some(1)]);
    }

    #[test]
    fn repeats_over_the_limit_are_carried_by_the_next_write() {
        let mut correlator = Clocked::new();
        assert_eq!((0..100).filter_map(|_| correlator.count(0, "a", "Failed", "same")).count(), 25);
        assert_eq!(correlator.count(30, "a", "Failed", "same"), Some(101));
        assert_eq!(correlator.count(31, "a", "Failed", "other"), None);
        assert_eq!(correlator.count(31, "a", "Recovered", "same"), Some(1));
        assert_eq!(correlator.count(31, "b", "Failed", "same"), Some(1));
    }

    #[test]
    fn memory_is_bounded_and_a_busy_series_survives() {
        let mut correlator = Clocked::new();
        for second in 0..3 * CAPACITY.get() as u64 {
            correlator.count(second, &second.to_string(), "Failed", "note");
            if second % 100 == 0 {
                assert_eq!(correlator.count(second, "busy", "Failed", "note"), Some(second as i32 / 100 + 1));
            }
            assert!(
                correlator.0.series.len() <= CAPACITY.get() && correlator.0.buckets.len() <= CAPACITY.get()
            );
        }
    }
}
