//! Metadata, and objects that consist of nothing else.

use std::{fmt, marker::PhantomData};

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde::{Deserialize, Serialize};

pub use crate::type_meta::TypeMeta;
use crate::{
    DynamicObject, ObjectList, Resource,
    resource::{kind_from_inner, metadata_field},
};

impl TypeMeta {
    /// The type of a `K`.
    pub fn resource<K: Resource<DynamicType = ()>>() -> Self {
        Self { api_version: K::api_version(&()).into_owned(), kind: K::kind(&()).into_owned() }
    }

    /// The type of a list of `K`.
    pub fn list<K: Resource<DynamicType = ()>>() -> Self {
        let Self { api_version, kind } = Self::resource::<K>();
        Self { api_version, kind: kind + "List" }
    }
}

/// The metadata of a `K`, without its spec, status or data.
///
/// As a [`Resource`] it has `K`'s group, version and kind, so references to it are right, and a client asks
/// the server for metadata alone.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_core::{PartialObjectMeta, Resource};
///
/// assert_eq!(PartialObjectMeta::<Pod>::kind(&()), "Pod");
/// assert!(PartialObjectMeta::<Pod>::metadata_api());
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound = "", from = "WireMetadata")]
pub struct PartialObjectMeta<K = DynamicObject> {
    /// `PartialObjectMetadata` in a reply, and `K`'s own type in a patch.
    #[serde(flatten)]
    pub types: Option<TypeMeta>,
    /// The object's metadata.
    pub metadata: ObjectMeta,
    #[doc(hidden)]
    #[serde(skip)]
    pub _phantom: PhantomData<fn() -> K>,
}

/// Spells out the type fields, since `flatten` would buffer every field that is to be ignored.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireMetadata {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(default)]
    metadata: ObjectMeta,
}

impl<K> From<WireMetadata> for PartialObjectMeta<K> {
    fn from(wire: WireMetadata) -> Self {
        let types = wire.api_version.zip(wire.kind).map(|(api_version, kind)| TypeMeta { api_version, kind });
        Self { types, metadata: wire.metadata, _phantom: PhantomData }
    }
}

impl<K> Clone for PartialObjectMeta<K> {
    fn clone(&self) -> Self {
        Self { types: self.types.clone(), metadata: self.metadata.clone(), _phantom: PhantomData }
    }
}

impl<K> Default for PartialObjectMeta<K> {
    fn default() -> Self {
        Self { types: None, metadata: ObjectMeta::default(), _phantom: PhantomData }
    }
}

impl<K> PartialEq for PartialObjectMeta<K> {
    fn eq(&self, other: &Self) -> bool {
        self.types == other.types && self.metadata == other.metadata
    }
}

impl<K> fmt::Debug for PartialObjectMeta<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartialObjectMeta")
            .field("types", &self.types)
            .field("metadata", &self.metadata)
            .finish()
    }
}

impl<K: Resource> Resource for PartialObjectMeta<K> {
    kind_from_inner!();
    metadata_field!();

    fn metadata_api() -> bool {
        true
    }

    fn from_metadata() -> Option<fn(ObjectMeta) -> Self> {
        Some(ObjectMeta::into_response_partial)
    }
}

impl<K> From<PartialObjectMeta<K>> for ObjectMeta {
    fn from(partial: PartialObjectMeta<K>) -> Self {
        partial.metadata
    }
}

impl<K> From<ObjectList<PartialObjectMeta<K>>> for ObjectList<ObjectMeta> {
    fn from(ObjectList { types, metadata, items }: ObjectList<PartialObjectMeta<K>>) -> Self {
        Self { types, metadata, items: items.into_iter().map(ObjectMeta::from).collect() }
    }
}

/// Wraps an [`ObjectMeta`] in a [`PartialObjectMeta`].
pub trait PartialObjectMetaExt {
    /// Gives it `K`'s type, as the body of a patch needs.
    ///
    /// ```
    /// use k8s_openapi::api::core::v1::Pod;
    /// use kube_core::{ObjectMeta, PartialObjectMetaExt, params::Patch};
    ///
    /// let labels = Some([("tier".to_owned(), "edge".to_owned())].into());
    /// let patch = Patch::Apply(ObjectMeta { labels, ..Default::default() }.into_request_partial::<Pod>());
    /// ```
    fn into_request_partial<K: Resource<DynamicType = ()>>(self) -> PartialObjectMeta<K>;

    /// Gives it the type `PartialObjectMetadata`, as a server's reply has.
    fn into_response_partial<K>(self) -> PartialObjectMeta<K>;
}

impl PartialObjectMetaExt for ObjectMeta {
    fn into_request_partial<K: Resource<DynamicType = ()>>(self) -> PartialObjectMeta<K> {
        PartialObjectMeta { types: Some(TypeMeta::resource::<K>()), metadata: self, _phantom: PhantomData }
    }

    fn into_response_partial<K>(self) -> PartialObjectMeta<K> {
        let types = TypeMeta { api_version: "meta.k8s.io/v1".into(), kind: "PartialObjectMetadata".into() };
        PartialObjectMeta { types: Some(types), metadata: self, _phantom: PhantomData }
    }
}
