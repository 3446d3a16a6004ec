use std::borrow::Cow;

use kube_client::Resource;

use super::ObjectRef;

/// The identity of an object, borrowed from its metadata. Every [`Resource`] has it.
///
/// Nothing in this crate asks for it. [`ResourceExt`](kube_client::ResourceExt) has methods of the same names that
/// return owned text, so import only one of the two.
pub trait Lookup: Resource {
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
    fn to_object_ref(&self, dyntype: Self::DynamicType) -> ObjectRef<Self>
    where
        Self: Sized,
    {
        ObjectRef::from_obj_with(self, dyntype)
    }
}

impl<K: Resource> Lookup for K {}
