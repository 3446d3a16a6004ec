//! The inputs that trigger a controller's objects from elsewhere.

use std::{borrow::Borrow, sync::Arc};

use futures::{Stream, StreamExt};
use kube_client::{Api, Resource};
use serde::de::DeserializeOwned;

use super::{
    access::{Access, Usage},
    own_caches::Role,
};
use crate::{
    cache::{
        Detail, Owners,
        informer::{Change, Informer},
    },
    controller::{
        Controller, ReconcileRequest,
        backlog::Backlog,
        source::{SecondaryInformer, StreamInput, trigger::related},
        trigger_owners,
    },
    object::ObjectRef,
    observe::{ReconcileReason, health_source::StreamHealth},
    watch::watcher,
};

/// # Owned objects
///
/// A change to an object, or its deletion, triggers its owners of kind `K`, by owner reference or by
/// [stamp](crate::owner::OwnerStamp). When its owners change, the former ones are triggered too.
impl<K: Resource<DynamicType: Clone> + Send + Sync + 'static> Controller<K> {
    /// Watches the metadata of owned objects.
    #[must_use]
    pub fn owns<Child>(self, api: Api<Child>, config: watcher::Config) -> Self
    where
        Child: Resource<DynamicType = ()> + 'static,
    {
        self.owns_with(api, (), config)
    }

    /// [`owns`](Self::owns) for a kind that is known only at run time.
    #[must_use]
    pub fn owns_with<Child>(
        mut self,
        api: Api<Child>,
        dyntype: Child::DynamicType,
        mut config: watcher::Config,
    ) -> Self
    where
        Child: Resource<DynamicType: Clone> + 'static,
    {
        config.managed_fields.get_or_insert(false);
        let children = self.own_caches.informer(Role::Secondary, api.metadata(), config, dyntype);
        self.owns_informer(&children)
    }

    /// Follows the owned objects of an informer. An owner reference means the owner in the object's own cluster, and
    /// a stamp names the cluster.
    #[must_use]
    pub fn owns_informer<Child>(self, children: &Informer<Child>) -> Self
    where
        Child: Resource<DynamicType: Clone> + Send + Sync + 'static,
    {
        let dyntype = self.dyntype.clone();
        self.with_secondary(children, Usage::Watched, Detail::Owners, move |change| {
            owners_of_change(change, &dyntype)
        })
    }

    /// Follows the owned objects of a stream.
    ///
    /// For deletes to count, use [`touched_objects`](crate::WatchStreamExt::touched_objects). For those during a gap
    /// in the watch to count too, put a [`reflector`](crate::reflector()) before it.
    #[must_use]
    pub fn owns_stream<Child>(
        self,
        children: impl Stream<Item = watcher::Result<Child>> + Send + 'static,
    ) -> Self
    where
        Child: Resource<DynamicType = ()> + Send + 'static,
    {
        self.owns_stream_with(children, ())
    }

    /// [`owns_stream`](Self::owns_stream) for a kind that is known only at run time.
    #[must_use]
    pub fn owns_stream_with<Child>(
        mut self,
        children: impl Stream<Item = watcher::Result<Child>> + Send + 'static,
        dyntype: Child::DynamicType,
    ) -> Self
    where
        Child: Resource<DynamicType: Clone> + Send + 'static,
    {
        self.declarations.accesses.add(Access::new::<Child>(Usage::Watched, &dyntype, None));
        let children = self.monitored(children, &Child::kind(&dyntype));
        let triggers = trigger_owners(children, self.dyntype.clone(), dyntype);
        self.triggered_by(triggers)
    }

    /// Follows the owned objects of a [`ReflectHandle`](crate::reflector::ReflectHandle).
    #[must_use]
    pub fn owns_shared_stream<Child>(self, children: impl Stream<Item = Arc<Child>> + Send + 'static) -> Self
    where
        Child: Resource<DynamicType = ()> + 'static,
    {
        self.owns_shared_stream_with(children, ())
    }

    /// [`owns_shared_stream`](Self::owns_shared_stream) for a kind that is known only at run time.
    #[must_use]
    pub fn owns_shared_stream_with<Child>(
        self,
        children: impl Stream<Item = Arc<Child>> + Send + 'static,
        dyntype: Child::DynamicType,
    ) -> Self
    where
        Child: Resource<DynamicType: Clone> + 'static,
    {
        let owner_type = self.dyntype.clone();
        let owners = move |child: Arc<Child>| {
            let meta = Child::meta(&child);
            Owners::of(meta).of_kind(meta.namespace.as_deref(), &owner_type)
        };
        self.watches_shared_stream_with(children, owners, dyntype)
    }
}

