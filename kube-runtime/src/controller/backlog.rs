//! All that a controller has to do. Its inputs add to it, and its engine takes from it.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    task::{Context, Poll},
};

use futures::StreamExt;
use kube_client::Resource;
use tokio::time::Instant;

use super::{
    ReconcileReason, RunnerError,
    echoes::Echoes,
    error::panic_message,
    narration::{DropCause, Happening, Narrator},
    primary_clusters::{PrimaryClusters, is_namespaced},
    queue::{Key, Lane, Queue},
    shard::Shard,
    start_gate::StartGate,
    tombstones::Tombstones,
};
use crate::{
    cache::{CacheId, Store},
    cluster::Cluster,
    moment::Moment,
    object_ref::{ObjectKey, ObjectRef},
    sharding::{Relayed, ShardBy},
    watcher,
};

/// Triggers for objects that do not exist wait in the queue, up to this many beyond the size of the caches.
const SPARE_ENTRIES: usize = 1024;

/// Something that went wrong in an input, and is to be reported.
pub(super) enum InputFault {
    Watch(watcher::Error),
    Mapper(RunnerError),
}

pub(super) struct Backlog<K> {
    pub(super) queue: Queue<CacheId>,
    pub(super) clusters: PrimaryClusters<K>,
    pub(super) gate: StartGate,
    pub(super) shard: Option<Shard>,
    pub(super) echoes: Echoes,
    /// `None` for a controller without children.
    pub(super) tombstones: Option<Tombstones<K>>,
    pub(super) faults: Vec<InputFault>,
    pub(super) narrator: Narrator,
    has_warned_of_namespace: bool,
    /// The clusters that have left, and whose work is still to be dropped. That walks the whole queue, so it is done
    /// once for each batch of input.
    pub(super) departed: BTreeSet<CacheId>,
    /// When the present batch of input began, which all its triggers count as their time.
    now: Instant,
    all_triggered: bool,
    prune_at: usize,
}

