//! Claims the buckets that are due to this replica, and hands over those that are not.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Gate, Replica, Step};
use crate::leadership::{
    leader::campaign::Candidacy,
    sharding::{
        assignment::assign,
        layout::{Bucket, LeaseId, MemberId},
        roster::is_leaving,
    },
};

/// Claims and releases that are awaited at once, so that they do not crowd out the renewals.
const WRITES_AT_ONCE: usize = 16;

/// How far a bucket that the Leases show as this replica's is on its way in or out.
///
/// It never goes back, because a release that was sent may yet succeed. A bucket that is due to this replica again is
/// released and claimed anew.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Holding {
    /// It waits for the other buckets that are due, since each start of work lists all caches again.
    Claimed {
        since: Instant,
    },
    Working,
    Draining {
        since: Instant,
    },
    Releasing,
}

impl Replica {
    /// The buckets whose release waits for their reconciles.
    pub(crate) fn draining(&self) -> impl Iterator<Item = Bucket> {
        let draining =
            self.holdings.iter().filter(|(_, holding)| matches!(holding, Holding::Draining { .. }));
        draining.map(|(bucket, _)| *bucket)
    }

    /// Whether a claim or a release is on its way.
    pub(crate) fn may_be_moving_buckets(&self) -> bool {
        self.awaited.keys().any(|id| matches!(id, LeaseId::Bucket(_)))
    }

    pub(super) fn hand_over(
        &mut self,
        step: &mut Step,
        is_idle: impl Fn(Bucket) -> bool,
    ) -> BTreeMap<Bucket, Gate> {
        let due = self.due_buckets(step.candidacy);
        let may_claim = self.may_claim(step.now);
        let starts_work = self.is_ready_for_work(&due, step.now);
        let mut gates = BTreeMap::new();
        for bucket in self.layout.all_buckets() {
            let (id, is_due) = (LeaseId::Bucket(bucket), due.binary_search(&bucket).is_ok());
            let has_room = self.awaited.len() < WRITES_AT_ONCE;
            if self.roster.holder(bucket) != Some(&self.membership.holder) {
                self.holdings.remove(&bucket);
                if is_due && may_claim && has_room && self.roster.is_free(bucket, step.now) {
                    self.put(step, id, |this, lease, wall_clock| {
                        lease.spec = Some(this.membership.records.claim(lease.spec.take(), wall_clock));
                    });
                }
                continue;
            }

            // The leader does not change when members come and go, and its tasks last to the end of a shutdown.
            let stays = match bucket {
                Bucket::Leader => matches!(step.candidacy, Candidacy::Able | Candidacy::Retiring),
                Bucket::Objects(_) => is_due,
            };
            let holding = self.holdings.entry(bucket).or_insert(Holding::Claimed { since: step.now });
            *holding = match *holding {
                Holding::Claimed { .. } | Holding::Working if !stays => Holding::Draining { since: step.now },
                Holding::Claimed { .. } if starts_work => Holding::Working,
                // Its gate has admitted nothing since the step before, so it stays idle.
                Holding::Draining { .. } if is_idle(bucket) => Holding::Releasing,
                unchanged => unchanged,
            };
            // A bucket with a gate gets its clusters, whose first lists would then be from before its term.
            if !matches!(holding, Holding::Claimed { .. }) {
                gates.insert(bucket, gate(bucket, *holding, step));
            }
            if *holding == Holding::Releasing && has_room {
                self.release(step, id);
            }
        }
        gates
    }

    /// Whether all due buckets have come, or one has waited long enough for those whose reconciles are slow to end.
    fn is_ready_for_work(&self, due: &[Bucket], now: Instant) -> bool {
        let is_held = |bucket: &Bucket| self.roster.holder(*bucket) == Some(&self.membership.holder);
        // The leader does not give way to a member that joins.
        let has_come = |bucket: &Bucket| {
            is_held(bucket) || *bucket == Bucket::Leader && !self.roster.is_free(*bucket, now)
        };
        let has_waited = |holding: &Holding| matches!(holding, Holding::Claimed { since } if now - *since >= self.timings.shard_period());
        due.iter().all(has_come) || self.holdings.values().any(has_waited)
    }

    /// In their order.
    fn due_buckets(&self, candidacy: Candidacy) -> Vec<Bucket> {
        let own = &self.membership.id;
        let takers = self.roster.members.iter().filter(|(id, member)| {
            if *id == own { candidacy == Candidacy::Able } else { !is_leaving(&member.lease) }
        });
        let takers: Vec<&MemberId> = takers.map(|(id, _)| id).collect();
        let Ok(place) = takers.binary_search(&own) else { return Vec::new() };

        let place_of_holder =
            |number| takers.binary_search(&&self.roster.member_holding(Bucket::Objects(number))?).ok();
        let holders: Vec<Option<usize>> = (0..self.layout.buckets).map(place_of_holder).collect();
        let due = (0..self.layout.buckets).zip(assign(&holders, takers.len()));
        let objects = due.filter(|(_, member)| *member == place).map(|(number, _)| Bucket::Objects(number));
        (place == 0).then_some(Bucket::Leader).into_iter().chain(objects).collect()
    }

    /// Where nobody works yet, replicas that start together first wait to see each other. Else the quickest would load
    /// the clusters of all, only to hand most of them over.
    fn may_claim(&self, now: Instant) -> bool {
        self.working_since.is_some_and(|since| {
            now >= since + self.timings.shard_period() / 2
                || self.roster.buckets().any(|bucket| self.roster.member_holding(bucket).is_some())
        })
    }
}

fn gate(bucket: Bucket, holding: Holding, step: &Step) -> Gate {
    let since = match holding {
        Holding::Working => return Gate::Open,
        Holding::Draining { since } => since,
        Holding::Claimed { .. } | Holding::Releasing => return Gate::Closed,
    };
    let may_finish = match (bucket, step.candidacy) {
        // The leader's tasks do not end by themselves.
        (Bucket::Leader, _) | (_, Candidacy::Retired) => false,
        // Each controller has its own deadline for a shutdown.
        (_, Candidacy::Retiring) => true,
        (_, Candidacy::Able | Candidacy::Unable) => step.now - since < step.longest_drain,
    };
    if may_finish { Gate::Draining } else { Gate::Closed }
}
