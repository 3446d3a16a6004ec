//! The waits of one controller for its caches: of objects after their writes, and of clusters after a takeover.
//!
//! The waits are polled on the controller's task, before it starts runs. So when a change both triggers an object and
//! makes it wait, the object does not slip through.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use hashbrown::{HashMap, HashSet};
use kube_client::Resource;
use tokio::time::Instant;

use super::start::Blocker;
use crate::{
    cache::{AnyCache, CacheId, ScopedCache, caches_on},
    clusters::Cluster,
    consistency::{CaughtUp, Distance, LateOutcome, WaitCounts, catch_up_with_server},
    controller::{
        backlog::{Backlog, primary_clusters::PrimaryCluster},
        queue::{Key, Lane},
    },
    observe::ReconcileReason,
    watch::moment::Moment,
};

/// Beyond this many, what comes of a write after its wait is not followed.
const MAX_LATE_OUTCOMES: usize = 4096;

enum Ended {
    Wait(Key<CacheId>, CaughtUp),
    LateOutcome(Key<CacheId>, LateOutcome),
    Takeover(CacheId, Moment),
    BucketTakeover(CacheId, Moment),
}

#[derive(Default)]
pub(crate) struct Holds {
    pending: FuturesUnordered<BoxFuture<'static, Ended>>,
    /// For each cluster with objects that wait, its name and their number.
    waiting: HashMap<CacheId, (String, usize)>,
    late_outcomes: usize,
    /// When this replica last took over from another, if it may have.
    takeover: Option<Moment>,
    pub(crate) counts: Arc<WaitCounts>,
}

