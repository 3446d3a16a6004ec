//! What is to be reconciled, and when. It does no I/O, and is told the time.
//!
//! An object has one entry for as long as it waits, runs or has an alarm. It is in a lane only while it waits for nothing
//! but a slot, so it never runs twice at once, and triggers that come meanwhile merge into one more run.

mod key;
mod lanes;
mod reasons;

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
    time::Duration,
};

use hashbrown::DefaultHashBuilder;
use slab::Slab;
use tokio::time::Instant;

pub(super) use self::{key::Key, lanes::Lane};
use self::{
    lanes::{Lanes, Ticket},
    reasons::Reasons,
};
use super::ReconcileReason;
use crate::{
    backoff::deadline,
    slot_index::{KeyHash, SlotIndex},
};

/// Triggers that never pause still run after this many debounce periods.
const MAX_DEBOUNCES: u32 = 10;
/// A requeue of a success for this long or longer is a resync, and yields to live changes.
const RESYNC: Duration = Duration::from_secs(60);

/// A run that has been asked for and has not started.
struct Wanted {
    lane: Lane,
    reasons: Reasons,
    since: Instant,
    /// Its place among the ready. Without one, it waits for a debounce or for the run under way.
    ticket: Option<Ticket>,
}

#[derive(Clone, Copy)]
enum Alarm {
    Debounce,
    Requeue(Lane),
    Retry(Lane),
}

struct Entry<C> {
    key: Key<C>,
    hash: KeyHash,
    wanted: Option<Wanted>,
    alarm: Option<(Instant, Alarm)>,
    /// The lane of the run under way.
    running: Option<Lane>,
    /// Its cluster left during the run under way.
    orphaned: bool,
    retries: u32,
    /// A hash of the UID that `retries` counts for.
    identity: u64,
}

/// A run that may start now. It holds a slot until [`Queue::finish`].
pub(super) struct Turn {
    pub(super) id: usize,
    pub(super) reasons: Vec<ReconcileReason>,
    pub(super) waited: Duration,
}

/// How a run ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Next {
    /// Nothing more until a trigger.
    Rest,
    Requeue(Duration),
    Retry(Duration),
}

pub(super) struct Queue<C> {
    entries: Slab<Entry<C>>,
    by_key: SlotIndex,
    hasher: DefaultHashBuilder,
    lanes: Lanes<C>,
    alarms: BTreeSet<(Instant, usize)>,
    debounce: Duration,
    /// Runs asked for, not counting those that were merged into another.
    pub(super) added: u64,
}

impl<C: Copy + Ord + Hash> Queue<C> {
    pub(super) fn new(limit: usize, debounce: Duration, is_fleet: bool) -> Self {
        Self {
            entries: Slab::new(),
            by_key: SlotIndex::default(),
            hasher: DefaultHashBuilder::default(),
            lanes: Lanes::new(limit, is_fleet),
            alarms: BTreeSet::new(),
            debounce,
            added: 0,
        }
    }

    /// The objects that wait, run or have an alarm.
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The objects in a lane that wait only for a slot.
    pub(super) fn depth(&self, lane: Lane) -> usize {
        self.lanes.depth(lane)
    }

    /// Whether a trigger has not had its run yet.
    pub(super) fn has_wanted(&self) -> bool {
        self.depth(Lane::Live) + self.depth(Lane::Background) > 0
            || self.entries.iter().any(|(_, entry)| entry.wanted.is_some())
    }

    pub(super) fn key(&self, id: usize) -> &Key<C> {
        &self.entries[id].key
    }

