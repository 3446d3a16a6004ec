//! What the operator of one run is doing, and what has become of the run's fault.
//!
//! Rest is measured on a clock that stands still while a request is under way. So a slow server delays a verdict, and
//! does not change it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    fault::{Fault, Site, StepTraffic, WatchFault, WriteFault},
    request::{Call, Resource},
};

pub(super) type SharedActivity = Arc<Mutex<Activity>>;

pub(super) struct Activity {
    fault: Option<Fault>,
    /// The request that met the fault, once one has.
    pub(super) struck: Option<String>,
    /// Cancelled when the fault strikes.
    pub(super) strike: CancellationToken,
    /// Lets go of the events or the write that the fault holds.
    pub(super) release: CancellationToken,
    /// How many watches the fault has ended, and have not listed since. A watcher may try several resourceVersions first.
    expiries_due: usize,
    /// Whether a watch has been told of its expiry since the last list.
    has_told_expiry: bool,
    step: usize,
    pub(super) traffic: StepTraffic,
    /// How often each request that writes was sent in this step.
    repeats: BTreeMap<String, usize>,
    /// Who wrote each object first, by the object's cluster and path.
    authors: BTreeMap<(usize, String), Author>,
    /// In its present life.
    pub(super) has_made_a_request: bool,
    /// Whether the server has been so slow to answer for a Lease, in that life, that the operator may rightly have exited.
    pub(super) lease_was_slow: bool,
    pub(super) writes: usize,
    /// The resources that the operator has watched.
    pub(super) watched: BTreeSet<Resource>,
    watched_from_start: BTreeSet<Resource>,
    under_way: usize,
    /// When a request last began or ended, or an event came.
    last_sign: Instant,
    /// The idle clock's reading at `last_sign`.
    idle_before: Duration,
    /// Its reading when the fault last did something.
    disturbed_at: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Author {
    Operator,
    Scenario,
}

/// Keeps the idle clock stopped.
pub(super) struct Busy(SharedActivity);

impl Busy {
    pub(super) fn new(activity: &SharedActivity) -> Self {
        let mut locked = activity.lock();
        locked.note_sign();
        locked.under_way += 1;
        Self(activity.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.lock();
        activity.note_sign();
        activity.under_way -= 1;
    }
}

impl Activity {
    pub(super) fn new(fault: Option<Fault>) -> Self {
        Self {
            fault,
            struck: None,
            strike: CancellationToken::new(),
            release: CancellationToken::new(),
            expiries_due: 0,
            has_told_expiry: false,
            step: 0,
            traffic: StepTraffic::default(),
            repeats: BTreeMap::new(),
            authors: BTreeMap::new(),
            has_made_a_request: false,
            lease_was_slow: false,
            writes: 0,
            watched: BTreeSet::new(),
            watched_from_start: BTreeSet::new(),
            under_way: 0,
            last_sign: Instant::now(),
            idle_before: Duration::ZERO,
            disturbed_at: Duration::ZERO,
        }
    }

    pub(super) fn begin_step(&mut self, step: usize) {
        self.step = step;
        self.traffic = StepTraffic::default();
        self.forget_repeats();
    }

    pub(super) fn forget_repeats(&mut self) {
        self.repeats.clear();
    }

    pub(super) fn note_sign(&mut self) {
        self.idle_before = self.idle_clock();
        self.last_sign = Instant::now();
    }

    /// For how long the operator has sent and received nothing.
    pub(super) fn silence(&self) -> Duration {
        if self.under_way > 0 { Duration::ZERO } else { self.last_sign.elapsed() }
    }

    pub(super) fn idle_clock(&self) -> Duration {
        self.idle_before + self.silence()
    }

    /// The idle time since a reading of the idle clock, or since the fault last did something if that is later.
    pub(super) fn idle_since(&self, reading: Duration) -> Duration {
        if self.is_holding_events() {
            return Duration::ZERO;
        }
        self.idle_clock().saturating_sub(reading.max(self.disturbed_at))
    }

    pub(super) fn note_disturbance(&mut self) {
        self.disturbed_at = self.idle_clock();
    }

    fn site(&self) -> Option<&Site> {
        self.fault.as_ref().filter(|fault| fault.step == self.step).map(|fault| &fault.site)
    }

    /// The operator's patience counts from the first request of its life.
    pub(super) fn note_request(&mut self) {
        if !std::mem::replace(&mut self.has_made_a_request, true) {
            self.note_disturbance();
        }
    }

    pub(super) fn note_request_of_step(&mut self, call: &Call) {
        self.traffic.step_has_written |= call.is_write();
        self.traffic.step_needs_operator |= self.author(call, Author::Scenario) != Some(Author::Scenario);
    }

