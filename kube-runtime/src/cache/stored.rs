//! An object as a store holds it, and what can be read of it without decoding.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::Resource;

use super::packed::{Packed, Record};
use crate::{
    clusters::owner::OwnerStamp,
    object::{ObjectKey, ObjectRef, ObjectRefExtra, key_of},
};

pub(crate) enum Stored<K> {
    Decoded(Arc<K>),
    Packed(Packed<K>),
}

impl<K> Clone for Stored<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Decoded(object) => Self::Decoded(Arc::clone(object)),
            Self::Packed(packed) => Self::Packed(packed.clone()),
        }
    }
}

impl<K> Stored<K> {
    pub(super) fn record(&self) -> Option<&Record> {
        match self {
            Self::Decoded(_) => None,
            Self::Packed(packed) => Some(&packed.record),
        }
    }
}

impl<K: Resource> Stored<K> {
    /// The object. `None` only for a packed type that cannot read what it wrote.
    pub(crate) fn object(&self) -> Option<Arc<K>> {
        match self {
            Self::Decoded(object) => Some(Arc::clone(object)),
            Self::Packed(packed) => packed.unpack().map(Arc::new),
        }
    }

    pub(crate) fn key(&self) -> ObjectKey<'_> {
        match self {
            Self::Decoded(object) => key_of(object.meta()),
            Self::Packed(packed) => packed.record.key(),
        }
    }

    pub(crate) fn uid(&self) -> Option<&str> {
        match self {
            Self::Decoded(object) => object.meta().uid.as_deref(),
            Self::Packed(packed) => packed.record.uid(),
        }
    }

    pub(crate) fn resource_version(&self) -> Option<&str> {
        match self {
            Self::Decoded(object) => object.meta().resource_version.as_deref(),
            Self::Packed(packed) => packed.record.resource_version(),
        }
    }

    /// Whether this is the object of that UID, at that resourceVersion. No object is at an unknown version.
    pub(super) fn is_at(&self, uid: Option<&str>, resource_version: Option<&str>) -> bool {
        resource_version.is_some() && self.resource_version() == resource_version && self.uid() == uid
    }

    /// Whether one is a clone of the other.
    pub(super) fn is_clone_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Decoded(ours), Self::Decoded(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::Packed(ours), Self::Packed(theirs)) => ours.record.is_clone_of(&theirs.record),
            _ => false,
        }
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        match self {
            Self::Decoded(object) => object.meta().labels.as_ref()?.get(key).map(String::as_str),
            Self::Packed(packed) => packed.record.label(key),
        }
    }

    pub(crate) fn owners(&self) -> Owners<'_> {
        match self {
            Self::Decoded(object) => Owners::of(object.meta()),
            Self::Packed(packed) => packed.record.owners(),
        }
    }

    pub(crate) fn to_ref<As: Resource>(&self, dyntype: As::DynamicType) -> ObjectRef<As> {
        let (namespace, name) = self.key();
        ObjectRef {
            dyntype,
            name: name.to_owned(),
            namespace: namespace.map(str::to_owned),
            extra: ObjectRefExtra {
                resource_version: self.resource_version().map(str::to_owned),
                uid: self.uid().map(str::to_owned),
                cluster: None,
            },
        }
    }
}

/// Both forms in which an object names its owners.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Owners<'a> {
    pub(crate) references: &'a [OwnerReference],
    pub(crate) stamp: Option<&'a str>,
}

impl<'a> Owners<'a> {
    pub(crate) fn of(meta: &'a kube_client::core::ObjectMeta) -> Self {
        Self {
            references: meta.owner_references.as_deref().unwrap_or_default(),
            stamp: OwnerStamp::text_of(meta),
        }
    }

    pub(super) fn is_empty(self) -> bool {
        self.references.is_empty() && self.stamp.is_none()
    }

    pub(crate) fn uids(self) -> Vec<String> {
        let stamped = self.stamp.and_then(OwnerStamp::parse).map(|stamp| stamp.uid);
        self.references.iter().map(|owner| owner.uid.clone()).chain(stamped).collect()
    }

    /// The owners that are a `K`, of an object in `namespace`.
    pub(crate) fn of_kind<K>(self, namespace: Option<&str>, dyntype: &K::DynamicType) -> Vec<ObjectRef<K>>
    where
        K: Resource<DynamicType: Clone>,
    {
        let stamped =
            self.stamp.and_then(OwnerStamp::parse).and_then(|stamp| stamp.into_ref(dyntype.clone()));
        let referenced = self.references.iter();
        referenced
            .filter_map(|owner| ObjectRef::from_owner_ref(namespace, owner, dyntype.clone()))
            .chain(stamped)
            .collect()
    }
}