/// # Other objects
///
/// A mapper names the objects to reconcile when another object changes or is deleted. They are looked for in the
/// cluster of that object, unless [`ObjectRef::in_cluster`] names another.
impl<K: Resource<DynamicType: Clone> + Send + Sync + 'static> Controller<K> {
    /// Watches and caches whole objects of another kind. Pass [`Api::metadata`] if the mapper needs no more. For an
    /// update, the mapper is called with the former state and then with the new one.
    #[must_use]
    pub fn watches<Other, I>(
        self,
        api: Api<Other>,
        config: watcher::Config,
        mapper: impl Fn(Other) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Clone + DeserializeOwned + Send + Sync + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_with(api, Other::DynamicType::default(), config, mapper)
    }

    /// [`watches`](Self::watches) for a kind that is known only at run time.
    #[must_use]
    pub fn watches_with<Other, I>(
        mut self,
        api: Api<Other>,
        dyntype: Other::DynamicType,
        config: watcher::Config,
        mapper: impl Fn(Other) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone> + Clone + DeserializeOwned + Send + Sync + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        let others = self.own_caches.informer(Role::Secondary, api, config, dyntype);
        self.watches_informer(&others, move |change| {
            change.states().flat_map(|object| mapper(Arc::unwrap_or_clone(object))).collect::<Vec<_>>()
        })
    }

    /// Maps the changes of an informer.
    #[must_use]
    pub fn watches_informer<Other, I>(
        self,
        others: &Informer<Other>,
        mapper: impl Fn(&Change<Other>) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.with_secondary(others, Usage::Watched, Detail::EveryState, mapper)
    }

    pub(crate) fn with_secondary<Other, I>(
        mut self,
        others: &Informer<Other>,
        usage: Usage,
        detail: Detail,
        mapper: impl Fn(&Change<Other>) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone> + Send + Sync + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.declarations.accesses.add(Access::new::<Other>(
            usage,
            others.dyntype(),
            Some(others.coverage()),
        ));
        self.status.lock().sources.push(others.downgrade());
        self.inputs.push(SecondaryInformer::new(others, detail, mapper));
        self
    }

    /// Maps the objects of a stream. What [`owns_stream`](Self::owns_stream) says of deletes holds here too.
    #[must_use]
    pub fn watches_stream<Other, I>(
        self,
        others: impl Stream<Item = watcher::Result<Other>> + Send + 'static,
        mapper: impl Fn(Other) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_stream_with(others, mapper, Other::DynamicType::default())
    }

    /// [`watches_stream`](Self::watches_stream) for a kind that is known only at run time.
    #[must_use]
    pub fn watches_stream_with<Other, I>(
        self,
        others: impl Stream<Item = watcher::Result<Other>> + Send + 'static,
        mapper: impl Fn(Other) -> I + Send + 'static,
        dyntype: Other::DynamicType,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone> + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        let others = self.monitored(others, &Other::kind(&dyntype));
        self.mapping::<Other, _, _>(others, mapper, dyntype)
    }

    /// Maps the objects of a [`ReflectHandle`](crate::reflector::ReflectHandle).
    #[must_use]
    pub fn watches_shared_stream<Other, I>(
        self,
        others: impl Stream<Item = Arc<Other>> + Send + 'static,
        mapper: impl Fn(Arc<Other>) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_shared_stream_with(others, mapper, Other::DynamicType::default())
    }

    /// [`watches_shared_stream`](Self::watches_shared_stream) for a kind that is known only at run time.
    #[must_use]
    pub fn watches_shared_stream_with<Other, I>(
        self,
        others: impl Stream<Item = Arc<Other>> + Send + 'static,
        mapper: impl Fn(Arc<Other>) -> I + Send + 'static,
        dyntype: Other::DynamicType,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone> + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.mapping::<Other, _, _>(others.map(Ok), mapper, dyntype)
    }

    fn mapping<Other, T, I>(
        mut self,
        others: impl Stream<Item = watcher::Result<T>> + Send + 'static,
        mapper: impl Fn(T) -> I + Send + 'static,
        dyntype: Other::DynamicType,
    ) -> Self
    where
        Other: Resource<DynamicType: Clone> + 'static,
        T: Borrow<Other> + 'static,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.declarations.accesses.add(Access::new::<Other>(Usage::Watched, &dyntype, None));
        self.inputs.push(StreamInput::new(
            others,
            move |item: watcher::Result<T>, backlog: &mut Backlog<K>| match item {
                Ok(object) => {
                    let changed = ObjectRef::<Other>::from_obj_with(object.borrow(), dyntype.clone());
                    backlog.trigger_mapped(|| mapper(object), || related(changed), None, None);
                }
                Err(error) => backlog.stream_failed(error),
            },
        ));
        self
    }

    /// Shows the errors of a stream in the controller's health.
    fn monitored<T, S>(&self, stream: S, kind: &str) -> impl Stream<Item = S::Item> + use<K, T, S>
    where
        S: Stream<Item = watcher::Result<T>>,
    {
        let health = Arc::new(StreamHealth::new(kind));
        self.status.lock().sources.push(Arc::<StreamHealth>::downgrade(&health));
        stream.inspect(move |item| health.record(item))
    }
}

