//! Turns a controller's inputs into entries of its queue.

use std::sync::Weak;

use kube_client::Resource;
use tokio::time::Instant;

use super::{
    ReconcileReason,
    members::Members,
    queue::{Key, Lane, Queue},
};
use crate::{Cluster, health::Probe, informer::PartId, reflector::ObjectRef};

/// Triggers for objects that do not exist wait in the queue, up to this many beyond the size of the caches.
const SPARE_ENTRIES: usize = 1024;

pub(super) struct Backlog<K> {
    pub(super) queue: Queue<PartId>,
    pub(super) members: Members<K>,
    secondaries: Vec<Weak<dyn Probe>>,
    prune_at: usize,
}

impl<K: Resource + 'static> Backlog<K> {
    pub(super) fn new(queue: Queue<PartId>, secondaries: Vec<Weak<dyn Probe>>) -> Self {
        Self { queue, members: Members::default(), secondaries, prune_at: SPARE_ENTRIES }
    }

    pub(super) fn changed(&mut self, key: Key<PartId>, lane: Option<Lane>, now: Instant) {
        let Some(member) = self.members.get(key.cluster) else { return };
        let lane =
            lane.unwrap_or_else(|| if member.store.is_listing() { Lane::Background } else { Lane::Live });
        self.queue.trigger(key, lane, ReconcileReason::ObjectUpdated, now);
    }

    pub(super) fn deleted(&mut self, key: &Key<PartId>) {
        // The name may have been taken again, by an object that has triggers of its own.
        if !self.members.holds(key) {
            self.queue.forget(key);
        }
    }

    pub(super) fn trigger(
        &mut self,
        target: ObjectRef<K>,
        reason: &ReconcileReason,
        origin: Option<&Cluster>,
        lane: Option<Lane>,
        now: Instant,
    ) {
        for key in self.members.resolve(target, origin) {
            let is_open = self.members.get(key.cluster).is_some_and(|member| member.open);
            let lane = lane.unwrap_or(if is_open { Lane::Live } else { Lane::Background });
            self.queue.trigger(key, lane, reason.clone(), now);
        }
    }

    pub(super) fn trigger_all(&mut self, now: Instant) {
        for (cluster, member) in self.members.iter() {
            for stored in member.store.stored(|_| true) {
                let key = Key::new(cluster, stored.key());
                self.queue.trigger(key, Lane::Background, ReconcileReason::BulkReconcile, now);
            }
        }
    }

    pub(super) fn remove_cluster(&mut self, id: PartId) {
        self.members.remove(id);
        self.queue.remove_cluster(id);
    }

    pub(super) fn open_ready(&mut self, busy: impl Fn(&Cluster) -> bool) {
        for id in self.members.open_ready(&self.secondaries, busy) {
            self.queue.open(id);
        }
    }

    /// Keeps the queue bounded while nothing runs, as on a standby, and objects come and go.
    pub(super) fn prune(&mut self) {
        if self.queue.len() <= self.prune_at {
            return;
        }
        let cached: usize = self.members.iter().map(|(_, member)| member.store.len()).sum();
        self.prune_at = 2 * cached + SPARE_ENTRIES;
        if self.queue.len() > self.prune_at {
            self.queue.retain(|key| self.members.holds(key));
        }
    }
}