impl<K: Resource + 'static> Backlog<K> {
    pub(super) fn new(
        queue: Queue<CacheId>,
        narrator: Narrator,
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
            faults: Vec::new(),
            narrator,
            has_warned_of_namespace: false,
            departed: BTreeSet::new(),
            now: Instant::now(),
            all_triggered: false,
            prune_at: SPARE_ENTRIES,
        }
    }

    pub(super) fn begin_batch(&mut self, now: Instant) {
        self.now = now;
    }

    pub(super) fn end_batch(&mut self) {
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
            self.tell(key.cluster, key.names(), Happening::Triggered(reason));
            self.queue.trigger(key, Lane::Background, reason.clone(), self.now);
        }
    }

    /// False for an object that sharding gives to another replica, or has not yet given to this one.
    fn may_run(&self, id: CacheId, names: ObjectKey<'_>) -> bool {
        self.shard.as_ref().is_none_or(|shard| shard.may_run(&self.clusters, id, names))
    }

    /// Drops what is planned in the buckets whose term has ended, and has the clusters catch up with new terms.
    pub(super) fn poll_buckets(&mut self, cx: &mut Context<'_>) {
        if let Some(shard) = &mut self.shard
            && shard.poll_terms(cx)
        {
            shard.review(self.clusters.iter().map(|(id, _)| id));
            self.queue.retain(|key| {
                let may_run = shard.may_run(&self.clusters, key.cluster, key.names());
                if let Some(primary) = self.clusters.get(key.cluster).filter(|_| !may_run) {
                    let dropped = Happening::Dropped(&ReconcileReason::Unknown, DropCause::NotOwned);
                    self.narrator.tell(primary.cluster.name(), key.names(), dropped);
                }
                may_run
            });
        }
    }

    /// The caches of a sharded cluster show what other replicas wrote until `since`.
    pub(super) fn shard_caught_up(&mut self, id: CacheId, since: Moment) {
        let (Some(shard), Some(primary)) = (&mut self.shard, self.clusters.get(id)) else { return };
        let is_acquired = shard.end_catch_up(id, &primary.cluster, since);
        let mut keys = primary.keys(id, &is_acquired);
        // They are reported by the replica that has them, and the former one has stopped.
        let undecodable =
            primary.store.undecodable_keys().into_iter().filter(move |key| is_acquired(key.as_key()));
        keys.extend(undecodable.map(|key| Key::new(id, key.as_key())));
        self.trigger_in_background(keys, &ReconcileReason::BucketAcquired);
    }

    pub(super) fn cluster_joined(&mut self, id: CacheId, cluster: Cluster, store: Store<K>) {
        if let Some(tombstones) = &self.tombstones {
            tombstones.cluster_joined(id, &store);
        }
        self.clusters.insert(id, cluster, store);
    }

    /// Queues a run for each owner that was deleted past its finalizer.
    pub(super) fn take_tombstones(&mut self, cx: &mut Context<'_>) {
        let Some(mut tombstones) = self.tombstones.take() else { return };
        let may_run = |backlog: &Self, key: &Key<CacheId>| {
            backlog.clusters.get(key.cluster).is_some() && backlog.may_run(key.cluster, key.names())
        };
        while let Some(key) = tombstones.poll_next(cx, |key| may_run(self, key)) {
            self.queue.trigger(key, Lane::Live, ReconcileReason::ObjectUpdated, self.now);
        }
        self.tombstones = Some(tombstones);
    }

    pub(super) fn cluster_synced(&mut self, id: CacheId) {
        self.gate.add(id);
    }

    pub(super) fn cluster_left(&mut self, id: CacheId) {
        let Some(cluster) = self.clusters.remove(id) else { return };
        if let Some(listener) = &self.narrator.listener {
            listener.cluster_left(cluster.name());
        }
        self.gate.remove(id, &cluster);
        self.shard.iter_mut().for_each(|shard| shard.cluster_left(id));
        self.tombstones.iter_mut().for_each(|tombstones| tombstones.cluster_left(id));
        self.departed.insert(id);
    }

    /// The clusters that have just passed the start gate.
    pub(super) fn start_clusters(&mut self) -> Vec<CacheId> {
        let started = self.gate.take_startable(|id| self.clusters.get(id).map(|primary| &primary.cluster));
        started.iter().for_each(|id| self.clusters.mark_started(*id));
        self.shard.iter_mut().for_each(|shard| shard.review(started.iter().copied()));
        started
    }

    /// One of the controller's own objects was listed or changed. Without a `lane`, its store is asked which it was.
    ///
    /// `fingerprint` gives that of the new state, unless the change may hide others.
    pub(super) fn object_changed(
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
        self.tell(id, names, Happening::Triggered(&ReconcileReason::ObjectUpdated));
        match fingerprint {
            None => self.queue.trigger(key, lane, ReconcileReason::ObjectUpdated, self.now),
            Some(fingerprint) => self.queue.trigger_by_change(key, lane, fingerprint, self.now),
        }
    }

    /// A change of one of the controller's own objects leads to no run.
    pub(super) fn drop_change(&self, id: CacheId, names: ObjectKey<'_>, cause: DropCause) {
        self.tell(id, names, Happening::Dropped(&ReconcileReason::ObjectUpdated, cause));
    }

    pub(super) fn tell(&self, id: CacheId, names: ObjectKey<'_>, happening: Happening<'_>) {
        // Every trigger comes by here, and without a listener only a dropped one is worth the lookup.
        if (self.narrator.listener.is_some() || matches!(happening, Happening::Dropped(..)))
            && let Some(primary) = self.clusters.get(id)
        {
            self.narrator.tell(primary.cluster.name(), names, happening);
        }
    }

    pub(super) fn object_deleted(&mut self, id: CacheId, names: ObjectKey<'_>) {
        let key = Key::new(id, names);
        self.echoes.forget(&key);
        // The name may have been taken again, by an object that has triggers of its own.
        if !self.clusters.holds(&key) {
            self.tell(id, names, Happening::Deleted);
            if !self.tombstones.as_ref().is_some_and(|all| all.contains(&key)) {
                self.queue.forget(&key);
            }
        }
        self.clusters.note_change();
    }

    /// Something else asks for an object. Without a `lane`, that is start-up work until the object's cluster has started.
    pub(super) fn trigger(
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
            self.relay(Relayed::Trigger { kind: self.narrator.kind.clone(), object });
        }
        if keys.is_empty() {
            let cluster = target.extra.cluster.as_deref().or(origin.map(Cluster::name)).unwrap_or_default();
            let names = (target.namespace.as_deref(), &*target.name);
            self.narrator.tell(cluster, names, Happening::Dropped(reason, DropCause::NoCluster));
        }
        for key in keys {
            if !self.may_run(key.cluster, key.names()) {
                if is_local {
                    self.tell(key.cluster, key.names(), Happening::Dropped(reason, DropCause::NotOwned));
                }
                continue;
            }
            self.tell(key.cluster, key.names(), Happening::Triggered(reason));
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
    pub(super) fn take_relayed(&mut self, cx: &mut Context<'_>, dyntype: &K::DynamicType)
    where
        K::DynamicType: Clone,
    {
        while let Some(Poll::Ready(Some(relayed))) =
            self.shard.as_mut().map(|it| it.relayed.poll_next_unpin(cx))
        {
            let (cluster, namespace, name) = match relayed {
                Relayed::Trigger { kind, .. } if kind != self.narrator.kind => continue,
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
                    self.tell(key.cluster, key.names(), Happening::Triggered(&reason));
                    self.queue.trigger(key, Lane::Live, reason.clone(), self.now);
                }
            }
        }
    }

    /// The program asks for every object, on whichever replica.
    pub(super) fn trigger_all_everywhere(&mut self) {
        self.trigger_all();
        self.relay(Relayed::Trigger { kind: self.narrator.kind.clone(), object: None });
    }

    fn warn_of_missing_namespace(&mut self, target: &ObjectRef<K>, trigger: &ReconcileReason) {
        let lacks_namespace = is_namespaced::<K>() && target.namespace.as_deref().is_none_or(str::is_empty);
        if lacks_namespace && !std::mem::replace(&mut self.has_warned_of_namespace, true) {
            tracing::warn!(
                kind = self.narrator.kind,
                name = target.name,
                %trigger,
                "a mapper or trigger names an object of a namespaced kind without its namespace, so nothing is \
                 reconciled. Use `ObjectRef::new(name).within(namespace)`. This is logged once for each controller"
            );
        }
    }

    /// Runs a user's mapper, and triggers what it names.
    pub(super) fn trigger_mapped<I: IntoIterator<Item = ObjectRef<K>>>(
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
    pub(super) fn trigger_all(&mut self) {
        self.all_triggered = true;
    }

    /// An informer's watch failed, and has logged that.
    pub(super) fn watch_failed(&mut self, error: watcher::Error) {
        self.faults.push(InputFault::Watch(error));
    }

    /// A program's own stream yielded an error, which nothing in this crate has logged.
    pub(super) fn stream_failed(&mut self, error: watcher::Error) {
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