impl Holds {
    /// Keeps an object of `cluster` from running until `wait` ends.
    pub(crate) fn hold<K: Resource + 'static>(
        &mut self,
        key: Key<CacheId>,
        cluster: &str,
        mut wait: BoxFuture<'static, CaughtUp>,
        backlog: &mut Backlog<K>,
    ) {
        // Most writes concern no cache, or have reached it already.
        if let Some(end) = (&mut wait).now_or_never() {
            return self.follow_up(key, end, backlog);
        }
        if backlog.clusters.get(key.cluster).is_none() {
            backlog.gate.block(Blocker::FormerRun(cluster.to_owned()));
        }
        self.waiting.entry(key.cluster).or_insert_with(|| (cluster.to_owned(), 0)).1 += 1;
        backlog.queue.hold(key.clone());
        self.pending.push(wait.map(|end| Ended::Wait(key, end)).boxed());
    }

    /// A cluster has left. If it returns, as after a rotation, its objects have new keys, so it waits as a whole.
    pub(crate) fn cluster_left<K>(&self, id: CacheId, backlog: &mut Backlog<K>) {
        if let Some((name, count)) = self.waiting.get(&id) {
            (0..*count).for_each(|_| backlog.gate.block(Blocker::FormerRun(name.clone())));
        }
    }

    pub(crate) fn has_taken_over_since(&self, moment: Moment) -> bool {
        self.takeover >= Some(moment)
    }

    /// Another replica may have written until `since`. Stops all clusters until their caches show that.
    pub(crate) fn take_over<K: Resource + Send + Sync + 'static>(
        &mut self,
        since: Moment,
        inputs: impl FnOnce() -> Vec<Cluster>,
        backlog: &mut Backlog<K>,
    ) {
        self.takeover = Some(since);
        let started = backlog.clusters.iter().filter(|(_, primary)| primary.started);
        let started: Vec<CacheId> = started.map(|(id, _)| id).collect();
        started.iter().for_each(|id| backlog.queue.close(*id));
        self.open(started, inputs, backlog);
    }

    /// Lets clusters run, after a takeover once they have caught up. `inputs` gives the clusters of all inputs.
    pub(crate) fn open<K: Resource + Send + Sync + 'static>(
        &mut self,
        ids: Vec<CacheId>,
        inputs: impl FnOnce() -> Vec<Cluster>,
        backlog: &mut Backlog<K>,
    ) {
        let Some(since) = self.takeover.filter(|_| !ids.is_empty()) else {
            return ids.into_iter().for_each(|id| backlog.queue.open(id));
        };
        let clusters = ids.into_iter().map(|id| (id, since)).collect();
        self.catch_up(clusters, inputs, backlog, Ended::Takeover);
    }

    /// Has those of a sharded controller's clusters catch up in which the replica has gained a bucket.
    pub(crate) fn take_over_buckets<K: Resource + Send + Sync + 'static>(
        &mut self,
        inputs: impl FnOnce() -> Vec<Cluster>,
        backlog: &mut Backlog<K>,
        waits: bool,
    ) {
        let Some(shard) = &mut backlog.shard else { return };
        // Another cluster's objects may run before this one has caught up. What they read here must know that it is behind.
        let clusters = shard.begin_catch_ups(&backlog.clusters, |primary, since| {
            if waits {
                let controls = caches_beside(primary).filter_map(|(cache, _)| cache.progress().control);
                controls.for_each(|control| control.want_list_after(since));
            }
        });
        if !waits {
            clusters.into_iter().for_each(|(id, since)| backlog.shard_caught_up(id, since));
        } else if !clusters.is_empty() {
            self.catch_up(clusters, inputs, backlog, Ended::BucketTakeover);
        }
    }

    /// Waits for each cluster until the caches that its reconciles may read show all writes up to its moment.
    fn catch_up<K: Resource + Send + Sync + 'static>(
        &mut self,
        clusters: Vec<(CacheId, Moment)>,
        inputs: impl FnOnce() -> Vec<Cluster>,
        backlog: &Backlog<K>,
        ended: fn(CacheId, Moment) -> Ended,
    ) {
        // Every primary cluster may have written to these. Another primary cluster holds up only itself.
        let mut known: HashSet<_> =
            backlog.clusters.iter().filter_map(|(_, it)| it.cluster.server_id()).collect();
        let servers = inputs().into_iter().filter_map(|cluster| cluster.server_id());
        let elsewhere: Vec<ScopedCache> = servers
            .filter(|server| known.insert(*server))
            .flat_map(|server| caches_on(server, None))
            .collect();

        for (id, since) in clusters {
            let Some(primary) = backlog.clusters.get(id) else { continue };
            let far =
                elsewhere.iter().map(|it| (it.cache.clone(), it.scope.to_string(), Distance::OtherCluster));
            let near = caches_beside(primary).map(|(cache, watch)| (cache, watch, Distance::SameCluster));
            let own = Vec::from_iter(primary.store.any_caches());
            let wait = catch_up_with_server(near.chain(far).collect(), own, since, Arc::clone(&self.counts));
            self.pending.push(wait.map(move |()| ended(id, since)).boxed());
        }
    }

    /// Acts on the end of one wait.
    pub(crate) fn poll_one<K: Resource + 'static>(
        &mut self,
        cx: &mut Context<'_>,
        backlog: &mut Backlog<K>,
    ) -> Poll<()> {
        let Some(ended) = ready!(self.pending.poll_next_unpin(cx)) else { return Poll::Pending };
        match ended {
            Ended::Wait(key, end) => {
                self.release(&key, backlog);
                self.follow_up(key, end, backlog);
            }
            Ended::LateOutcome(key, late_outcome) => {
                self.late_outcomes -= 1;
                let cluster = backlog.clusters.get(key.cluster).map(|primary| primary.cluster.clone());
                match (late_outcome, cluster) {
                    (LateOutcome::Undone, _) => run_again(key, backlog),
                    (LateOutcome::Stale(wait), Some(cluster)) => {
                        self.hold(key, cluster.name(), wait, backlog)
                    }
                    (LateOutcome::Stale(_) | LateOutcome::Nothing, _) => {}
                }
            }
            Ended::Takeover(id, since) => {
                if self.takeover == Some(since) && backlog.clusters.get(id).is_some() {
                    backlog.queue.open(id);
                }
            }
            Ended::BucketTakeover(id, since) => backlog.shard_caught_up(id, since),
        }
        Poll::Ready(())
    }

    fn release<K>(&mut self, key: &Key<CacheId>, backlog: &mut Backlog<K>) {
        backlog.queue.release(key);
        let Some((name, count)) = self.waiting.get_mut(&key.cluster) else { return };
        if backlog.clusters.get(key.cluster).is_none() {
            backlog.gate.unblock(&Blocker::FormerRun(name.clone()));
        }
        *count -= 1;
        if *count == 0 {
            self.waiting.remove(&key.cluster);
        }
    }

    fn follow_up<K: Resource + 'static>(
        &mut self,
        key: Key<CacheId>,
        end: CaughtUp,
        backlog: &mut Backlog<K>,
    ) {
        for late_outcome in end.late_outcome.into_iter().take(MAX_LATE_OUTCOMES - self.late_outcomes) {
            let key = key.clone();
            self.late_outcomes += 1;
            self.pending.push(late_outcome.map(|late_outcome| Ended::LateOutcome(key, late_outcome)).boxed());
        }
        if end.was_undone {
            run_again(key, backlog);
        }
    }
}

fn run_again<K: Resource + 'static>(key: Key<CacheId>, backlog: &mut Backlog<K>) {
    if backlog.clusters.holds(&key) {
        let reason = ReconcileReason::Custom { reason: "a write of the last run is gone".to_owned() };
        backlog.queue.trigger(key, Lane::Live, reason, Instant::now());
    }
}

/// The informers on a primary cluster's server, and its own store, which may be a reflector's.
fn caches_beside<K: Resource + Send + Sync + 'static>(
    primary: &PrimaryCluster<K>,
) -> impl Iterator<Item = (Arc<dyn AnyCache>, String)> {
    let informers = primary.cluster.server_id().map(|server| caches_on(server, primary.cluster.namespace()));
    let mut caches: Vec<_> =
        informers.into_iter().flatten().map(|it| (it.cache, it.scope.to_string())).collect();
    for own in primary.store.any_caches() {
        if !caches.iter().any(|(cache, _)| Arc::ptr_eq(cache, &own)) {
            caches.push((own, "the controller's own objects".to_owned()));
        }
    }
    caches.into_iter()
}
