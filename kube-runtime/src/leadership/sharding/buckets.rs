//! The buckets as this replica's controllers see them: a fence for each, and news of which are open.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    Error, ShardingStatus,
    layout::{Bucket, Layout},
    relay::Relay,
    replica::{Gate, Orders},
    roster::Roster,
};
use crate::{leadership::fence::Fence, watch::moment::Moment};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BucketState {
    /// When the term began in which reconciles may start now. Other replicas may have worked before that.
    pub(crate) term: Option<Moment>,
    /// Whether this replica holds the bucket and has begun to work on it, be it draining or past the deadline.
    pub(crate) is_held: bool,
}

pub(crate) struct Buckets {
    pub(crate) layout: Layout,
    pub(crate) relay: Relay,
    fences: Box<[Fence]>,
    leader: Fence,
    states: watch::Sender<Arc<[BucketState]>>,
    report: Mutex<Report>,
    longest_drain: Mutex<Duration>,
}

struct Report {
    is_operated: bool,
    status: ShardingStatus,
    holders: Vec<Option<String>>,
}

impl Buckets {
    pub(super) fn new(layout: Layout, lease_name: &str) -> Self {
        // Even an invalid layout gives every object a bucket.
        let numbers = 0..layout.buckets.max(1);
        let status = ShardingStatus {
            lease_name: lease_name.to_owned(),
            buckets: layout.buckets,
            owned: 0,
            acquisitions: 0,
            members: 0,
            is_leader: false,
            blocked_by: None,
            error: None,
        };
        Self {
            layout,
            relay: Relay::default(),
            fences: numbers.clone().map(|_| Fence::default()).collect(),
            leader: Fence::default(),
            states: watch::Sender::new(numbers.map(|_| BucketState::default()).collect()),
            report: Mutex::new(Report { is_operated: false, status, holders: Vec::new() }),
            longest_drain: Mutex::default(),
        }
    }

    /// Has a handover wait at least this long for the reconciles under way.
    pub(crate) fn allow_drain(&self, time: Duration) {
        let mut longest = self.longest_drain.lock();
        *longest = time.max(*longest);
    }

    pub(super) fn longest_drain(&self) -> Duration {
        *self.longest_drain.lock()
    }

    pub(super) fn fence(&self, bucket: Bucket) -> &Fence {
        match bucket {
            Bucket::Leader => &self.leader,
            Bucket::Objects(number) => self.fence_of(number),
        }
    }

    pub(crate) fn fence_of(&self, number: u16) -> &Fence {
        &self.fences[usize::from(number)]
    }

    /// The present states by number, and then each change. A slow reader gets only the latest.
    pub(crate) fn states(&self) -> impl futures::Stream<Item = Arc<[BucketState]>> + Send + use<> {
        let mut states = self.states.subscribe();
        states.mark_changed();
        futures::stream::unfold(states, async |mut states| {
            states.changed().await.ok()?;
            let latest = Arc::clone(&states.borrow_and_update());
            Some((latest, states))
        })
    }

    /// Who held the bucket's Lease when it was last seen.
    pub(crate) fn holder(&self, number: u16) -> Option<String> {
        self.report.lock().holders.get(usize::from(number))?.clone()
    }

    pub(super) fn status(&self) -> ShardingStatus {
        // The fences are asked, since they close by the clock even if the task that renews is stuck.
        let owned = self.fences.iter().map(|fence| u16::from(fence.is_open())).sum();
        ShardingStatus { owned, is_leader: self.leader.is_open(), ..self.report.lock().status.clone() }
    }

    pub(super) fn operate(self: &Arc<Self>) -> Result<Operation, Error> {
        if std::mem::replace(&mut self.report.lock().is_operated, true) {
            return Err(Error::AlreadyRunning);
        }
        Ok(Operation { buckets: Arc::clone(self), in_force: Orders::default() })
    }
}

/// The sole right to open the fences. Dropping it closes them.
pub(super) struct Operation {
    pub(super) buckets: Arc<Buckets>,
    in_force: Orders,
}

impl Operation {
    pub(super) fn enforce(&mut self, orders: Orders) {
        if orders == self.in_force {
            return;
        }
        let buckets = &self.buckets;
        let mut states = Vec::new();
        for bucket in buckets.layout.all_buckets() {
            let (fence, gate) = (buckets.fence(bucket), orders.gates.get(&bucket));
            let mut term = None;
            match (gate, orders.deadline) {
                (Some(Gate::Open), Some(deadline)) => term = Some(fence.open_unbroken_until(deadline)),
                (Some(Gate::Draining), Some(deadline)) => fence.drain_until(deadline),
                _ => fence.close(),
            }
            if bucket != Bucket::Leader {
                states.push(BucketState { term, is_held: gate.is_some() });
            }
        }

        let former = Arc::clone(&buckets.states.borrow());
        if *former != states {
            let changed = former.iter().zip(&states).filter(|(former, state)| former.term != state.term);
            let acquired = changed.filter(|(_, state)| state.term.is_some()).count();
            buckets.report.lock().status.acquisitions += acquired as u64;
            buckets.states.send_replace(states.into());
        }
        self.in_force = orders;
    }

    pub(super) fn report(
        &self,
        roster: &Roster,
        blocked_by: Option<&str>,
        error: Option<&str>,
        now: Instant,
    ) {
        let holder = |number| roster.holder(Bucket::Objects(number)).map(str::to_owned);
        let mut report = self.buckets.report.lock();
        report.holders = (0..self.buckets.layout.buckets).map(holder).collect();
        report.status.members = roster.live_members(now);
        report.status.blocked_by = blocked_by.map(str::to_owned);
        report.status.error = error.map(str::to_owned);
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        self.enforce(Orders::default());
        self.buckets.report.lock().is_operated = false;
    }
}