    /// Who first wrote the object of a request that `sender` makes.
    fn author(&mut self, call: &Call, sender: Author) -> Option<Author> {
        let object = (call.resource.cluster, call.object_path()?);
        if call.is_write() {
            return Some(*self.authors.entry(object).or_insert(sender));
        }
        self.authors.get(&object).copied()
    }

    /// Counts a write. Gives its number among the step's writes of its kind, and the fault that it is to meet.
    pub(super) fn note_write(&mut self, call: &Call) -> (usize, Option<WriteFault>) {
        self.writes += 1;
        self.author(call, Author::Operator);
        *self.repeats.entry(call.to_string()).or_default() += 1;
        let writes = self.traffic.writes.entry(call.write_kind()).or_default();
        writes.push(call.is_guarded);
        let count = writes.len();
        let fault = match self.site() {
            Some(Site::Write { kind, number, fault }) if *kind == call.write_kind() && *number == count => {
                Some(*fault)
            }
            _ => None,
        };
        (count, fault)
    }

    /// Counts a read, and returns whether it is to fail.
    pub(super) fn note_read(&mut self, call: &Call) -> bool {
        let kind = call.read_kind();
        let count = self.traffic.reads.entry(kind.clone()).or_default();
        *count += 1;
        let this_read = Site::Read { kind, number: *count };
        self.site() == Some(&this_read)
    }

    /// The operator has ended, and has yet to begin its next life. That will open the watches of the start-up again, but
    /// perhaps not those that it opens on demand.
    pub(super) fn note_end_of_life(&mut self) {
        self.has_made_a_request = false;
        self.lease_was_slow = false;
        self.watched.retain(|watched| !self.watched_from_start.contains(watched));
        self.note_disturbance();
    }

    /// The operator can act on a resource only from now on.
    pub(super) fn note_watch(&mut self, resource: &Resource) {
        if self.step == 0 {
            self.watched_from_start.insert(resource.clone());
        }
        if self.watched.insert(resource.clone()) {
            self.note_disturbance();
        }
    }

    /// An apply may name a resourceVersion and yet create its object, and nobody can have changed that before.
    pub(super) fn note_creation(&mut self, call: &Call, number: usize) {
        let writes = self.traffic.writes.get_mut(&call.write_kind());
        if let Some(can_conflict) = writes.and_then(|writes| writes.get_mut(number - 1)) {
            *can_conflict = false;
        }
    }

    pub(super) fn note_strike(&mut self, request: String) {
        self.struck.get_or_insert(request);
        self.strike.cancel();
        self.note_disturbance();
    }

    /// The write that this step has seen most often, and how often.
    pub(super) fn most_repeated(&self) -> Option<(String, usize)> {
        self.repeats.iter().max_by_key(|(_, count)| **count).map(|(write, count)| (write.clone(), *count))
    }

    /// Something has arrived on a watch. Gives the fault that it is to meet, after waiting for [`release`](Self::release).
    pub(super) fn note_event(&mut self, watched: &Resource) -> Option<WatchFault> {
        let writes = self.traffic.writes_to(watched);
        self.traffic.watches.entry(watched.clone()).or_insert(writes);
        self.note_sign();
        let Some(&Site::Watch { ref resource, after_writes, fault }) = self.site() else { return None };
        if resource != watched || writes < after_writes || self.release.is_cancelled() {
            return None;
        }
        self.expiries_due += usize::from(fault == WatchFault::Gap);
        self.note_strike(watched.to_string());
        Some(fault)
    }

    /// Before its fault, a run only repeats the clean ones. And invariants were written for steps that keep their order,
    /// which they do not after an overlap, or when the operator of a run without a fault is kept down.
    pub(super) fn must_keep_invariants(&self) -> bool {
        match &self.fault {
            Some(fault) => self.struck.is_some() && !fault.is_overlap(),
            None => self.struck.is_none(),
        }
    }

    pub(super) fn is_holding_events(&self) -> bool {
        matches!(self.site(), Some(Site::Watch { .. }))
            && self.struck.is_some()
            && !self.release.is_cancelled()
    }

    /// Whether a watch that resumes must be told that its resourceVersion has expired.
    pub(super) fn take_expiry(&mut self, watched: &Resource) -> bool {
        let is_due =
            self.expiries_due > 0 && self.release.is_cancelled() && self.is_fault_in_watch_of(watched);
        if is_due {
            self.has_told_expiry = true;
            self.note_disturbance();
        }
        is_due
    }

    pub(super) fn note_list(&mut self, listed: &Resource) {
        if self.is_fault_in_watch_of(listed) && std::mem::take(&mut self.has_told_expiry) {
            self.expiries_due -= 1;
        }
    }

    fn is_fault_in_watch_of(&self, watched: &Resource) -> bool {
        matches!(self.site(), Some(Site::Watch { resource, .. }) if resource == watched)
    }
}
