//! Until when a member may work. No I/O and no clock.
//!
//! It needs two Leases to hold: its own, which keeps other members from its buckets, and the group's, which keeps out
//! elected replicas and other layouts. Any member may renew the group's, so that the writes grow with the members and
//! not with twice their number.
//!
//! Only what comes back through the watch counts, and the watch brings all Leases in the order of their writes:
//!
//! - When a member sees its own renewal, it has seen all that happened to its buckets before it *sent* that.
//! - A renewal of the group's Lease that it sees after that was written after that time, too.
//!
//! The member works until one renew deadline after that time. Others wait a whole lease duration, which is longer, from
//! when they *saw* either renewal.

use std::time::Duration;

use tokio::time::Instant;

use super::layout::MemberId;
use crate::leadership::leader::{record::Candidate, timings::Timings};

/// One membership. It ends for good when its Lease is deleted.
pub(super) struct Membership {
    pub(super) id: MemberId,
    pub(super) holder: String,
    /// Makes the records of the member's Leases.
    pub(super) records: Candidate,
    timings: Timings,
    /// When the first renewal was sent that has not come back. All since then replace the same version, so at most one
    /// succeeds, and this is the safe guess at which.
    unconfirmed: Option<Instant>,
    /// When the latest renewal was sent that has come back.
    renewed: Option<Instant>,
    /// Both Leases were renewed after this.
    proven: Option<Instant>,
    /// Since when renewals have come back too late to let the member work.
    in_vain_since: Option<Instant>,
    /// How old `proven` may get before this member renews the group's Lease. It is longer than a period, so that usually
    /// another member has done that by then, and is drawn so that members do not all try at once.
    group_patience: Duration,
}

impl Membership {
    pub(super) fn new(identity: &str, timings: Timings, rng: &mut fastrand::Rng) -> Self {
        let id = MemberId::draw(identity, rng);
        let holder = id.holder(identity);
        let records = Candidate::new(holder.clone(), timings);
        let group_patience = timings.shard_period().mul_f64(1.25 + rng.f64() / 2.0);
        Self {
            id,
            holder,
            records,
            timings,
            unconfirmed: None,
            renewed: None,
            proven: None,
            in_vain_since: None,
            group_patience,
        }
    }

    pub(super) fn handle_sent(&mut self, now: Instant) {
        self.unconfirmed.get_or_insert(now);
    }

    pub(super) fn handle_own_renewal(&mut self, now: Instant) {
        self.renewed = self.unconfirmed.take().or(self.renewed);
        if self.deadline(now).is_none() {
            self.in_vain_since.get_or_insert(now);
        }
    }

    pub(super) fn handle_group_renewal(&mut self, now: Instant) {
        self.proven = self.renewed;
        if self.deadline(now).is_some() {
            self.in_vain_since = None;
        }
    }

    pub(super) fn handle_group_lost(&mut self) {
        self.proven = None;
    }

    /// `None` if the member may not work now.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.proven.map(|proven| proven + self.timings.renew_deadline).filter(|deadline| now < *deadline)
    }

    pub(super) fn is_renewal_due(&self, now: Instant) -> bool {
        self.renewed.is_none_or(|renewed| now >= renewed + self.timings.shard_period())
    }

    /// Whether its writes arrive, so that the others take it for alive, while its watch is too late to let it work.
    pub(super) fn is_lagging(&self, now: Instant) -> bool {
        self.in_vain_since.is_some_and(|since| now >= since + self.timings.renew_deadline)
    }

    pub(super) fn is_group_renewal_due(&self, now: Instant) -> bool {
        self.proven < self.renewed && self.proven.is_none_or(|proven| now >= proven + self.group_patience)
    }
}
