//! What one replica may work on, and what it writes to the Leases. No I/O and no clock.
//!
//! It learns only from the watch, and never from the answer to a write. Each write names the version that it replaces,
//! and is repeated until the watch shows a change. So a write that is lost, late or repeated does no harm.

mod handover;
mod upkeep;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use tokio::time::Instant;

use self::handover::Holding;
use super::{
    layout::{Bucket, Layout, LeaseId},
    membership::Membership,
    roster::{Roster, holder_of, is_leaving, is_renewal, stated_duration},
};
use crate::leadership::leader::{
    campaign::Candidacy,
    record::{Candidate, Verdict, released},
    timings::Timings,
};

/// What the reconciles of a bucket that this replica holds may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    Open,
    /// Those under way go on, and none starts.
    Draining,
    /// Those under way are cancelled.
    Closed,
}

/// A request that fails if the Lease is no longer as it was seen.
#[derive(Debug)]
pub(super) enum Write {
    /// Without a resourceVersion, the Lease is created.
    Put(Lease),
    Delete(Lease),
}

/// What must hold from now on. It has to be in force before the next step, and before the writes are sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Orders {
    /// When all reconciles must have stopped, unless later orders say otherwise.
    pub(super) deadline: Option<Instant>,
    /// The buckets that this replica holds, and has begun to work on.
    pub(super) gates: BTreeMap<Bucket, Gate>,
}

/// What the parts of one step share.
struct Step {
    now: Instant,
    wall_clock: Timestamp,
    /// `Unable` also for a replica that is kept out by the holder of the group's Lease, or whose watch lags.
    candidacy: Candidacy,
    /// A replica whose watch lags stays a member without buckets, since only its renewals can tell when that is over.
    is_on_probation: bool,
    longest_drain: Duration,
    writes: Vec<(LeaseId, Write)>,
}

pub(super) struct Replica {
    layout: Layout,
    identity: String,
    timings: Timings,
    rng: fastrand::Rng,
    is_listed: bool,
    group: Option<Lease>,
    /// The members stand for the group's Lease as one candidate.
    group_candidate: Candidate,
    /// Who else holds the group's Lease.
    blocked_by: Option<String>,
    roster: Roster,
    membership: Membership,
    /// Since when this replica has been allowed to work without a break.
    working_since: Option<Instant>,
    holdings: BTreeMap<Bucket, Holding>,
    /// The writes that the watch has yet to show, and when each is tried again.
    awaited: BTreeMap<LeaseId, Instant>,
}

impl Replica {
    pub(super) fn new(layout: Layout, identity: String, timings: Timings, mut rng: fastrand::Rng) -> Self {
        Self {
            membership: Membership::new(&identity, timings, &mut rng),
            layout,
            identity,
            timings,
            rng,
            is_listed: false,
            group: None,
            group_candidate: Candidate::new(layout.holder(), timings),
            blocked_by: None,
            roster: Roster::new(timings.lease_duration),
            working_since: None,
            holdings: BTreeMap::new(),
            awaited: BTreeMap::new(),
        }
    }

    /// Takes the present state of all Leases, after a time in which changes may have been missed.
    pub(super) fn handle_list(&mut self, leases: BTreeMap<LeaseId, Lease>, now: Instant) {
        self.is_listed = true;
        let known = self.roster.ids().chain([LeaseId::Group]);
        let vanished: Vec<LeaseId> = known.filter(|id| !leases.contains_key(id)).collect();
        for id in vanished {
            self.remove(&id, now, Some(now));
        }
        // The group's Lease sorts first. It must, as nothing says that it was renewed after this member's own.
        for (id, lease) in leases {
            self.handle_change(id, lease, now);
        }
    }

    /// Returns false if the change can wait for the next regular step, as the renewals of other members can.
    pub(super) fn handle_change(&mut self, id: LeaseId, lease: Lease, now: Instant) -> bool {
        let former = self.lease(&id);
        if former == Some(&lease) {
            return false;
        }
        let is_renewal = is_renewal(former, &lease);
        let changes_members = former.is_none_or(|former| is_leaving(former) != is_leaving(&lease));
        self.awaited.remove(&id);
        match id {
            LeaseId::Group => self.set_group(Some(lease), is_renewal, now),
            LeaseId::Bucket(bucket) => self.roster.put_bucket(bucket, lease, now),
            LeaseId::Member(id) => {
                let is_own = id == self.membership.id;
                if is_own && is_renewal {
                    self.membership.handle_own_renewal(now);
                }
                self.roster.put_member(id, lease, now);
                return is_own || changes_members;
            }
        }
        true
    }

    pub(super) fn handle_deletion(&mut self, id: &LeaseId, now: Instant) {
        self.remove(id, now, None);
    }

