//! The names by which objects are found.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube_client::{
    Resource,
    core::{ApiResource, DynamicObject, ObjectMeta},
};

/// The namespace and name of an object, borrowed.
pub(crate) type ObjectKey<'a> = (Option<&'a str>, &'a str);

pub(crate) fn key_of(meta: &ObjectMeta) -> ObjectKey<'_> {
    (meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default())
}

/// An [`ObjectKey`] that owns its text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OwnedKey(Option<String>, String);

impl OwnedKey {
    pub(crate) fn new((namespace, name): ObjectKey<'_>) -> Self {
        Self(namespace.map(str::to_owned), name.to_owned())
    }

    pub(crate) fn as_key(&self) -> ObjectKey<'_> {
        (self.0.as_deref(), &self.1)
    }
}

/// The kind, namespace and name of an object: its key in a store and in a controller's queue.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube_runtime::reflector::ObjectRef;
///
/// let key = ObjectRef::<ConfigMap>::new("settings").within("shop");
/// assert_eq!(key.to_string(), "ConfigMap.v1./settings.shop");
/// assert_eq!(key.clone().in_cluster("hub"), key);
/// ```
#[non_exhaustive]
pub struct ObjectRef<K: Resource> {
    /// The kind, where the Rust type does not fix it.
    pub dyntype: K::DynamicType,
    /// The object's name.
    pub name: String,
    /// The object's namespace. It is ignored for a cluster-scoped kind.
    pub namespace: Option<String>,
    /// What else is known of the object. It is no part of equality.
    pub extra: ObjectRefExtra,
}

/// Details of an [`ObjectRef`] that do not identify it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ObjectRefExtra {
    /// The version that the reference was made from.
    pub resource_version: Option<String>,
    /// The UID of the object that the reference was made from.
    pub uid: Option<String>,
    /// The name of the object's cluster.
    pub cluster: Option<String>,
}

impl<K: Resource<DynamicType: Default>> ObjectRef<K> {
    /// A reference by name, with no namespace.
    #[must_use]
    pub fn new(name: &str) -> Self {
        Self::new_with(name, K::DynamicType::default())
    }

    /// A reference to `object`.
    #[must_use]
    pub fn from_obj(object: &K) -> Self {
        Self::from_obj_with(object, K::DynamicType::default())
    }
}

impl<K: Resource> ObjectRef<K> {
    /// [`new`](Self::new) for a kind that is known only at run time.
    #[must_use]
    pub fn new_with(name: &str, dyntype: K::DynamicType) -> Self {
        Self { dyntype, name: name.to_owned(), namespace: None, extra: ObjectRefExtra::default() }
    }

    /// [`from_obj`](Self::from_obj) for a kind that is known only at run time.
    #[must_use]
    pub fn from_obj_with(object: &K, dyntype: K::DynamicType) -> Self {
        let meta = object.meta();
        Self {
            dyntype,
            name: meta.name.clone().unwrap_or_default(),
            namespace: meta.namespace.clone(),
            extra: ObjectRefExtra {
                resource_version: meta.resource_version.clone(),
                uid: meta.uid.clone(),
                cluster: None,
            },
        }
    }

    /// A reference to the owner of an object in `namespace`, if that owner is a `K` of any version.
    #[must_use]
    pub fn from_owner_ref(
        namespace: Option<&str>,
        owner: &OwnerReference,
        dyntype: K::DynamicType,
    ) -> Option<Self> {
        let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        (owner.kind == K::kind(&dyntype) && group == K::group(&dyntype)).then(|| Self {
            dyntype,
            name: owner.name.clone(),
            namespace: namespace.map(str::to_owned),
            extra: ObjectRefExtra { uid: Some(owner.uid.clone()), ..ObjectRefExtra::default() },
        })
    }

    /// Sets the namespace.
    #[must_use]
    pub fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// Names the cluster in which a controller reconciles this object, or in which the store of a fleet looks for it,
    /// as [`Cluster::name`](crate::Cluster::name) gives it.
    #[must_use]
    pub fn in_cluster(mut self, cluster: &str) -> Self {
        self.extra.cluster = Some(cluster.to_owned());
        self
    }

    /// The same name as a reference to another kind. Nothing checks that such an object exists.
    #[must_use]
    pub fn into_kind_unchecked<Other: Resource>(self, dyntype: Other::DynamicType) -> ObjectRef<Other> {
        ObjectRef { dyntype, name: self.name, namespace: self.namespace, extra: self.extra }
    }

    /// The same reference, with the kind as a value.
    #[must_use]
    pub fn erase(self) -> ObjectRef<DynamicObject> {
        let kind = ApiResource::erase::<K>(&self.dyntype);
        self.into_kind_unchecked(kind)
    }
}

impl<K: Resource<DynamicType: Default>> From<&K> for ObjectRef<K> {
    fn from(object: &K) -> Self {
        Self::from_obj(object)
    }
}

impl<K: Resource> From<ObjectRef<K>> for ObjectReference {
    fn from(key: ObjectRef<K>) -> Self {
        Self {
            api_version: Some(K::api_version(&key.dyntype).into_owned()),
            kind: Some(K::kind(&key.dyntype).into_owned()),
            name: Some(key.name),
            namespace: key.namespace,
            resource_version: key.extra.resource_version,
            uid: key.extra.uid,
            field_path: None,
        }
    }
}

impl<K: Resource<DynamicType: Clone>> Clone for ObjectRef<K> {
    fn clone(&self) -> Self {
        Self {
            dyntype: self.dyntype.clone(),
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            extra: self.extra.clone(),
        }
    }
}

impl<K: Resource<DynamicType: PartialEq>> PartialEq for ObjectRef<K> {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.namespace, &self.dyntype) == (&other.name, &other.namespace, &other.dyntype)
    }
}

impl<K: Resource<DynamicType: Eq>> Eq for ObjectRef<K> {}

impl<K: Resource<DynamicType: Hash>> Hash for ObjectRef<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.namespace, &self.dyntype).hash(state);
    }
}

impl<K: Resource> fmt::Debug for ObjectRef<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ObjectRef")
            .field("kind", &K::kind(&self.dyntype))
            .field("name", &self.name)
            .field("namespace", &self.namespace)
            .field("extra", &self.extra)
            .finish()
    }
}

impl<K: Resource> fmt::Display for ObjectRef<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = &self.dyntype;
        write!(f, "{}.{}.{}/{}", K::kind(kind), K::version(kind), K::group(kind), self.name)?;
        self.namespace.as_ref().map_or(Ok(()), |namespace| write!(f, ".{namespace}"))
    }
}
