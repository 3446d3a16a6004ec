//! Inputs that read the notices of an informer's cache.
//!
//! Both subscribe when they are first polled, so a controller that is only built watches nothing and queues nothing.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    task::{Context, Poll, ready},
};

use hashbrown::HashMap;
use kube_client::Resource;

use super::{Input, trigger::related};
use crate::{
    cache::{
        CacheId, Delta, Detail, Interest, Notice, NoticeKind, Subscription,
        informer::{Change, Informer},
    },
    consistency::fingerprint,
    controller::{backlog::Backlog, gate::start::Blocker, queue::Lane},
    object::ObjectRef,
    observe::{ControllerEvent, DropCause, ReconcileReason},
};

fn lane_of<K>(delta: &Delta<K>) -> Lane {
    if delta.initial { Lane::Background } else { Lane::Live }
}

/// A reconcile may have read a state that a change hides, so a predicate has no say in such a change.
fn matters<K: Resource + Send + Sync + 'static>(informer: &Informer<K>, delta: &Delta<K>) -> bool {
    delta.hides_states || informer.passes(delta)
}

/// The controller's own objects, and the clusters that they are in.
pub(crate) struct PrimaryInformer<K: Resource> {
    informer: Informer<K>,
    subscription: Option<Subscription<K>>,
}

impl<K: Resource + Send + Sync + 'static> PrimaryInformer<K> {
    pub(crate) fn new(informer: &Informer<K>) -> Self {
        Self { informer: informer.clone(), subscription: None }
    }

    fn subscription(&mut self) -> &Subscription<K> {
        let interest = || Interest { faults: true, ..Interest::changes(Detail::Latest) };
        self.subscription.get_or_insert_with(|| self.informer.notices(interest()))
    }

    fn handle(&self, Notice { id, cluster, kind }: Notice<K>, backlog: &mut Backlog<K>) {
        match kind {
            NoticeKind::Joined(store) => {
                // The secondary informers of the same set may be next in line to hear of the cluster. It must not
                // start before they have.
                self.informer.clusters().await_deliveries();
                backlog.cluster_joined(id, cluster, store);
            }
            NoticeKind::Relabelled => backlog.clusters.relabel(id, cluster),
            NoticeKind::Left => backlog.cluster_left(id),
            NoticeKind::Synced => backlog.cluster_synced(id),
            NoticeKind::Changed(delta) => match (&delta.new, &delta.old) {
                (Some(new), _) if matters(&self.informer, &delta) => {
                    let is_one_step = delta.old.is_some() && !delta.hides_states;
                    let state = || new.object().filter(|_| is_one_step).map(|new| fingerprint(new.meta()));
                    backlog.object_changed(id, new.key(), Some(lane_of(&delta)), state);
                }
                (Some(new), _) => backlog.drop_change(id, new.key(), DropCause::Predicate),
                (None, Some(old)) => backlog.object_deleted(id, old.key()),
                (None, None) => {}
            },
            NoticeKind::Undecodable(key) => backlog.object_changed(id, key.as_key(), None, || None),
            NoticeKind::Failed(error) => backlog.watch_failed(error),
            // It asked for each object's latest state alone.
            NoticeKind::Skipped => {}
            NoticeKind::ServingChanged => {}
        }
    }
}

impl<K: Resource + Send + Sync + 'static> Input<K> for PrimaryInformer<K> {
    fn poll_item(&mut self, cx: &mut Context<'_>, backlog: &mut Backlog<K>) -> Poll<Option<()>> {
        let notice = ready!(self.subscription().poll_next(cx));
        Poll::Ready(notice.map(|notice| self.handle(notice, backlog)))
    }

    fn take_membership(&mut self, backlog: &mut Backlog<K>) {
        while let Some(notice) = self.subscription().next_membership() {
            self.handle(notice, backlog);
        }
    }
}

/// Objects of another kind, whose changes `mapper` turns into the controller's own.
pub(crate) struct SecondaryInformer<Other: Resource, M> {
    informer: Informer<Other>,
    detail: Detail,
    mapper: M,
    /// Whether all objects run when the server begins or ceases to serve the kind.
    pub(super) reports_serving: bool,
    subscription: Option<Subscription<Other>>,
    /// The clusters that have not synced, each with how it holds up the start.
    unsynced: HashMap<CacheId, Blocker>,
}

