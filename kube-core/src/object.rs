//! Lists, and objects with a spec and a status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    ApiResource, Resource, TypeMeta, discovery::kind_from_api_resource, nullable::null_as_default,
    resource::metadata_field,
};

/// A collection, or one page of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "T: Deserialize<'de>"))]
pub struct ObjectList<T> {
    /// The list's own type, such as `PodList`.
    #[serde(flatten, deserialize_with = "type_or_plain_list")]
    pub types: TypeMeta,
    /// The version of the list, and the token for its next page.
    #[serde(default)]
    pub metadata: ListMeta,
    /// The objects.
    #[serde(default, deserialize_with = "null_as_default")]
    pub items: Vec<T>,
}

fn type_or_plain_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TypeMeta, D::Error> {
    let types = Option::deserialize(deserializer)?;
    Ok(types.unwrap_or_else(|| TypeMeta { api_version: "v1".into(), kind: "List".into() }))
}

impl<T> ObjectList<T> {
    /// Iterates over the objects.
    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.items.iter()
    }

    /// Iterates over the objects, for editing.
    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.items.iter_mut()
    }
}

impl<T> IntoIterator for ObjectList<T> {
    type IntoIter = std::vec::IntoIter<T>;
    type Item = T;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a ObjectList<T> {
    type IntoIter = std::slice::Iter<'a, T>;
    type Item = &'a T;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut ObjectList<T> {
    type IntoIter = std::slice::IterMut<'a, T>;
    type Item = &'a mut T;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

/// An object with a `spec`.
pub trait HasSpec {
    /// The type of the spec.
    type Spec;

    /// The desired state.
    fn spec(&self) -> &Self::Spec;

    /// The desired state, for editing.
    fn spec_mut(&mut self) -> &mut Self::Spec;
}

/// An object with a `status`.
pub trait HasStatus {
    /// The type of the status.
    type Status;

    /// The observed state, if any has been written.
    fn status(&self) -> Option<&Self::Status>;

    /// The observed state, for setting or editing.
    fn status_mut(&mut self) -> &mut Option<Self::Status>;
}

/// An object whose `status` can be read: one that [has a typed status](HasStatus), or a
/// [`DynamicObject`](crate::DynamicObject), whose status is JSON.
pub trait ReadStatus {
    /// The type of the status.
    type Status;

    /// The observed state, if any has been written.
    fn read_status(&self) -> Option<&Self::Status>;
}

impl<K: HasStatus> ReadStatus for K {
    type Status = K::Status;

    fn read_status(&self) -> Option<&Self::Status> {
        self.status()
    }
}

/// An object whose kind is chosen at run time, with a spec `P` and a status `U` of your own.
///
/// Types that name only the fields you read make a small view of a large kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object<P, U> {
    /// The object's type. For an item in a list of a built-in kind, an `Api` fills it in from the list's.
    #[serde(flatten)]
    pub types: Option<TypeMeta>,
    /// The object's metadata.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// The desired state.
    pub spec: P,
    /// The observed state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<U>,
}

impl<P, U> Object<P, U> {
    /// An object of the given kind with no status.
    pub fn new(name: &str, resource: &ApiResource, spec: P) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self { types: Some(resource.type_meta()), metadata, spec, status: None }
    }

    /// Sets the namespace.
    #[must_use]
    pub fn within(mut self, namespace: &str) -> Self {
        self.metadata.namespace = Some(namespace.to_owned());
        self
    }
}

impl<P, U> Resource for Object<P, U> {
    kind_from_api_resource!();
    metadata_field!();

    fn optional_types_mut(&mut self) -> Option<&mut Option<TypeMeta>> {
        Some(&mut self.types)
    }
}

impl<P, U> HasSpec for Object<P, U> {
    type Spec = P;

    fn spec(&self) -> &P {
        &self.spec
    }

    fn spec_mut(&mut self) -> &mut P {
        &mut self.spec
    }
}

impl<P, U> HasStatus for Object<P, U> {
    type Status = U;

    fn status(&self) -> Option<&U> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<U> {
        &mut self.status
    }
}

/// Stands for a spec or status that an [`Object`] ignores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotUsed {}