    pub(super) fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(time, _)| *time)
    }

    pub(super) fn open(&mut self, cluster: C) {
        self.lanes.open(cluster);
    }

    pub(super) fn trigger(&mut self, key: Key<C>, lane: Lane, reason: ReconcileReason, now: Instant) {
        let hash = self.by_key.hash(&key);
        let id = self.find(hash, &key).unwrap_or_else(|| {
            let entry = Entry {
                key,
                hash,
                wanted: None,
                alarm: None,
                running: None,
                orphaned: false,
                retries: 0,
                identity: 0,
            };
            let id = self.entries.insert(entry);
            self.by_key.insert(hash, id);
            id
        });
        let (since, is_ready) = self.want(id, lane, reason, now);
        // The trigger replaces any requeue or retry. A debounce does not take back a run that waits only for a slot.
        let mut alarm = None;
        if !self.debounce.is_zero() && !is_ready {
            let latest = deadline(since, self.debounce.saturating_mul(MAX_DEBOUNCES));
            let due = deadline(now, self.debounce).min(latest);
            alarm = (due > now).then_some((due, Alarm::Debounce));
        }
        self.set_alarm(id, alarm);
        self.settle(id);
    }

    /// Rings the alarms that are due.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            match self.set_alarm(id, None) {
                Some(Alarm::Requeue(lane)) => {
                    self.want(id, lane, ReconcileReason::ReconcilerRequestedRetry, now);
                }
                Some(Alarm::Retry(lane)) => {
                    self.entries[id].retries = self.entries[id].retries.saturating_add(1);
                    self.want(id, lane, ReconcileReason::ErrorPolicyRequestedRetry, now);
                }
                Some(Alarm::Debounce) | None => {}
            }
            self.settle(id);
        }
    }

    pub(super) fn pop(&mut self, now: Instant) -> Option<Turn> {
        let id = self.lanes.pop()?;
        self.begin_turn(id, now)
    }

    /// Whether all slots are taken while more may wait.
    pub(super) fn is_saturated(&self) -> bool {
        self.lanes.is_saturated()
    }

    /// Like [`pop`](Self::pop), whatever the limit, for a cluster that has no run.
    pub(super) fn pop_for_idle_cluster(&mut self, now: Instant) -> Option<Turn> {
        let id = self.lanes.pop_for_idle_cluster()?;
        self.begin_turn(id, now)
    }

    fn begin_turn(&mut self, id: usize, now: Instant) -> Option<Turn> {
        let entry = &mut self.entries[id];
        let wanted = entry.wanted.take()?;
        entry.running = Some(wanted.lane);
        Some(Turn { id, reasons: wanted.reasons.into_vec(), waited: now - wanted.since })
    }

    /// The number of this attempt. An object that took the name of a failing one starts at 1.
    pub(super) fn attempt(&mut self, id: usize, uid: Option<&str>) -> u32 {
        let entry = &mut self.entries[id];
        let identity = self.hasher.hash_one(uid);
        if entry.identity != identity {
            entry.identity = identity;
            entry.retries = 0;
        }
        entry.retries.saturating_add(1)
    }

    pub(super) fn finish(&mut self, id: usize, next: Next, now: Instant) {
        let entry = &mut self.entries[id];
        let Some(lane) = entry.running.take() else { return };
        self.lanes.release(entry.key.cluster);
        if !matches!(next, Next::Retry(_)) {
            entry.retries = 0;
        }
        // A trigger that came during the run is sooner than any requeue, and that run decides anew.
        if entry.wanted.is_none() && !entry.orphaned {
            let alarm = match next {
                Next::Rest => None,
                Next::Requeue(delay) if delay >= RESYNC => Some((delay, Alarm::Requeue(Lane::Background))),
                Next::Requeue(delay) => Some((delay, Alarm::Requeue(lane))),
                Next::Retry(delay) => Some((delay, Alarm::Retry(lane))),
            };
            self.set_alarm(id, alarm.map(|(delay, alarm)| (deadline(now, delay), alarm)));
        }
        self.settle(id);
    }

    /// Drops what is planned for an object.
    pub(super) fn forget(&mut self, key: &Key<C>) {
        if let Some(id) = self.find(self.by_key.hash(key), key) {
            self.cancel(id);
        }
    }

    /// Drops what is planned for the objects that `keep` rejects.
    pub(super) fn retain(&mut self, keep: impl Fn(&Key<C>) -> bool) {
        let ids: Vec<usize> =
            self.entries.iter().filter(|(_, entry)| !keep(&entry.key)).map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.cancel(id));
    }

    /// Drops all that is planned for these clusters, for good. Their runs under way must still be finished.
    pub(super) fn remove_clusters(&mut self, clusters: &BTreeSet<C>) {
        self.retain(|key| !clusters.contains(&key.cluster));
        for cluster in clusters {
            self.lanes.remove_cluster(*cluster);
        }
        for (_, entry) in self.entries.iter_mut().filter(|(_, entry)| clusters.contains(&entry.key.cluster)) {
            entry.orphaned = true;
        }
    }

    fn find(&self, hash: KeyHash, key: &Key<C>) -> Option<usize> {
        self.by_key.find(hash, |id| self.entries[id].key == *key)
    }

    /// Returns since when the run is wanted, and whether it was waiting only for a slot.
    fn want(&mut self, id: usize, lane: Lane, reason: ReconcileReason, now: Instant) -> (Instant, bool) {
        let entry = &mut self.entries[id];
        let Some(wanted) = &mut entry.wanted else {
            self.added += 1;
            entry.wanted = Some(Wanted { lane, reasons: Reasons::new(reason), since: now, ticket: None });
            return (now, false);
        };
        wanted.reasons.add(reason);
        let is_ready = wanted.ticket.is_some();
        if lane > wanted.lane {
            wanted.lane = lane;
            if let Some(ticket) = wanted.ticket.take() {
                self.lanes.withdraw(entry.key.cluster, ticket);
            }
        }
        (wanted.since, is_ready)
    }

    fn cancel(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        if let Some(ticket) = entry.wanted.take().and_then(|wanted| wanted.ticket) {
            self.lanes.withdraw(entry.key.cluster, ticket);
        }
        self.set_alarm(id, None);
        self.settle(id);
    }

    fn set_alarm(&mut self, id: usize, alarm: Option<(Instant, Alarm)>) -> Option<Alarm> {
        let former = std::mem::replace(&mut self.entries[id].alarm, alarm);
        if let Some((time, _)) = former {
            self.alarms.remove(&(time, id));
        }
        if let Some((time, _)) = alarm {
            self.alarms.insert((time, id));
        }
        former.map(|(_, alarm)| alarm)
    }

    /// Moves an entry that waits for nothing more into its lane, or out of the queue.
    fn settle(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        if entry.running.is_some() || entry.alarm.is_some() {
            return;
        }
        if let Some(wanted) = &mut entry.wanted {
            wanted.ticket.get_or_insert_with(|| self.lanes.push(entry.key.cluster, wanted.lane, id));
            return;
        }
        self.by_key.remove(entry.hash, id);
        self.entries.remove(id);
        // The room that a start-up needed is not needed again soon.
        if self.entries.is_empty() && self.entries.capacity() > 1024 {
            self.entries = Slab::new();
            self.by_key = SlotIndex::default();
        }
    }
}

#[cfg(test)]
mod tests;
