use std::borrow::Cow;

use kube_client::Resource;

use self::sealed::Itself;
use super::ObjectRef;

mod sealed {
    /// Through it, a trait can require another without having its items, whose names would collide.
    pub trait Itself {
        type Is: ?Sized;
    }

    impl<T: ?Sized> Itself for T {
        type Is = T;
    }
}

/// An object's kind and identity, as kube-rs's generic code asks for them. Every [`Resource`] has it, and it implies
/// `Resource`.
///
/// Nothing in this crate asks for it. `Resource` and [`ResourceExt`](kube_client::ResourceExt) have methods of the same
/// names, so import it only where it is needed.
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
        self.meta().name.as_deref().map(Cow::Borrowed)
    }

    /// The object's namespace.
    fn namespace(&self) -> Option<Cow<'_, str>> {
        self.meta().namespace.as_deref().map(Cow::Borrowed)
    }

    /// The object's version.
    fn resource_version(&self) -> Option<Cow<'_, str>> {
        self.meta().resource_version.as_deref().map(Cow::Borrowed)
    }

    /// The object's UID.
    fn uid(&self) -> Option<Cow<'_, str>> {
        self.meta().uid.as_deref().map(Cow::Borrowed)
    }

    /// The object's key in a store.
    fn to_object_ref(&self, dyntype: <Self as Lookup>::DynamicType) -> ObjectRef<Self> {
        ObjectRef::from_obj_with(self, dyntype)
    }
}

impl<K: Resource> Lookup for K {
    type DynamicType = <K as Resource>::DynamicType;
}
