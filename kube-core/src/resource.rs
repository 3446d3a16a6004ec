//! What every kind has in common.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference, Time},
};

use crate::{TypeMeta, gvk::join_api_version, path::encode};

/// The scope of a type whose kind is chosen at run time. It may be used with or without a namespace.
#[derive(Clone, Copy, Debug)]
pub struct DynamicResourceScope {}

/// The scopes of kinds that may be in a namespace.
pub trait NamespaceScope: k8s_openapi::ResourceScope {}

impl NamespaceScope for k8s_openapi::NamespaceResourceScope {}
impl NamespaceScope for DynamicResourceScope {}

impl k8s_openapi::ResourceScope for DynamicResourceScope {}

/// A [`Resource::DynamicType`] that may follow from the Rust type alone, as `()` does.
///
/// It lets one function take both typed objects and [`DynamicObject`](crate::DynamicObject)s, whose kind it has to learn
/// in another way.
pub trait StaticKind: Sized {
    /// `None` if the kind is chosen at run time.
    fn of_type() -> Option<Self>;
}

impl<T: Default> StaticKind for T {
    fn of_type() -> Option<Self> {
        Some(T::default())
    }
}

/// A kind of object that an API server stores.
///
/// Every k8s-openapi type with an [`ObjectMeta`] implements it, and the derive macros implement it for yours.
///
/// ```
/// # #[cfg(feature = "derive")] {
/// use k8s_openapi::api::core::v1::Secret;
/// use kube_core::{ObjectMeta, Resource};
///
/// /// A Secret without its data.
/// #[derive(Resource, serde::Deserialize)]
/// #[resource(inherit = Secret)]
/// struct SecretType {
///     metadata: ObjectMeta,
///     r#type: String,
/// }
///
/// assert_eq!(SecretType::url_path(&(), Some("shop")), "/api/v1/namespaces/shop/secrets");
/// # }
/// ```
pub trait Resource {
    /// What it takes to name the kind at run time: `()` if the Rust type says it all, else usually
    /// [`ApiResource`](crate::ApiResource).
    type DynamicType: Send + Sync + 'static;

    /// [`NamespaceResourceScope`](crate::NamespaceResourceScope),
    /// [`ClusterResourceScope`](crate::ClusterResourceScope) or [`DynamicResourceScope`].
    type Scope;

    /// The kind, such as `Deployment`.
    fn kind(dt: &Self::DynamicType) -> Cow<'_, str>;

    /// The API group, such as `apps`. The core group is empty.
    fn group(dt: &Self::DynamicType) -> Cow<'_, str>;

    /// The version within the group, such as `v1`.
    fn version(dt: &Self::DynamicType) -> Cow<'_, str>;

    /// The group and version as objects spell them, such as `apps/v1`.
    fn api_version(dt: &Self::DynamicType) -> Cow<'_, str> {
        match Self::group(dt) {
            group if group.is_empty() => Self::version(dt),
            group => join_api_version(&group, &Self::version(dt)).into(),
        }
    }

    /// The kind's name in URLs, such as `deployments`.
    fn plural(dt: &Self::DynamicType) -> Cow<'_, str>;

    /// The percent-encoded path of the collection, within `namespace` if one is given.
    fn url_path(dt: &Self::DynamicType, namespace: Option<&str>) -> String {
        let root = match Self::group(dt) {
            group if group.is_empty() => "/api".to_owned(),
            group => format!("/apis/{}", encode(&group)),
        };
        let within = namespace.map(|name| format!("/namespaces/{}", encode(name))).unwrap_or_default();
        format!("{root}/{}{within}/{}", encode(&Self::version(dt)), encode(&Self::plural(dt)))
    }

    /// The object's metadata.
    fn meta(&self) -> &ObjectMeta;

    /// The object's metadata, for editing.
    fn meta_mut(&mut self) -> &mut ObjectMeta;

    /// Whether the type holds nothing but metadata, so that a client should ask for no more.
    fn metadata_api() -> bool {
        false
    }

    /// A constructor for types that are made of metadata alone, which spares binary decoders a detour through JSON.
    #[doc(hidden)]
    fn from_metadata() -> Option<fn(ObjectMeta) -> Self>
    where
        Self: Sized,
    {
        None
    }

    /// The object's kind and version, if it keeps them as data that a list of a built-in kind would leave unset.
    #[doc(hidden)]
    fn optional_types_mut(&mut self) -> Option<&mut Option<TypeMeta>> {
        None
    }

    /// A reference to this object, as Events use.
    fn object_ref(&self, dt: &Self::DynamicType) -> ObjectReference {
        let ObjectMeta { name, namespace, uid, .. } = self.meta();
        ObjectReference {
            api_version: Some(Self::api_version(dt).into_owned()),
            kind: Some(Self::kind(dt).into_owned()),
            name: name.clone(),
            namespace: namespace.clone(),
            uid: uid.clone(),
            ..ObjectReference::default()
        }
    }

    /// An entry for a child's `ownerReferences`, or `None` if this object has no name or no UID yet.
    fn owner_ref(&self, dt: &Self::DynamicType) -> Option<OwnerReference> {
        Some(OwnerReference {
            name: self.meta().name.clone()?,
            uid: self.meta().uid.clone()?,
            api_version: Self::api_version(dt).into_owned(),
            kind: Self::kind(dt).into_owned(),
            ..OwnerReference::default()
        })
    }

    /// Like [`owner_ref`](Self::owner_ref), and marks this object as the child's one controller.
    fn controller_owner_ref(&self, dt: &Self::DynamicType) -> Option<OwnerReference> {
        self.owner_ref(dt).map(|owner| OwnerReference { controller: Some(true), ..owner })
    }
}