/// # Other triggers
impl<K: Resource<DynamicType: Clone> + Send + Sync + 'static> Controller<K> {
    /// Reconciles the objects that a stream names: in each cluster that holds one, unless
    /// [`ObjectRef::in_cluster`] says where.
    #[must_use]
    pub fn reconcile_on(mut self, objects: impl Stream<Item = ObjectRef<K>> + Send + 'static) -> Self {
        self.inputs.push(StreamInput::new(objects, |object, backlog: &mut Backlog<K>| {
            backlog.trigger(&object, &ReconcileReason::Unknown, None, None);
        }));
        self
    }

    /// [`reconcile_on`](Self::reconcile_on) with reasons, as [`trigger_others`](crate::controller::trigger_others) and its kin
    /// give them.
    #[must_use]
    pub fn triggered_by(
        mut self,
        triggers: impl Stream<Item = watcher::Result<ReconcileRequest<K>>> + Send + 'static,
    ) -> Self {
        self.inputs.push(StreamInput::new(triggers, |item, backlog: &mut Backlog<K>| match item {
            Ok(ReconcileRequest { obj_ref, reason }) => backlog.trigger(&obj_ref, &reason, None, None),
            Err(error) => backlog.stream_failed(error),
        }));
        self
    }

    /// Reconciles every cached object for each item of a stream, behind live changes. Items that come in a burst are
    /// merged.
    #[must_use]
    pub fn reconcile_all_on(mut self, ticks: impl Stream<Item = ()> + Send + 'static) -> Self {
        self.inputs
            .push(StreamInput::new(ticks, |(), backlog: &mut Backlog<K>| backlog.trigger_all_everywhere()));
        self
    }
}

/// The present and former owners of a changed object.
pub(super) fn owners_of_change<K: Resource<DynamicType: Clone>, Child: Resource>(
    change: &Change<Child>,
    dyntype: &K::DynamicType,
) -> Vec<ObjectRef<K>> {
    let new = change.delta.new.as_ref().map(|stored| stored.owners());
    let old = change.delta.old.as_ref().map(|stored| stored.owners()).filter(|old| Some(*old) != new);
    old.into_iter().chain(new).flat_map(|owners| owners.of_kind(change.namespace(), dyntype)).collect()
}
