//! Feeds a [`Replica`] with the Leases and the time, enforces its orders and sends its writes.

use std::{pin::pin, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube_client::{
    Api,
    api::{DeleteParams, PostParams, Preconditions},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::warn;

use super::{
    buckets::Operation,
    layout::{Bucket, LeaseId},
    lease_watch::{self, LeaseEvent},
    log::ReplicaLog,
    relay::Inbox,
    replica::{Replica, Write},
};
use crate::leadership::leader::{LeaderElection, campaign::Candidacy, no_answer};

/// Regular steps in each period of renewal. They notice what is due by the clock, and no deadline relies on them.
const STEPS_PER_PERIOD: u32 = 8;

/// Returns once the replica has retired, its reconciles have ended and its Leases are released. If the sender of
/// `candidacy` is just dropped, it returns at once and leaves them to expire.
pub(super) async fn take_part(
    election: &LeaderElection,
    mut operation: Operation,
    mut candidacy: watch::Receiver<Candidacy>,
) {
    let ((leases, group), timings) = (election.lease(), election.timings);
    let buckets = Arc::clone(&operation.buckets);
    let mut replica = Replica::new(buckets.layout, election.identity.clone(), timings, fastrand::Rng::new());
    let mut sights = pin!(lease_watch::watch(leases.clone(), group, timings.renew_deadline / 2));
    let mut requests = FuturesUnordered::new();
    let mut log = ReplicaLog::new(&election.qualified_name, timings.renew_deadline);
    let mut inbox = Inbox::new(&buckets.relay);
    let mut retired_since = None;
    loop {
        let (now, present) = (Instant::now(), *candidacy.borrow_and_update());
        let is_idle = |bucket| buckets.fence(bucket).is_drained();
        let (orders, mut writes) =
            replica.step(present, (now, Timestamp::now()), is_idle, buckets.longest_drain());
        log.tell(&replica, &orders, now);
        let leader = replica.roster().holder(Bucket::Leader).and_then(|holder| holder.rsplit_once('_'));
        let identity = leader.map(|(identity, _member)| identity).or(replica.blocked_by());
        election.status().follow_sharding(buckets.fence(Bucket::Leader), identity, log.error.as_deref());
        operation.enforce(orders);
        operation.report(replica.roster(), replica.blocked_by(), log.error.as_deref(), now);
        for write in &mut writes {
            if let (LeaseId::Member(id), Write::Put(lease)) = write {
                buckets.relay.put_on(lease, timings.lease_duration, now);
                inbox.own = Some(id.clone());
            }
        }
        requests.extend(writes.into_iter().map(|(id, write)| async move {
            let limit = timings.renewal_timeout();
            let result = timeout(limit, send(leases, id.name(group), write)).await;
            (id, result.unwrap_or_else(|_| Err(no_answer(limit))))
        }));

        // A reconcile that blocks its thread cannot be cancelled, and the Leases must outlast it.
        if present == Candidacy::Retired && buckets.layout.all_buckets().all(is_idle) {
            if replica.has_left() {
                return;
            }
            if now >= *retired_since.get_or_insert(now) + timings.renewal_timeout() {
                warn!(lease = election.qualified_name, "releasing the leases timed out; they will expire");
                return;
            }
        }

        let mut next_step = pin!(sleep(timings.shard_period() / STEPS_PER_PERIOD));
        let mut drains: FuturesUnordered<_> =
            replica.draining().map(|it| buckets.fence(it).drained()).collect();
        loop {
            tokio::select! {
                biased;
                changed = candidacy.changed() => if changed.is_ok() { break } else { return },
                () = &mut next_step => break,
                Some(()) = drains.next() => break,
                Some((id, result)) = requests.next() => log.note(Some(id), result),
                Some(event) = sights.next() => if observe(&mut replica, event, &mut log, &mut inbox) { break },
            }
        }
    }
}

/// Returns whether a step should follow at once.
fn observe(replica: &mut Replica, event: LeaseEvent, log: &mut ReplicaLog, inbox: &mut Inbox<'_>) -> bool {
    let now = Instant::now();
    inbox.read(&event);
    log.note(None, if let LeaseEvent::Failed(error) = &event { Err(error.clone()) } else { Ok(()) });
    match event {
        LeaseEvent::Listed(leases) => replica.handle_list(leases, now),
        LeaseEvent::Changed(id, lease) => {
            log.note(Some(id.clone()), Ok(()));
            return replica.handle_change(id, *lease, now);
        }
        LeaseEvent::Deleted(id) => {
            log.note(Some(id.clone()), Ok(()));
            replica.handle_deletion(&id, now);
        }
        LeaseEvent::Failed(_) => {}
    }
    true
}

/// A write that another replica has overtaken is no failure: the watch will show what came of it.
async fn send(leases: &Api<Lease>, name: String, write: Write) -> Result<(), String> {
    let result = match write {
        Write::Put(mut lease) if lease.metadata.resource_version.is_none() => {
            lease.metadata.name = Some(name);
            // Here "not found" means the namespace, which is a failure.
            return match leases.create(&PostParams::default(), &lease).await {
                Ok(_) => Ok(()),
                Err(kube_client::Error::Api(status)) if status.is_lost_race() => Ok(()),
                Err(error) => Err(error.to_string()),
            };
        }
        Write::Put(lease) => leases.replace(&name, &PostParams::default(), &lease).await.map(drop),
        Write::Delete(Lease { metadata, .. }) => {
            let unchanged = Preconditions { resource_version: metadata.resource_version, uid: metadata.uid };
            leases.delete(&name, &DeleteParams::default().preconditions(unchanged)).await.map(drop)
        }
    };
    match result {
        Ok(()) => Ok(()),
        Err(kube_client::Error::Api(status)) if status.is_lost_race() || status.is_not_found() => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}
