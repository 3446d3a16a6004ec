//! Notices an object that keeps triggering itself: each run writes something, and that very write starts the next.

use std::{num::NonZeroUsize, time::Duration};

use clru::CLruCache;
use kube_client::{client::writes::Written, core::ObjectMeta};
use tokio::time::Instant;

use crate::{cache::CacheId, controller::queue::Key, object::hash_of, observe::ReconcileReason};

/// An operator that goes through phases triggers itself a few times, and then rests.
pub(crate) const RUNS_IN_A_LOOP: u32 = 20;
/// While this many objects are remembered, no other is taken up. Those in a loop keep their places, and one is enough.
const REMEMBERED_OBJECTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// An object that has not run again for this long gives up its place.
const MEMORY: Duration = Duration::from_secs(120);
/// Of a run's writes, the last this many are remembered.
const REMEMBERED_WRITES: usize = 32;

struct LastRun {
    /// Hashes of the UIDs and resourceVersions that its writes were answered with.
    written: Vec<u64>,
    /// How many runs in a row up to it were triggered by the one before.
    streak: u32,
    ended: Instant,
}

pub(crate) struct LoopDetector {
    /// By the hash of the key.
    last_runs: CLruCache<u64, LastRun>,
    has_found_one: bool,
}

impl Default for LoopDetector {
    fn default() -> Self {
        Self { last_runs: CLruCache::new(REMEMBERED_OBJECTS), has_found_one: false }
    }
}

impl LoopDetector {
    /// A run starts. Gives how many in a row, this one included, were triggered by a write of the one before.
    pub(crate) fn streak(
        &mut self,
        key: &Key<CacheId>,
        object: &ObjectMeta,
        reasons: &[ReconcileReason],
    ) -> u32 {
        // Nearly always there are none, and the hash is spared.
        let last = if self.last_runs.is_empty() { None } else { self.last_runs.pop(&hash_of(key)) };
        let Some(last) = last else { return 0 };
        let is_own_write = |reason: &ReconcileReason| {
            let (uid, version) = match reason {
                ReconcileReason::ObjectUpdated => (&object.uid, &object.resource_version),
                ReconcileReason::RelatedObjectUpdated { obj_ref } => {
                    (&obj_ref.extra.uid, &obj_ref.extra.resource_version)
                }
                _ => return false,
            };
            last.written.contains(&hash_of(&(uid.as_deref(), version.as_deref())))
        };
        if reasons.iter().any(is_own_write) { last.streak + 1 } else { 0 }
    }

    /// That run has ended. Returns whether it shows the controller's first loop.
    pub(crate) fn note_writes<'a>(
        &mut self,
        key: &Key<CacheId>,
        streak: u32,
        written: impl DoubleEndedIterator<Item = &'a Written>,
        now: Instant,
    ) -> bool {
        if self.has_found_one || streak == 0 && !self.has_room(now) {
            return false;
        }
        let hash = |written: &Written| hash_of(&(Some(&*written.uid), Some(&*written.version)));
        let written: Vec<_> = written.rev().take(REMEMBERED_WRITES).map(hash).collect();
        if written.is_empty() {
            return false;
        }
        if streak >= RUNS_IN_A_LOOP {
            *self = Self { has_found_one: true, ..Self::default() };
            return true;
        }
        self.last_runs.put(hash_of(key), LastRun { written, streak, ended: now });
        false
    }

    fn has_room(&self, now: Instant) -> bool {
        !self.last_runs.is_full()
            || self.last_runs.back().is_some_and(|(_, oldest)| now - oldest.ended >= MEMORY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_found_among_more_objects_than_are_remembered_and_only_once() {
        let (mut detector, cluster, now) = (LoopDetector::default(), CacheId::next(), Instant::now());
        let mut found_in = Vec::new();
        for round in 0..RUNS_IN_A_LOOP + 3 {
            for name in (0..REMEMBERED_OBJECTS.get() + 100).map(|number| number.to_string()) {
                let key = Key::new(cluster, (None, &name));
                let (uid, resource_version) = (Some(name.clone()), Some(round.to_string()));
                let object = ObjectMeta { uid, resource_version, ..ObjectMeta::default() };
                let streak = detector.streak(&key, &object, &[ReconcileReason::ObjectUpdated]);
                let version = (round + 1).to_string();
                let written =
                    Written { uid: name.clone(), name, version, labels: None, is_terminating: false };
                found_in
                    .extend(detector.note_writes(&key, streak, [&written].into_iter(), now).then_some(round));
                assert!(detector.last_runs.len() <= REMEMBERED_OBJECTS.get());
            }
        }
        assert_eq!(found_in, [RUNS_IN_A_LOOP]);
    }
}
