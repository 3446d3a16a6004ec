//! What the `kube` facade exports where kube-rs's signature differs from one that this crate has released.

use std::borrow::Cow;

use kube_client::Resource;

use self::sealed::Itself;
use crate::reflector::{self, ObjectRef};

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
