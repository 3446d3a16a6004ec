//! Joins, renews and leaves, and deletes the Leases that nobody needs any more.

use kube_client::ResourceExt;

use super::{Replica, Step};
use crate::leadership::{
    leader::campaign::Candidacy,
    sharding::{
        layout::{Bucket, LeaseId},
        roster::{LEAVING, is_leaving},
    },
};

impl Replica {
    pub(super) fn keep_membership(&mut self, step: &mut Step) {
        let id = LeaseId::Member(self.membership.id.clone());
        let wants_to_leave = step.candidacy != Candidacy::Able;
        let may_go = !step.is_on_probation && self.holdings.is_empty() && !self.may_be_moving_buckets();
        let must_write = match self.lease(&id) {
            None => !wants_to_leave && self.holds_group(),
            Some(_) if wants_to_leave && may_go => return self.delete(step, id),
            Some(lease) => is_leaving(lease) != wants_to_leave || self.membership.is_renewal_due(step.now),
        };
        if must_write {
            let now = step.now;
            self.put(step, id, |this, lease, wall_clock| {
                this.membership.handle_sent(now);
                lease.spec = Some(this.membership.records.claim(lease.spec.take(), wall_clock));
                if wants_to_leave {
                    lease.annotations_mut().insert(LEAVING.to_owned(), "true".to_owned());
                } else {
                    lease.annotations_mut().remove(LEAVING);
                }
            });
        }
    }

    pub(super) fn keep_group(&mut self, step: &mut Step) {
        let is_ours = self.holds_group();
        let must_claim = match is_ours {
            true => self.is_member() && self.membership.is_group_renewal_due(step.now),
            false => self.blocked_by.is_none() && (step.candidacy == Candidacy::Able || self.is_member()),
        };
        if must_claim {
            self.put(step, LeaseId::Group, |this, lease, wall_clock| {
                // Members with longer timings rely on the duration that they have written.
                let promised =
                    lease.spec.as_ref().filter(|_| is_ours).and_then(|it| it.lease_duration_seconds);
                let mut record = this.group_candidate.claim(lease.spec.take(), wall_clock);
                record.lease_duration_seconds = record.lease_duration_seconds.max(promised);
                lease.spec = Some(record);
            });
        }

        // A replica that joins meanwhile works only after a renewal that follows its own Lease. Either that renewal has
        // been seen here, and so has the member, or it makes this write fail.
        let is_deserted = || {
            self.roster.members.is_empty()
                && self.roster.buckets().all(|it| self.roster.is_free(it, step.now))
        };
        if is_ours && step.candidacy == Candidacy::Retired && is_deserted() {
            self.release(step, LeaseId::Group);
        }
    }

    /// Deletes the Leases of dead members, and those of buckets that only an earlier layout had.
    ///
    /// The delete of a member fails if it has renewed after all, so a late watch cannot make it take a live member's work.
    pub(super) fn clean_up(&mut self, step: &mut Step) {
        // After an outage of the server nobody has renewed, so everyone gets a whole duration anew.
        let Some(working_since) = self.working_since else { return };
        let dead = self.roster.members.iter().filter(|(id, member)| {
            **id != self.membership.id && step.now >= member.seen.max(working_since) + member.duration
        });
        let surplus = self.roster.buckets().find(|bucket| {
            *bucket >= Bucket::Objects(self.layout.buckets)
                && self.roster.bucket(*bucket).is_some()
                && self.roster.is_free(*bucket, step.now)
        });
        let dead = dead.map(|(id, _)| LeaseId::Member(id.clone()));
        for id in dead.chain(surplus.map(LeaseId::Bucket)).collect::<Vec<_>>() {
            self.delete(step, id);
        }
    }
}
