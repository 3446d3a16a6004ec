//! The one language in which all sources speak to the engine.

use std::{
    borrow::Borrow,
    future::ready,
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube_client::Resource;

use super::{
    ReconcileReason, ReconcileRequest, RunnerError,
    error::panic_message,
    queue::{Key, Lane},
    trigger::related,
};
use crate::{
    Cluster, Informer,
    informer::{Change, Notice, PartId},
    reflector::{ObjectRef, Store, stored::key_of},
    watcher,
};

pub(super) enum Input<K: Resource> {
    /// A cluster joined the primary input, or its labels changed.
    Member(PartId, Cluster, Store<K>),
    Left(PartId),
    /// The primary input has listed a cluster.
    Synced(PartId),
    /// A primary object changed. A stream cannot name the lane.
    Changed(Key<PartId>, Option<Lane>),
    Deleted(Key<PartId>),
    /// Something else asks for an object.
    Trigger {
        request: ReconcileRequest<K>,
        origin: Option<Cluster>,
        lane: Option<Lane>,
    },
    /// A secondary input gained, lost or listed a cluster.
    Readiness,
    All,
    Error(watcher::Error),
    Fault(RunnerError),
}

pub(super) type Inputs<K> = BoxStream<'static, Input<K>>;

impl<K: Resource> Input<K> {
    pub(super) fn trigger(request: ReconcileRequest<K>) -> Self {
        Self::Trigger { request, origin: None, lane: None }
    }
}

fn lane_of<K>(change: &Change<K>) -> Option<Lane> {
    Some(if change.delta.initial { Lane::Background } else { Lane::Live })
}

/// Subscribes at the first poll, so that a controller that is only built watches nothing and queues nothing.
fn notices<K: Resource + Send + Sync + 'static>(
    informer: &Informer<K>,
) -> impl Stream<Item = Notice<K>> + use<K> {
    stream::once(ready(informer.clone())).flat_map(|informer| informer.notices())
}

pub(super) fn from_primary_informer<K: Resource + Send + Sync + 'static>(
    informer: &Informer<K>,
) -> Inputs<K> {
    // A predicate may have dropped a merged change whose steps would have passed.
    let is_filtered = informer.is_filtered();
    let input = move |notice| match notice {
        Notice::Member(id, cluster, store) => Some(Input::Member(id, cluster, store)),
        Notice::Left(id) => Some(Input::Left(id)),
        Notice::Synced(id) => Some(Input::Synced(id)),
        Notice::Change(id, change) => {
            let key = Key::new(id, change.delta.latest()?.key());
            Some(if change.delta.new.is_some() {
                Input::Changed(key, lane_of(&change))
            } else {
                Input::Deleted(key)
            })
        }
        Notice::Skipped => is_filtered.then_some(Input::All),
        Notice::Missed | Notice::Revised => None,
        Notice::Error(error) => Some(Input::Error(error.share())),
    };
    notices(informer).filter_map(move |notice| ready(input(notice))).boxed()
}

pub(super) fn from_primary_stream<K, T>(
    objects: impl Stream<Item = watcher::Result<T>> + Send + 'static,
) -> Inputs<K>
where
    K: Resource + 'static,
    T: Borrow<K>,
{
    let changed =
        |object: T| Input::Changed(Key::new(PartId::default(), key_of(object.borrow().meta())), None);
    objects.map(move |item| item.map_or_else(Input::Error, changed)).boxed()
}

pub(super) fn from_secondary_informer<K, Other, I>(
    informer: &Informer<Other>,
    mut mapper: impl FnMut(&Change<Other>) -> I + Send + 'static,
) -> Inputs<K>
where
    K: Resource + Send + Sync + 'static,
    Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    let dyntype = informer.dyntype().clone();
    let mut inputs = move |notice| match notice {
        Notice::Change(_, change) => {
            let reason = || {
                let changed = change.delta.latest().map(|stored| stored.to_ref::<Other>(dyntype.clone()));
                changed.map_or(ReconcileReason::Unknown, |changed| {
                    related(changed.in_cluster(change.cluster.name()))
                })
            };
            mapped(|| mapper(&change), reason, Some(&change.cluster), lane_of(&change))
        }
        Notice::Member(..) | Notice::Left(_) => Vec::new(),
        Notice::Revised | Notice::Synced(_) => vec![Input::Readiness],
        // What the states that were passed over pointed to is unknown.
        Notice::Skipped | Notice::Missed => vec![Input::All],
        Notice::Error(error) => vec![Input::Error(error.share())],
    };
    notices(informer).flat_map(move |notice| stream::iter(inputs(notice))).boxed()
}

pub(super) fn from_secondary_stream<K, Other, T, I>(
    objects: impl Stream<Item = watcher::Result<T>> + Send + 'static,
    mut mapper: impl FnMut(T) -> I + Send + 'static,
    dyntype: Other::DynamicType,
) -> Inputs<K>
where
    K: Resource + Send + Sync + 'static,
    Other: Resource<DynamicType: Clone> + 'static,
    T: Borrow<Other>,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    let mut inputs = move |item: watcher::Result<T>| match item {
        Ok(object) => {
            let changed = ObjectRef::<Other>::from_obj_with(object.borrow(), dyntype.clone());
            mapped(|| mapper(object), || related(changed), None, None)
        }
        Err(error) => vec![Input::Error(error)],
    };
    objects.flat_map(move |item| stream::iter(inputs(item))).boxed()
}

/// Runs a user's mapper.
fn mapped<K: Resource, I: IntoIterator<Item = ObjectRef<K>>>(
    mapper: impl FnOnce() -> I,
    reason: impl FnOnce() -> ReconcileReason,
    origin: Option<&Cluster>,
    lane: Option<Lane>,
) -> Vec<Input<K>> {
    match catch_unwind(AssertUnwindSafe(|| Vec::from_iter(mapper()))) {
        Ok(targets) if targets.is_empty() => Vec::new(),
        Ok(targets) => {
            let reasons = std::iter::repeat_n(reason(), targets.len());
            let requests = targets
                .into_iter()
                .zip(reasons)
                .map(|(obj_ref, reason)| ReconcileRequest { obj_ref, reason });
            requests.map(|request| Input::Trigger { request, origin: origin.cloned(), lane }).collect()
        }
        Err(panic) => vec![Input::Fault(RunnerError::MapperPanicked(panic_message(&*panic))), Input::All],
    }
}