impl<K, S> Resource for K
where
    K: k8s_openapi::Metadata<Ty = ObjectMeta> + k8s_openapi::Resource<Scope = S>,
{
    type DynamicType = ();
    type Scope = S;

    fn kind(_: &()) -> Cow<'_, str> {
        Cow::Borrowed(K::KIND)
    }

    fn group(_: &()) -> Cow<'_, str> {
        Cow::Borrowed(K::GROUP)
    }

    fn version(_: &()) -> Cow<'_, str> {
        Cow::Borrowed(K::VERSION)
    }

    fn api_version(_: &()) -> Cow<'_, str> {
        Cow::Borrowed(K::API_VERSION)
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Cow::Borrowed(K::URL_PATH_SEGMENT)
    }

    fn meta(&self) -> &ObjectMeta {
        self.metadata()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.metadata_mut()
    }
}

static NO_ENTRIES: BTreeMap<String, String> = BTreeMap::new();

/// Short ways to the metadata of any [`Resource`]. An absent map or list reads as empty, and is created when edited.
pub trait ResourceExt: Resource {
    /// The name, else the `generateName` prefix, else an empty string.
    fn name_any(&self) -> String {
        let meta = self.meta();
        meta.name.as_ref().or(meta.generate_name.as_ref()).cloned().unwrap_or_default()
    }

    /// The name.
    ///
    /// # Panics
    ///
    /// If there is none, as in an object that was built locally with `generateName`.
    fn name_unchecked(&self) -> String {
        self.meta().name.clone().expect("the object has no metadata.name")
    }

    /// The namespace, which cluster-scoped objects lack.
    fn namespace(&self) -> Option<String> {
        self.meta().namespace.clone()
    }

    /// The UID, which tells an object from an earlier one of the same name.
    fn uid(&self) -> Option<String> {
        self.meta().uid.clone()
    }

    /// The opaque version that changes with every write.
    fn resource_version(&self) -> Option<String> {
        self.meta().resource_version.clone()
    }

    /// When the server created the object.
    fn creation_timestamp(&self) -> Option<Time> {
        self.meta().creation_timestamp.clone()
    }

    /// The labels.
    fn labels(&self) -> &BTreeMap<String, String> {
        self.meta().labels.as_ref().unwrap_or(&NO_ENTRIES)
    }

    /// The labels, for editing.
    fn labels_mut(&mut self) -> &mut BTreeMap<String, String> {
        self.meta_mut().labels.get_or_insert_default()
    }

    /// The annotations.
    fn annotations(&self) -> &BTreeMap<String, String> {
        self.meta().annotations.as_ref().unwrap_or(&NO_ENTRIES)
    }

    /// The annotations, for editing.
    fn annotations_mut(&mut self) -> &mut BTreeMap<String, String> {
        self.meta_mut().annotations.get_or_insert_default()
    }

    /// The finalizers.
    fn finalizers(&self) -> &[String] {
        self.meta().finalizers.as_deref().unwrap_or_default()
    }

    /// The finalizers, for editing.
    fn finalizers_mut(&mut self) -> &mut Vec<String> {
        self.meta_mut().finalizers.get_or_insert_default()
    }

    /// The owners.
    fn owner_references(&self) -> &[OwnerReference] {
        self.meta().owner_references.as_deref().unwrap_or_default()
    }

    /// The owners, for editing.
    fn owner_references_mut(&mut self) -> &mut Vec<OwnerReference> {
        self.meta_mut().owner_references.get_or_insert_default()
    }

    /// The record of which manager set which field.
    fn managed_fields(&self) -> &[ManagedFieldsEntry] {
        self.meta().managed_fields.as_deref().unwrap_or_default()
    }

    /// The record of which manager set which field, for editing.
    fn managed_fields_mut(&mut self) -> &mut Vec<ManagedFieldsEntry> {
        self.meta_mut().managed_fields.get_or_insert_default()
    }
}

impl<K: Resource> ResourceExt for K {}

/// The items of `Resource` that name the kind, for a type that stands in for `K`.
macro_rules! kind_from_inner {
    () => {
        type DynamicType = K::DynamicType;
        type Scope = K::Scope;

        $crate::resource::kind_from_inner!(kind group version api_version plural);

        fn url_path(dt: &K::DynamicType, namespace: Option<&str>) -> String {
            K::url_path(dt, namespace)
        }
    };
    ($($method:ident)+) => {$(
        fn $method(dt: &K::DynamicType) -> std::borrow::Cow<'_, str> {
            K::$method(dt)
        }
    )+};
}

/// The accessors of `Resource`, for a struct with a `metadata` field.
macro_rules! metadata_field {
    () => {
        fn meta(&self) -> &k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta {
            &self.metadata
        }

        fn meta_mut(&mut self) -> &mut k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta {
            &mut self.metadata
        }
    };
}

pub(crate) use {kind_from_inner, metadata_field};