impl<Other, M> SecondaryInformer<Other, M>
where
    Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
{
    /// `detail` says which states of an object the mapper can tell apart.
    pub(crate) fn new(informer: &Informer<Other>, detail: Detail, mapper: M) -> Self {
        Self {
            informer: informer.clone(),
            detail,
            mapper,
            reports_serving: true,
            subscription: None,
            unsynced: HashMap::new(),
        }
    }

    /// Starts the watches, and misses no change from now on. `object_count` follows the controller's own objects.
    pub(crate) fn subscribe(
        &mut self,
        object_count: impl FnOnce() -> Arc<AtomicUsize>,
    ) -> &Subscription<Other> {
        self.subscription.get_or_insert_with(|| {
            // Skipped states cost a run of every object. With room for as many changes as there are objects, that
            // comes to no more than one run for each change.
            let capacity = Some(object_count());
            self.informer.notices(Interest { detail: self.detail, faults: true, capacity })
        })
    }

    fn handle<K, I>(&mut self, Notice { id, cluster, kind }: Notice<Other>, backlog: &mut Backlog<K>)
    where
        K: Resource + 'static,
        M: FnMut(&Change<Other>) -> I,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        match kind {
            NoticeKind::Joined(store) if store.caches().iter().any(|cache| cache.is_optional()) => {}
            NoticeKind::Joined(_) => {
                let blocker = Blocker::unsynced_watch_on(&cluster);
                backlog.gate.block(blocker.clone());
                self.unsynced.insert(id, blocker);
            }
            NoticeKind::Synced | NoticeKind::Left => {
                if let Some(blocker) = self.unsynced.remove(&id) {
                    backlog.gate.unblock(&blocker);
                }
            }
            NoticeKind::Changed(delta) if matters(&self.informer, &delta) => {
                let lane = lane_of(&delta);
                let change = Change { cluster, delta };
                let reason = || reason_for(&change, self.informer.dyntype());
                backlog.trigger_mapped(|| (self.mapper)(&change), reason, Some(&change.cluster), Some(lane));
            }
            NoticeKind::Changed(delta) => self.drop_change(&Change { cluster, delta }, backlog),
            // What the skipped states pointed to is unknown.
            NoticeKind::Skipped => backlog.trigger_all(),
            NoticeKind::ServingChanged if self.reports_serving => backlog.trigger_all(),
            NoticeKind::Failed(error) => backlog.watch_failed(error),
            NoticeKind::Relabelled | NoticeKind::Undecodable(_) | NoticeKind::ServingChanged => {}
        }
    }

    fn drop_change<K, I>(&mut self, change: &Change<Other>, backlog: &Backlog<K>)
    where
        K: Resource + 'static,
        M: FnMut(&Change<Other>) -> I,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        let (trigger, cause) = (|| reason_for(change, self.informer.dyntype()), DropCause::Predicate);
        // A program's own mapper must not see what its predicate has rejected. The one to owners is the library's.
        if backlog.observers.is_empty() || self.detail != Detail::Owners {
            tracing::debug!(kind = backlog.observers.kind.kind, trigger = %trigger(), %cause, "dropped a trigger");
            return;
        }
        let trigger = trigger();
        for owner in (self.mapper)(change) {
            for key in backlog.clusters.resolve(&owner, Some(&change.cluster)) {
                backlog.notify(key.cluster, key.names(), ControllerEvent::Dropped(&trigger, cause));
            }
        }
    }
}

fn reason_for<Other: Resource<DynamicType: Clone>>(
    change: &Change<Other>,
    kind: &Other::DynamicType,
) -> ReconcileReason {
    match change.delta.latest() {
        Some(stored) => related(stored.to_ref::<Other>(kind.clone()).in_cluster(change.cluster.name())),
        None => ReconcileReason::Unknown,
    }
}

impl<K, Other, M, I> Input<K> for SecondaryInformer<Other, M>
where
    K: Resource + 'static,
    Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
    M: FnMut(&Change<Other>) -> I + Send,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    fn poll_item(&mut self, cx: &mut Context<'_>, backlog: &mut Backlog<K>) -> Poll<Option<()>> {
        let notice = ready!(self.subscribe(|| backlog.clusters.object_count()).poll_next(cx));
        Poll::Ready(notice.map(|notice| self.handle(notice, backlog)))
    }

    fn take_membership(&mut self, backlog: &mut Backlog<K>) {
        while let Some(notice) = self.subscribe(|| backlog.clusters.object_count()).next_membership() {
            self.handle(notice, backlog);
        }
    }
}
