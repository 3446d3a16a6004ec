//! The Leases of the members and the buckets, as one watch has shown them. No I/O and no clock.
//!
//! A bucket's Lease is not renewed: it holds for as long as its holder's own Lease does. The times in a Lease come from
//! another clock, so a member's time runs from when its last renewal was *seen*.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube_client::ResourceExt;
use tokio::time::Instant;

use super::layout::{Bucket, LeaseId, MemberId};
use crate::leadership::leader::record;

/// On the Lease of a member that wants no buckets.
pub(super) const LEAVING: &str = "kube-runtime/leaving";

pub(super) fn holder_of(lease: &Lease) -> Option<&str> {
    record::holder(lease.spec.as_ref()?)
}

pub(super) fn stated_duration(lease: &Lease) -> Option<Duration> {
    record::stated_duration(lease.spec.as_ref()?)
}

pub(super) fn is_leaving(lease: &Lease) -> bool {
    lease.annotations().contains_key(LEAVING)
}

/// Whether a change of a Lease is a renewal, and not just an edit such as a new label.
pub(super) fn is_renewal(former: Option<&Lease>, lease: &Lease) -> bool {
    let renew_time = |lease: &Lease| lease.spec.as_ref()?.renew_time.clone();
    former.is_none_or(|former| renew_time(former) != renew_time(lease))
}

pub(super) struct MemberRecord {
    pub(super) lease: Lease,
    /// When its last renewal was seen.
    pub(super) seen: Instant,
    pub(super) duration: Duration,
}

struct BucketRecord {
    /// `None` if it was deleted while it was held.
    lease: Option<Lease>,
    /// When the last holder has stopped for certain, if it is no member.
    abandoned_at: Instant,
}

pub(super) struct Roster {
    /// For a Lease that states none.
    default_duration: Duration,
    pub(super) members: BTreeMap<MemberId, MemberRecord>,
    buckets: BTreeMap<Bucket, BucketRecord>,
}

impl Roster {
    pub(super) fn new(default_duration: Duration) -> Self {
        Self { default_duration, members: BTreeMap::new(), buckets: BTreeMap::new() }
    }

    pub(super) fn put_member(&mut self, id: MemberId, lease: Lease, now: Instant) {
        let former = self.members.get(&id).filter(|former| !is_renewal(Some(&former.lease), &lease));
        let (seen, duration) = match former {
            Some(former) => (former.seen, former.duration),
            None => (now, self.duration_of(&lease)),
        };
        self.members.insert(id, MemberRecord { lease, seen, duration });
    }

    /// Deleting its Lease does not stop a member at once. `unseen_until` is set if renewals up to then may have been
    /// missed.
    pub(super) fn remove_member(&mut self, id: &MemberId, unseen_until: Option<Instant>) {
        let Some(member) = self.members.remove(id) else { return };
        for bucket in self.buckets.values_mut() {
            if bucket.lease.as_ref().and_then(holder_of).and_then(MemberId::of_holder).as_ref() == Some(id) {
                bucket.abandoned_at = unseen_until.unwrap_or(member.seen) + member.duration;
            }
        }
    }

    pub(super) fn put_bucket(&mut self, bucket: Bucket, lease: Lease, now: Instant) {
        let abandoned_at = holder_of(&lease).map_or(now, |_| now + self.duration_of(&lease));
        self.buckets.insert(bucket, BucketRecord { lease: Some(lease), abandoned_at });
    }

    /// The holder of a deleted Lease goes on until it hears of that, which is within its renew deadline.
    pub(super) fn remove_bucket(&mut self, bucket: Bucket, now: Instant) {
        let Some(lease) = self.bucket(bucket) else { return };
        match holder_of(lease).map(|_| now + self.duration_of(lease)) {
            Some(abandoned_at) => self.buckets.insert(bucket, BucketRecord { lease: None, abandoned_at }),
            None => self.buckets.remove(&bucket),
        };
    }

    fn duration_of(&self, lease: &Lease) -> Duration {
        stated_duration(lease).unwrap_or(self.default_duration)
    }

    pub(super) fn live_members(&self, now: Instant) -> usize {
        self.members.values().filter(|member| now < member.seen + member.duration).count()
    }

    pub(super) fn member(&self, id: &MemberId) -> Option<&Lease> {
        Some(&self.members.get(id)?.lease)
    }

    pub(super) fn bucket(&self, bucket: Bucket) -> Option<&Lease> {
        self.buckets.get(&bucket)?.lease.as_ref()
    }

    pub(super) fn holder(&self, bucket: Bucket) -> Option<&str> {
        holder_of(self.bucket(bucket)?)
    }

    /// The bucket's holder, if that is still a member.
    pub(super) fn member_holding(&self, bucket: Bucket) -> Option<MemberId> {
        MemberId::of_holder(self.holder(bucket)?).filter(|id| self.members.contains_key(id))
    }

    /// Whether no replica can be working on the bucket.
    pub(super) fn is_free(&self, bucket: Bucket, now: Instant) -> bool {
        let is_abandoned = self.buckets.get(&bucket).is_none_or(|record| now >= record.abandoned_at);
        is_abandoned && self.member_holding(bucket).is_none()
    }

    /// Those that have a Lease or had one, of any layout.
    pub(super) fn buckets(&self) -> impl Iterator<Item = Bucket> {
        self.buckets.keys().copied()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = LeaseId> {
        self.members.keys().cloned().map(LeaseId::Member).chain(self.buckets().map(LeaseId::Bucket))
    }
}
