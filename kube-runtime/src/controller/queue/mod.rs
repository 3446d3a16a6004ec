//! What is to be reconciled, and when. It does no I/O, and is told the time.
//!
//! An object has one entry for as long as it waits, runs, is held or has an alarm. It is in a lane only while it waits for nothing
//! but a slot, so it never runs twice at once, and triggers that come meanwhile merge into one more run.

mod key;
mod lanes;
mod position;
mod reasons;

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash},
    time::Duration,
};

use hashbrown::{DefaultHashBuilder, HashMap};
use slab::Slab;
use tokio::time::Instant;

pub(super) use self::{key::Key, lanes::Lane, position::Position};
use self::{
    lanes::{Lanes, Ticket},
    reasons::Reasons,
};
use crate::{
    cache::slot_index::{KeyHash, SlotIndex},
    observe::ReconcileReason,
    watch::backoff::deadline,
};

/// Triggers that never pause still run after this many debounce periods.
const MAX_DEBOUNCES: u32 = 10;
/// A requeue of a success for this long or longer is a resync, and yields to live changes.
const RESYNC: Duration = Duration::from_secs(60);
/// Of more changes than this during one run, none is taken for an echo.
const MAX_ECHOES: usize = 16;

/// A run that has been asked for and has not started.
struct Wanted {
    lane: Lane,
    reasons: Reasons,
    since: Instant,
    /// Its place among the ready. Without one, it waits for a debounce, a hold or the run under way.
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
    /// The waits for caches that keep it from running.
    holds: u16,
    /// Whether its holds are all that keeps a wanted run from its lane.
    is_held_up: bool,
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
    /// It has not run after all, and is due after this long. Its failures still count.
    Postponed(Duration),
}

impl Next {
    /// The same, but within `longest`.
    pub(super) fn within(self, longest: Duration) -> Self {
        match self {
            Self::Rest => Self::Requeue(longest),
            Self::Requeue(delay) => Self::Requeue(delay.min(longest)),
            Self::Retry(delay) => Self::Retry(delay.min(longest)),
            Self::Postponed(_) => self,
        }
    }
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
    /// Runs that wait for nothing but a hold, now and so far.
    pub(super) held_up: usize,
    pub(super) held_up_total: u64,
    /// For each running entry that nothing but changes to its own object has triggered, their fingerprints.
    changes_during_run: HashMap<usize, Vec<u64>>,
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
            held_up: 0,
            held_up_total: 0,
            changes_during_run: HashMap::new(),
        }
    }

    /// The objects that wait, run, are held or have an alarm.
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

    pub(super) fn close(&mut self, cluster: C) {
        self.lanes.close(cluster);
    }

    pub(super) fn trigger(&mut self, key: Key<C>, lane: Lane, reason: ReconcileReason, now: Instant) {
        let id = self.find_or_insert(key);
        self.trigger_entry(id, lane, reason, now);
    }

    fn trigger_entry(&mut self, id: usize, lane: Lane, reason: ReconcileReason, now: Instant) {
        self.take_changes_during_run(id);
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

    pub(super) fn is_running(&self, key: &Key<C>) -> bool {
        self.find(self.by_key.hash(key), key).is_some_and(|id| self.entries[id].running.is_some())
    }

    /// A trigger for a change that the run under way may have made itself.
    pub(super) fn trigger_by_change(&mut self, key: Key<C>, lane: Lane, fingerprint: u64, now: Instant) {
        let id = self.find_or_insert(key);
        let entry = &self.entries[id];
        let is_first = entry.running.is_some() && entry.wanted.is_none();
        let earlier = if is_first { Some(Vec::new()) } else { self.changes_during_run.remove(&id) };
        self.trigger_entry(id, lane, ReconcileReason::ObjectUpdated, now);
        if let Some(mut changes) = earlier.filter(|changes| changes.len() < MAX_ECHOES) {
            changes.push(fingerprint);
            self.changes_during_run.insert(id, changes);
        }
    }

    /// Takes back the next run of a running entry, if nothing but these states of its object asked for it. Returns whether
    /// it did, and leaves in `echoes` the states that are not known to have arrived.
    pub(super) fn withdraw_echoes(&mut self, id: usize, echoes: &mut Vec<u64>) -> bool {
        let Some(changes) = self.take_changes_during_run(id) else { return false };
        let are_all_echoes = changes.iter().all(|change| echoes.contains(change));
        if are_all_echoes {
            self.cancel(id);
        }
        echoes.retain(|echo| !changes.contains(echo));
        are_all_echoes
    }

    fn take_changes_during_run(&mut self, id: usize) -> Option<Vec<u64>> {
        // Nearly always there are none, and the hash is spared.
        if self.changes_during_run.is_empty() { None } else { self.changes_during_run.remove(&id) }
    }

    /// Keeps an object from starting until it is released as often as it was held.
    pub(super) fn hold(&mut self, key: Key<C>) {
        let id = self.find_or_insert(key);
        let entry = &mut self.entries[id];
        entry.holds = entry.holds.saturating_add(1);
        if let Some(ticket) = entry.wanted.as_mut().and_then(|wanted| wanted.ticket.take()) {
            self.lanes.withdraw(entry.key.cluster, ticket);
        }
        self.settle(id);
    }

    pub(super) fn release(&mut self, key: &Key<C>) {
        if let Some(id) = self.find(self.by_key.hash(key), key) {
            self.entries[id].holds = self.entries[id].holds.saturating_sub(1);
            self.settle(id);
        }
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
        self.take_changes_during_run(id);
        let entry = &mut self.entries[id];
        let Some(lane) = entry.running.take() else { return };
        self.lanes.release(entry.key.cluster);
        if !matches!(next, Next::Retry(_) | Next::Postponed(_)) {
            entry.retries = 0;
        }
        // A trigger that came during the run is sooner than any requeue, and that run decides anew.
        if entry.wanted.is_none() && !entry.orphaned {
            let alarm = match next {
                Next::Rest => None,
                Next::Requeue(delay) if delay >= RESYNC => Some((delay, Alarm::Requeue(Lane::Background))),
                Next::Requeue(delay) | Next::Postponed(delay) => Some((delay, Alarm::Requeue(lane))),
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

    fn find_or_insert(&mut self, key: Key<C>) -> usize {
        let hash = self.by_key.hash(&key);
        self.find(hash, &key).unwrap_or_else(|| {
            let entry = Entry {
                key,
                hash,
                wanted: None,
                alarm: None,
                running: None,
                orphaned: false,
                holds: 0,
                is_held_up: false,
                retries: 0,
                identity: 0,
            };
            let id = self.entries.insert(entry);
            self.by_key.insert(hash, id);
            id
        })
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
        let is_busy = entry.running.is_some() || entry.alarm.is_some();
        let is_held_up = !is_busy && entry.holds > 0 && entry.wanted.is_some();
        match (std::mem::replace(&mut entry.is_held_up, is_held_up), is_held_up) {
            (false, true) => {
                self.held_up += 1;
                self.held_up_total += 1;
            }
            (true, false) => self.held_up -= 1,
            _ => {}
        }
        if is_busy || entry.holds > 0 {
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
