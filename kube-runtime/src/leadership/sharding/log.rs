//! Logs what changes for a replica, and knows what is wrong with it at present.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;
use tracing::{info, warn};

use super::{
    layout::{Bucket, LeaseId},
    replica::{Gate, Orders, Replica},
};

const NOT_RENEWED: &str = "no renewal has come back through the watch within the renew deadline";

pub(super) struct ReplicaLog {
    lease: String,
    /// A write that is no longer needed is not tried again, so its failure counts only for this long.
    failure_lifetime: Duration,
    /// The latest failure to write each Lease, and under `None` that of the watch.
    failures: BTreeMap<Option<LeaseId>, (String, Instant)>,
    pub(super) error: Option<String>,
    blocked_by: Option<String>,
    /// The buckets that were last logged as open, and whether the leader's was among them.
    share: (usize, bool),
}

impl ReplicaLog {
    pub(super) fn new(lease: &str, failure_lifetime: Duration) -> Self {
        let (lease, failures) = (lease.to_owned(), BTreeMap::new());
        Self { lease, failure_lifetime, failures, error: None, blocked_by: None, share: (0, false) }
    }

    /// `lease` is the one that was written, or `None` for the watch.
    pub(super) fn note(&mut self, lease: Option<LeaseId>, result: Result<(), String>) {
        match result {
            Ok(()) => self.failures.remove(&lease),
            Err(error) => self.failures.insert(lease, (error, Instant::now())),
        };
    }

    pub(super) fn tell(&mut self, replica: &Replica, orders: &Orders, now: Instant) {
        let lease = &self.lease;
        if self.blocked_by.as_deref() != replica.blocked_by() {
            self.blocked_by = replica.blocked_by().map(str::to_owned);
            if let Some(holder) = &self.blocked_by {
                warn!(
                    lease,
                    holder,
                    "waiting for the lease: its holder is an elected replica, or shards in another way"
                );
            }
        }

        self.failures.retain(|_, (_, at)| now < *at + self.failure_lifetime);
        let has_lapsed = orders.deadline.is_none() && !orders.gates.is_empty();
        let is_overdue = (has_lapsed || replica.is_lagging(now)) && self.blocked_by.is_none();
        let error =
            self.failures.values().next().map(|(error, _)| &**error).or(is_overdue.then_some(NOT_RENEWED));
        if self.error.as_deref() != error {
            self.error = error.map(str::to_owned);
            error.inspect(|error| warn!(lease, error, "cannot read or write the leases"));
        }

        let is_open = |gate: &Gate| *gate == Gate::Open && orders.deadline.is_some();
        let buckets = orders.gates.range(Bucket::Objects(0)..).filter(|(_, gate)| is_open(gate)).count();
        let is_leader = orders.gates.get(&Bucket::Leader).is_some_and(is_open);
        // One line for a handover, and not one for each of its buckets.
        if self.share != (buckets, is_leader) && !replica.may_be_moving_buckets() {
            self.share = (buckets, is_leader);
            info!(
                lease,
                buckets,
                is_leader,
                members = replica.roster().members.len(),
                "the share has changed"
            );
        }
    }
}