    fn remove(&mut self, id: &LeaseId, now: Instant, unseen_until: Option<Instant>) {
        if self.lease(id).is_none() {
            return;
        }
        self.awaited.remove(id);
        match id {
            LeaseId::Group => self.set_group(None, false, now),
            LeaseId::Bucket(bucket) => self.roster.remove_bucket(*bucket, now),
            LeaseId::Member(id) => {
                self.roster.remove_member(id, unseen_until);
                if *id == self.membership.id {
                    self.membership = Membership::new(&self.identity, self.timings, &mut self.rng);
                }
            }
        }
    }

    fn set_group(&mut self, lease: Option<Lease>, is_renewal: bool, now: Instant) {
        self.group = lease;
        self.judge_group(now);
        // Others wait only as long as the Lease says, and a member with other timings may have written it.
        let lasts = self.group.as_ref().and_then(stated_duration) >= Some(self.timings.lease_duration);
        if !self.holds_group() || !lasts {
            self.membership.handle_group_lost();
        } else if is_renewal {
            self.membership.handle_group_renewal(now);
        }
    }

    fn judge_group(&mut self, now: Instant) {
        let record = self.group.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        self.blocked_by = match self.group_candidate.handle_record(record.as_ref(), now) {
            Verdict::Wait { holder, .. } => Some(holder),
            Verdict::Claim => None,
        };
    }

    /// Decides what follows. `is_idle` says whether a bucket has no reconcile left. A reconcile that keeps its whole
    /// bucket waiting for `longest_drain` is cancelled.
    pub(super) fn step(
        &mut self,
        candidacy: Candidacy,
        (now, wall_clock): (Instant, Timestamp),
        is_idle: impl Fn(Bucket) -> bool,
        longest_drain: Duration,
    ) -> (Orders, Vec<(LeaseId, Write)>) {
        if !self.is_listed {
            return Default::default();
        }
        self.awaited.retain(|_, retry_at| now < *retry_at);
        self.judge_group(now);
        let deadline = self.membership.deadline(now);
        self.working_since = deadline.map(|_| self.working_since.unwrap_or(now));

        let is_kept_out = self.blocked_by.is_some() && candidacy != Candidacy::Retired;
        let is_on_probation = !is_kept_out && candidacy == Candidacy::Able && self.is_lagging(now);
        let candidacy = if is_kept_out || is_on_probation { Candidacy::Unable } else { candidacy };
        let mut step =
            Step { now, wall_clock, candidacy, is_on_probation, longest_drain, writes: Vec::new() };
        let gates = self.hand_over(&mut step, is_idle);
        self.keep_membership(&mut step);
        self.keep_group(&mut step);
        self.clean_up(&mut step);
        (Orders { deadline, gates }, step.writes)
    }

    /// Creates or replaces a Lease, unless an earlier write of it is awaited.
    fn put(&mut self, step: &mut Step, id: LeaseId, edit: impl FnOnce(&mut Self, &mut Lease, Timestamp)) {
        if self.begin_write(&id, step.now) {
            let mut lease = self.lease(&id).cloned().unwrap_or_default();
            edit(self, &mut lease, step.wall_clock);
            step.writes.push((id, Write::Put(lease)));
        }
    }

    /// Takes a Lease's holder out of it.
    fn release(&mut self, step: &mut Step, id: LeaseId) {
        self.put(step, id, |_, lease, wall_clock| {
            lease.spec = lease.spec.take().map(|record| released(record, wall_clock));
        });
    }

    fn delete(&mut self, step: &mut Step, id: LeaseId) {
        if let Some(lease) = self.lease(&id).cloned()
            && self.begin_write(&id, step.now)
        {
            step.writes.push((id, Write::Delete(lease)));
        }
    }

    fn begin_write(&mut self, id: &LeaseId, now: Instant) -> bool {
        let is_first = !self.awaited.contains_key(id);
        if is_first {
            self.awaited.insert(id.clone(), now + self.timings.shard_period());
        }
        is_first
    }

    fn lease(&self, id: &LeaseId) -> Option<&Lease> {
        match id {
            LeaseId::Group => self.group.as_ref(),
            LeaseId::Member(id) => self.roster.member(id),
            LeaseId::Bucket(bucket) => self.roster.bucket(*bucket),
        }
    }

    fn holds_group(&self) -> bool {
        self.group.as_ref().and_then(holder_of) == Some(&self.layout.holder())
    }

    pub(super) fn is_member(&self) -> bool {
        self.roster.member(&self.membership.id).is_some()
    }

    pub(super) fn is_lagging(&self, now: Instant) -> bool {
        self.membership.is_lagging(now)
    }

    /// Whether it is no member, and awaits no write.
    pub(super) fn has_left(&self) -> bool {
        !self.is_member() && self.awaited.is_empty()
    }

    pub(super) fn blocked_by(&self) -> Option<&str> {
        self.blocked_by.as_deref()
    }

    pub(super) fn roster(&self) -> &Roster {
        &self.roster
    }
}
