//! Which Events repeat an earlier one, and which exceed their burst. No I/O and no clock.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::Instant;

use super::Event;

/// A repeat after this long starts a new Event.
const SERIES_IDLE: Duration = Duration::from_secs(6 * 60);
const BURST: u32 = 25;
/// After a burst, one write is allowed this often.
const REFILL: Duration = Duration::from_secs(30);
/// The most series, and the most budgets, that are kept. The half used longest ago then makes room.
const CAPACITY: usize = 4096;

/// `S` is whatever the driver keeps for each series. Keys are hashes, so no entry grows with its note.
pub(super) struct Ledger<S> {
    hasher: RandomState,
    /// Each with its count of occurrences, and the hash of its object.
    series: Recent<(S, i32, u64)>,
    /// For each object, type and reason: when its budget will be full again.
    budgets: Recent<Instant>,
}

impl<S: Clone> Ledger<S> {
    pub(super) fn new() -> Self {
        Self { hasher: RandomState::new(), series: Recent(HashMap::new()), budgets: Recent(HashMap::new()) }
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
        let topic = self.hasher.hash_one((object, event.type_, &event.reason));
        let key =
            self.hasher.hash_one((topic, &event.action, &event.note, event.secondary.as_ref().map(identity)));

        let full_at = self.budgets.0.get(&topic).map_or(now, |(full_at, _)| now.max(*full_at));
        let allowed = full_at - now <= REFILL * (BURST - 1);
        self.budgets.insert(topic, if allowed { full_at + REFILL } else { full_at }, now);

        let (series, count) = match self.series.0.remove(&key) {
            Some(((series, count, _), used)) if now - used < SERIES_IDLE => (series, count.saturating_add(1)),
            _ if allowed => (start_series(), 1),
            _ => return None,
        };
        self.series.insert(key, (series.clone(), count, object), now);
        allowed.then_some((series, count))
    }

    /// Ends an object's series. Its budgets stay.
    pub(super) fn forget(&mut self, regarding: &ObjectReference) {
        let forgotten = self.hasher.hash_one(identity(regarding));
        self.series.0.retain(|_, ((.., object), _)| *object != forgotten);
    }
}

/// Leaves out the resource version, which changes between repeats.
fn identity(object: &ObjectReference) -> [&Option<String>; 6] {
    [&object.api_version, &object.kind, &object.namespace, &object.name, &object.uid, &object.field_path]
}

/// Values with the time of their last use.
struct Recent<V>(HashMap<u64, (V, Instant)>);

impl<V> Recent<V> {
    fn insert(&mut self, key: u64, value: V, now: Instant) {
        if self.0.len() >= CAPACITY && !self.0.contains_key(&key) {
            let mut by_age: Vec<_> = self.0.iter().map(|(key, (_, used))| (*used, *key)).collect();
            for (_, key) in by_age.select_nth_unstable(CAPACITY / 2).0 {
                self.0.remove(key);
            }
        }
        self.0.insert(key, (value, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::EventType;

    struct Clocked(Ledger<()>, Instant);

    impl Clocked {
        fn new() -> Self {
            Self(Ledger::new(), Instant::now())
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
        let mut ledger = Clocked::new();
        let counts = [0, 359, 718, 1078].map(|second| ledger.count(second, "a", "Failed", "same"));
        assert_eq!(counts, [Some(1), Some(2), Some(3), Some(1)]);
    }

    #[test]
    fn repeats_over_the_limit_are_carried_by_the_next_write() {
        let mut ledger = Clocked::new();
        assert_eq!((0..100).filter_map(|_| ledger.count(0, "a", "Failed", "same")).count(), 25);
        assert_eq!(ledger.count(30, "a", "Failed", "same"), Some(101));
        assert_eq!(ledger.count(31, "a", "Failed", "other"), None);
        assert_eq!(ledger.count(31, "a", "Recovered", "same"), Some(1));
        assert_eq!(ledger.count(31, "b", "Failed", "same"), Some(1));
    }

    #[test]
    fn memory_is_bounded_and_a_busy_series_survives() {
        let mut ledger = Clocked::new();
        for second in 0..3 * CAPACITY as u64 {
            ledger.count(second, &second.to_string(), "Failed", "note");
            if second % 100 == 0 {
                assert_eq!(ledger.count(second, "busy", "Failed", "note"), Some(second as i32 / 100 + 1));
            }
            assert!(ledger.0.series.0.len() <= CAPACITY && ledger.0.budgets.0.len() <= CAPACITY);
        }
    }
}
