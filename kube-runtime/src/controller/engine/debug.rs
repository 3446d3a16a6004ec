//! Answers the [queries](crate::observe::Monitor::query) of a monitor.

use kube_client::Resource;
use tokio::time::Instant;

use crate::{
    cache::CacheId,
    controller::{
        backlog::{Backlog, suspensions::Suspension},
        gate::{rate_limit::RateLimit, shard::Refusal},
        queue::{Key, Position},
    },
    observe::{DebugQuery, QueueState, Wait},
};

/// `halt` is what keeps all objects from starting, if anything does.
pub(super) fn answer<K: Resource + 'static>(
    query: DebugQuery,
    backlog: &Backlog<K>,
    halt: Option<Wait>,
    rate_limit: Option<&RateLimit>,
) -> Vec<QueueState> {
    let keys: Vec<_> = match query {
        DebugQuery::LongestWaiting(count) => backlog.queue.longest_wanted(count),
        DebugQuery::Object(namespace, name) => {
            let keys = backlog.clusters.iter().map(|(id, _)| Key::new(id, (namespace.as_deref(), &name)));
            keys.filter(|key| backlog.clusters.holds(key)).collect()
        }
    };
    keys.iter().filter_map(|key| state_of(backlog, key, halt.clone(), rate_limit)).collect()
}

fn state_of<K>(
    backlog: &Backlog<K>,
    key: &Key<CacheId>,
    halt: Option<Wait>,
    rate_limit: Option<&RateLimit>,
) -> Option<QueueState> {
    let (primary, now) = (backlog.clusters.get(key.cluster)?, Instant::now());
    let (position, wanted_since) = backlog.queue.position(key);
    let refusal = backlog.shard.as_ref().and_then(|shard| {
        Some(match shard.check(key.cluster, &primary.cluster, key.names()).err()? {
            Refusal::NotOwned(number) => Wait::Bucket { number, holder: shard.buckets.holder(number) },
            Refusal::CatchingUp if primary.started => Wait::Takeover,
            Refusal::CatchingUp => Wait::Sync,
        })
    });
    let suspension = backlog.suspensions.of(key, now).map(|suspension| match suspension {
        Suspension::Paused => Wait::Paused,
        Suspension::NotYet(left) => Wait::NotBefore(left),
    });
    let wait = match (position, halt.or(refusal).or(suspension)) {
        (Position::Running, _) => Wait::Run,
        (_, Some(halt)) => halt,
        _ if !primary.started => Wait::Sync,
        (Position::Idle, _) => Wait::Trigger,
        (Position::Debounce(due), _) => Wait::Debounce(due - now),
        (Position::Requeue(due), _) => Wait::Requeue(due - now),
        (Position::Retry(due), _) => Wait::Retry(due - now),
        (Position::Held, _) => Wait::OwnWrites,
        (Position::Closed, _) => Wait::Takeover,
        (Position::Ready, _) => match rate_limit.and_then(|limit| limit.exhausted_until(now)) {
            Some(_) => Wait::RateLimit,
            None => Wait::Slot,
        },
    };
    let (namespace, name) = key.names();
    Some(QueueState {
        cluster: primary.cluster.name().to_owned(),
        namespace: namespace.map(str::to_owned),
        name: name.to_owned(),
        wait,
        triggered_for: wanted_since.map(|since| now - since),
    })
}
