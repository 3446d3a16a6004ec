//! All that a controller has to do. Its inputs add to it, and its engine takes from it.

mod echoes;
pub(super) mod primary_clusters;
pub(super) mod suspensions;
pub(super) mod tombstones;

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Poll},
};

use futures::StreamExt;
use kube_client::{Resource, core::error_chain::panic_message};
use tokio::time::Instant;

use self::{
    echoes::Echoes,
    primary_clusters::{PrimaryClusters, is_namespaced},
    suspensions::Suspensions,
    tombstones::Tombstones,
};
use super::{
    RunnerError,
    gate::{shard::Shard, start::StartGate},
    queue::{Key, Lane, Queue},
};
use crate::{
    cache::{CacheId, Store},
    clusters::Cluster,
    leadership::sharding::{Relayed, ShardBy},
    object::{ObjectKey, ObjectRef},
    observe::{ControllerEvent, DropCause, Observers, ReconcileReason},
    reconcile::pass::OnDemand,
    watch::{moment::Moment, watcher},
};

/// Triggers for objects that do not exist wait in the queue, up to this many beyond the size of the caches.
const SPARE_ENTRIES: usize = 1024;

/// Something that went wrong in an input, and is to be reported.
pub(crate) enum InputFault {
    Watch(watcher::Error),
    Mapper(RunnerError),
}

pub(crate) struct Backlog<K> {
    pub(crate) queue: Queue<CacheId>,
    pub(crate) clusters: PrimaryClusters<K>,
    pub(crate) gate: StartGate,
    pub(crate) shard: Option<Shard>,
    pub(crate) echoes: Echoes,
    /// `None` for a controller without children.
    pub(crate) tombstones: Option<Tombstones<K>>,
    pub(crate) suspensions: Suspensions,
    /// `None` for a controller whose kinds are all declared.
    pub(crate) on_demand: Option<Arc<OnDemand>>,
    pub(crate) faults: Vec<InputFault>,
    pub(crate) observers: Arc<Observers>,
    has_warned_of_namespace: bool,
    /// The clusters that have left, and whose work is still to be dropped. That walks the whole queue, so it is done
    /// once for each batch of input.
    pub(crate) departed: BTreeSet<CacheId>,
    /// When the present batch of input began, which all its triggers count as their time.
    now: Instant,
    all_triggered: bool,
    prune_at: usize,
}

