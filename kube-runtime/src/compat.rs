//! What the `kube` facade exports where kube-rs's signature or contract differs from this crate's.

use std::{borrow::Cow, fmt::Debug, sync::Arc};

use futures::TryFuture;
use kube_client::{Api, Resource};
use serde::de::DeserializeOwned;

use self::sealed::Itself;
use crate::{
    controller::Action,
    finalizer::{Error, Event, under_finalizer},
    reflector::{self, ObjectRef},
};

/// [`crate::finalizer()`], except that any `Ok` of a cleanup removes the finalizer, even a requeue.
///
/// # Errors
///
/// As for [`crate::finalizer()`].
pub async fn finalizer<K, ReconcileFut>(
    api: &Api<K>,
    finalizer_name: &str,
    obj: Arc<K>,
    reconcile: impl FnOnce(Event<K>) -> ReconcileFut,
) -> Result<Action, Error<ReconcileFut::Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
    ReconcileFut: TryFuture<Ok = Action>,
{
    under_finalizer(api, finalizer_name, obj, reconcile, |_| true).await
}

mod sealed {
    /// Through it, a trait can require another without having its items, whose names would collide.
    pub trait Itself {
        type Is: ?Sized;
    }

    impl<T: ?Sized> Itself for T {
        type Is = T;
    }
}

/// [`reflector::Lookup`] with a `DynamicType` and the names of a kind of its own, for generic code that writes
/// `<K as Lookup>::DynamicType`. Every [`Resource`] has it, and it implies `Resource`.
pub trait Lookup:
    Itself<Is = Self> + Itself<Is: Resource<DynamicType = <Self as Lookup>::DynamicType>> + Sized
{
    /// The same as [`Resource::DynamicType`].
    type DynamicType: Send + Sync + 'static;

    /// The kind.
    fn kind(dyntype: &<Self as Lookup>::DynamicType) -> Cow<'_, str> {
        <Self as Resource>::kind(dyntype)
    }

    /// The API group.
    fn group(dyntype: &<Self as Lookup>::DynamicType) -> Cow<'_, str> {
        <Self as Resource>::group(dyntype)
    }

    /// The API version, without the group.
    fn version(dyntype: &<Self as Lookup>::DynamicType) -> Cow<'_, str> {
        <Self as Resource>::version(dyntype)
    }

    /// The group and the version.
    fn api_version(dyntype: &<Self as Lookup>::DynamicType) -> Cow<'_, str> {
        <Self as Resource>::api_version(dyntype)
    }

    /// The plural.
    fn plural(dyntype: &<Self as Lookup>::DynamicType) -> Cow<'_, str> {
        <Self as Resource>::plural(dyntype)
    }

    /// The object's name.
    fn name(&self) -> Option<Cow<'_, str>> {
        reflector::Lookup::name(self)
    }

    /// The object's namespace.
    fn namespace(&self) -> Option<Cow<'_, str>> {
        reflector::Lookup::namespace(self)
    }

    /// The object's version.
    fn resource_version(&self) -> Option<Cow<'_, str>> {
        reflector::Lookup::resource_version(self)
    }

    /// The object's UID.
    fn uid(&self) -> Option<Cow<'_, str>> {
        reflector::Lookup::uid(self)
    }

    /// The object's key in a store.
    fn to_object_ref(&self, dyntype: <Self as Lookup>::DynamicType) -> ObjectRef<Self> {
        ObjectRef::from_obj_with(self, dyntype)
    }
}

impl<K: Resource> Lookup for K {
    type DynamicType = <K as Resource>::DynamicType;
}