impl<K: Resource + 'static> Backlog<K> {
    pub(crate) fn new(
        queue: Queue<CacheId>,
        observers: Arc<Observers>,
        shard: Option<Shard>,
        tombstones: Option<Tombstones<K>>,
    ) -> Self {
        Self {
            queue,
            clusters: PrimaryClusters::default(),
            gate: StartGate::default(),
            shard,
            echoes: Echoes::default(),
            tombstones,
            suspensions: Suspensions::default(),
            on_demand: None,
            faults: Vec::new(),
            observers,
            has_warned_of_namespace: false,
            departed: BTreeSet::new(),
            now: Instant::now(),
            all_triggered: false,
            prune_at: SPARE_ENTRIES,
        }
    }

    pub(crate) fn begin_batch(&mut self, now: Instant) {
        self.now = now;
    }

    pub(crate) fn end_batch(&mut self) {
        if std::mem::take(&mut self.all_triggered) {
            let all = self
                .clusters
                .iter()
                .flat_map(|(id, primary)| primary.keys(id, |names| self.may_run(id, names)));
            self.trigger_in_background(all.collect(), &ReconcileReason::BulkReconcile);
        }
        self.prune();
    }

    fn trigger_in_background(&mut self, keys: Vec<Key<CacheId>>, reason: &ReconcileReason) {
        for key in keys {
            self.notify(key.cluster, key.names(), ControllerEvent::Triggered(reason));
            self.queue.trigger(key, Lane::Background, reason.clone(), self.now);
        }
    }

    /// False for an object that sharding gives to another replica, or has not yet given to this one.
    fn may_run(&self, id: CacheId, names: ObjectKey<'_>) -> bool {
        self.shard.as_ref().is_none_or(|shard| shard.may_run(&self.clusters, id, names))
    }

    /// Drops what is planned in the buckets whose term has ended, and has the clusters catch up with new terms.
    pub(crate) fn poll_buckets(&mut self, cx: &mut Context<'_>) {
        if let Some(shard) = &mut self.shard
            && shard.poll_terms(cx)
        {
            shard.review(self.clusters.iter().map(|(id, _)| id));
            self.suspensions.retain(|key| shard.may_run(&self.clusters, key.cluster, key.names()));
            if let Some(on_demand) = &self.on_demand {
                on_demand.retain(|cluster, names| {
                    self.clusters.id_of(cluster).is_some_and(|id| shard.may_run(&self.clusters, id, names))
                });
            }
            self.queue.retain(|key| {
                let may_run = shard.may_run(&self.clusters, key.cluster, key.names());
                if let Some(primary) = self.clusters.get(key.cluster).filter(|_| !may_run) {
                    let dropped = ControllerEvent::Dropped(&ReconcileReason::Unknown, DropCause::NotOwned);
                    self.observers.object_event(primary.cluster.name(), key.names(), dropped);
                }
                may_run
            });
        }
    }

    /// The caches of a sharded cluster show what other replicas wrote until `since`.
    pub(crate) fn shard_caught_up(&mut self, id: CacheId, since: Moment) {
        let (Some(shard), Some(primary)) = (&mut self.shard, self.clusters.get(id)) else { return };
        let is_acquired = shard.end_catch_up(id, &primary.cluster, since);
        let mut keys = primary.keys(id, &is_acquired);
        // They are reported by the replica that has them, and the former one has stopped.
        let undecodable =
            primary.store.undecodable_keys().into_iter().filter(move |key| is_acquired(key.as_key()));
        keys.extend(undecodable.map(|key| Key::new(id, key.as_key())));
        self.trigger_in_background(keys, &ReconcileReason::BucketAcquired);
    }

    pub(crate) fn cluster_joined(&mut self, id: CacheId, cluster: Cluster, store: Store<K>) {
        if let Some(tombstones) = &self.tombstones {
            tombstones.cluster_joined(id, &store);
        }
        self.clusters.insert(id, cluster, store);
    }

    /// Queues a run for each owner that was deleted past its finalizer.
    pub(crate) fn take_tombstones(&mut self, cx: &mut Context<'_>) {
        let Some(mut tombstones) = self.tombstones.take() else { return };
        let may_run = |backlog: &Self, key: &Key<CacheId>| {
            backlog.clusters.get(key.cluster).is_some() && backlog.may_run(key.cluster, key.names())
        };
        while let Some(key) = tombstones.poll_next(cx, |key| may_run(self, key)) {
            self.queue.trigger(key, Lane::Live, ReconcileReason::ObjectUpdated, self.now);
        }
        self.tombstones = Some(tombstones);
    }

    pub(crate) fn cluster_synced(&mut self, id: CacheId) {
        self.gate.add(id);
    }

    pub(crate) fn cluster_left(&mut self, id: CacheId) {
        let Some(cluster) = self.clusters.remove(id) else { return };
        self.observers.notify(|observer| observer.cluster_left(&self.observers.controller, cluster.name()));
        self.gate.remove(id, &cluster);
        self.shard.iter_mut().for_each(|shard| shard.cluster_left(id));
        self.tombstones.iter_mut().for_each(|tombstones| tombstones.cluster_left(id));
        self.suspensions.retain(|key| key.cluster != id);
        if let Some(on_demand) = &self.on_demand {
            on_demand.retain(|holders_cluster, _| holders_cluster != cluster.name());
        }
        self.departed.insert(id);
    }

    /// The clusters that have just passed the start gate.
    pub(crate) fn start_clusters(&mut self) -> Vec<CacheId> {
        let started = self.gate.take_startable(|id| self.clusters.get(id).map(|primary| &primary.cluster));
        started.iter().for_each(|id| self.clusters.mark_started(*id));
        self.shard.iter_mut().for_each(|shard| shard.review(started.iter().copied()));
        started
    }

    /// One of the controller's own objects was listed or changed. Without a `lane`, its store is asked which it was.
    ///
    /// `fingerprint` gives that of the new state, unless the change may hide others.
    pub(crate) fn object_changed(
        &mut self,
        id: CacheId,
        names: ObjectKey<'_>,
        lane: Option<Lane>,
        fingerprint: impl FnOnce() -> Option<u64>,
    ) {
        let Some(primary) = self.clusters.get(id) else { return };
        let lane =
            lane.unwrap_or_else(|| if primary.store.is_listing() { Lane::Background } else { Lane::Live });
        let key = Key::new(id, names);
        let may_be_echo =
            lane == Lane::Live && (self.echoes.expects_any(&key) || self.queue.is_running(&key));
        let fingerprint = may_be_echo.then(fingerprint).flatten();
        self.clusters.note_change();
        if fingerprint.is_some_and(|fingerprint| self.echoes.take(&key, fingerprint)) {
            return self.drop_change(id, names, DropCause::OwnWrite);
        }
        self.echoes.forget(&key);
        if !self.may_run(id, names) {
            return;
        }
        self.notify(id, names, ControllerEvent::Triggered(&ReconcileReason::ObjectUpdated));
        match fingerprint {
            None => self.queue.trigger(key, lane, ReconcileReason::ObjectUpdated, self.now),
            Some(fingerprint) => self.queue.trigger_by_change(key, lane, fingerprint, self.now),
        }
    }

    /// A change of one of the controller's own objects leads to no run.
    pub(crate) fn drop_change(&self, id: CacheId, names: ObjectKey<'_>, cause: DropCause) {
        self.notify(id, names, ControllerEvent::Dropped(&ReconcileReason::ObjectUpdated, cause));
    }

    pub(crate) fn notify(&self, id: CacheId, names: ObjectKey<'_>, event: ControllerEvent<'_>) {
        // Every trigger comes by here, and without an observer only a dropped one is worth the lookup.
        if (!self.observers.is_empty() || matches!(event, ControllerEvent::Dropped(..)))
            && let Some(primary) = self.clusters.get(id)
        {
            self.observers.object_event(primary.cluster.name(), names, event);
        }
    }

    pub(crate) fn object_deleted(&mut self, id: CacheId, names: ObjectKey<'_>) {
        let key = Key::new(id, names);
        self.echoes.forget(&key);
        // The name may have been taken again, by an object that has triggers of its own.
        if !self.clusters.holds(&key) {
            self.notify(id, names, ControllerEvent::Deleted);
            self.forget_object(&key);
            if !self.tombstones.as_ref().is_some_and(|all| all.contains(&key)) {
                self.queue.forget(&key);
            }
        }
        self.clusters.note_change();
    }

    /// Drops what was kept from one run to the next for an object that does not exist.
    pub(crate) fn forget_object(&mut self, key: &Key<CacheId>) {
        self.suspensions.forget(key);
        if let (Some(on_demand), Some(primary)) = (&self.on_demand, self.clusters.get(key.cluster)) {
            on_demand.release(primary.cluster.name(), key.names());
        }
    }

    /// Something else asks for an object. Without a `lane`, that is start-up work until the object's cluster has started.
    pub(crate) fn trigger(
        &mut self,
        target: &ObjectRef<K>,
        reason: &ReconcileReason,
        origin: Option<&Cluster>,
        lane: Option<Lane>,
    ) {
        self.warn_of_missing_namespace(target, reason);
        let keys = self.clusters.resolve(target, origin);
        // Another replica has the same watches, but it may never hear of a trigger of the program's own.
        let is_local = matches!(reason, ReconcileReason::Unknown | ReconcileReason::Custom { .. });
        if is_local && self.may_be_for_others(target, &keys) {
            let ObjectRef { name, namespace, extra, .. } = target;
            let object = Some((extra.cluster.clone(), namespace.clone(), name.clone()));
            self.relay(Relayed::Trigger { kind: self.observers.kind.kind.clone(), object });
        }
        if keys.is_empty() {
            let cluster = target.extra.cluster.as_deref().or(origin.map(Cluster::name)).unwrap_or_default();
            let names = (target.namespace.as_deref(), &*target.name);
            self.observers.object_event(
                cluster,
                names,
                ControllerEvent::Dropped(reason, DropCause::NoCluster),
            );
        }
        for key in keys {
            if !self.may_run(key.cluster, key.names()) {
                if is_local {
                    self.notify(
                        key.cluster,
                        key.names(),
                        ControllerEvent::Dropped(reason, DropCause::NotOwned),
                    );
                }
                continue;
            }
            self.notify(key.cluster, key.names(), ControllerEvent::Triggered(reason));
            let has_started = self.clusters.get(key.cluster).is_some_and(|primary| primary.started);
            let lane = lane.unwrap_or(if has_started { Lane::Live } else { Lane::Background });
            self.queue.trigger(key, lane, reason.clone(), self.now);
        }
    }

    /// `keys` are those that `target` stands for on this replica.
    fn may_be_for_others(&self, target: &ObjectRef<K>, keys: &[Key<CacheId>]) -> bool {
        let Some(shard) = &self.shard else { return false };
        let has_unknown_clusters =
            shard.buckets.layout.by == ShardBy::Cluster && target.extra.cluster.is_none();
        has_unknown_clusters
            || keys.is_empty()
            || keys.iter().any(|key| !self.may_run(key.cluster, key.names()))
    }

    fn relay(&self, trigger: Relayed) {
        if let Some(shard) = &self.shard {
            shard.buckets.relay.send(trigger);
        }
    }

    /// Queues those of this replica's objects that other replicas were told to reconcile.
    pub(crate) fn take_relayed(&mut self, cx: &mut Context<'_>, dyntype: &K::DynamicType)
    where
        K::DynamicType: Clone,
    {
        while let Some(Poll::Ready(Some(relayed))) =
            self.shard.as_mut().map(|it| it.relayed.poll_next_unpin(cx))
        {
            let (cluster, namespace, name) = match relayed {
                Relayed::Trigger { kind, .. } if kind != self.observers.kind.kind => continue,
                Relayed::Trigger { object: Some(object), .. } => object,
                Relayed::Trigger { object: None, .. } | Relayed::Missed => {
                    self.trigger_all();
                    continue;
                }
            };
            let mut target = ObjectRef::new_with(&name, dyntype.clone());
            (target.extra.cluster, target.namespace) = (cluster, namespace);
            let reason = ReconcileReason::Custom { reason: "triggered on another replica".to_owned() };
            for key in self.clusters.resolve(&target, None) {
                if self.may_run(key.cluster, key.names()) {
                    self.notify(key.cluster, key.names(), ControllerEvent::Triggered(&reason));
                    self.queue.trigger(key, Lane::Live, reason.clone(), self.now);
                }
            }
        }
    }

    /// The program asks for every object, on whichever replica.
    pub(crate) fn trigger_all_everywhere(&mut self) {
        self.trigger_all();
        self.relay(Relayed::Trigger { kind: self.observers.kind.kind.clone(), object: None });
    }

    fn warn_of_missing_namespace(&mut self, target: &ObjectRef<K>, trigger: &ReconcileReason) {
        let lacks_namespace = is_namespaced::<K>() && target.namespace.as_deref().is_none_or(str::is_empty);
        if lacks_namespace && !std::mem::replace(&mut self.has_warned_of_namespace, true) {
            tracing::warn!(
                kind = self.observers.kind.kind,
                name = target.name,
                %trigger,
                "a mapper or trigger names an object of a namespaced kind without its namespace, so nothing is \
                 reconciled. Use `ObjectRef::new(name).within(namespace)`. This is logged once for each controller"
            );
        }
    }

    /// Runs a user's mapper, and triggers what it names.
    pub(crate) fn trigger_mapped<I: IntoIterator<Item = ObjectRef<K>>>(
        &mut self,
        mapper: impl FnOnce() -> I,
        reason: impl FnOnce() -> ReconcileReason,
        origin: Option<&Cluster>,
        lane: Option<Lane>,
    ) {
        match catch_unwind(AssertUnwindSafe(|| Vec::from_iter(mapper()))) {
            Ok(targets) if targets.is_empty() => {}
            Ok(targets) => {
                let reason = reason();
                targets.iter().for_each(|target| self.trigger(target, &reason, origin, lane));
            }
            Err(panic) => {
                self.faults.push(InputFault::Mapper(RunnerError::MapperPanicked(panic_message(&*panic))));
                self.trigger_all();
            }
        }
    }

    /// Triggers every cached object, once for the whole batch.
    pub(crate) fn trigger_all(&mut self) {
        self.all_triggered = true;
    }

    /// An informer's watch failed, and has logged that.
    pub(crate) fn watch_failed(&mut self, error: watcher::Error) {
        self.faults.push(InputFault::Watch(error));
    }

    /// A program's own stream yielded an error, which nothing in this crate has logged.
    pub(crate) fn stream_failed(&mut self, error: watcher::Error) {
        tracing::warn!(%error, "watch error");
        self.watch_failed(error);
    }

    /// Keeps the queue bounded while nothing runs, as on a standby, and objects come and go.
    fn prune(&mut self) {
        if self.queue.len() <= self.prune_at {
            return;
        }
        self.prune_at = 2 * self.clusters.count_objects() + SPARE_ENTRIES;
        if self.queue.len() > self.prune_at {
            let has_tombstone =
                |key: &Key<CacheId>| self.tombstones.as_ref().is_some_and(|all| all.contains(key));
            self.queue.retain(|key| self.clusters.holds(key) || has_tombstone(key));
            // Undecodable objects stay too, and are not among those counted.
            self.prune_at = self.prune_at.max(2 * self.queue.len());
        }
    }
}
