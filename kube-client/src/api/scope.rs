//! Reading through a [`Client`] without an [`Api`], by saying where to look.

use k8s_openapi::{
    api::core::v1::{self as core, LocalObjectReference, ObjectReference},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube_core::{
    ClusterResourceScope, DynamicResourceScope, GroupVersion, NamespaceScope, Resource, request,
};
use serde::de::DeserializeOwned;

use self::sealed::{ClusterScope, CollectionScope, ObjectScope, Reference};
use super::{Api, ApiResource, ListParams, ObjectList};
use crate::{Client, Error, Result};

/// The whole cluster: a cluster-scoped kind, or for a list all namespaces.
#[derive(Clone, Copy, Debug)]
pub struct Cluster;

/// One namespace.
#[derive(Clone, Debug)]
pub struct Namespace(String);

impl From<&str> for Namespace {
    fn from(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl From<String> for Namespace {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl TryFrom<&core::Namespace> for Namespace {
    type Error = Error;

    fn try_from(namespace: &core::Namespace) -> Result<Self> {
        namespace.metadata.name.clone().map(Self).ok_or_else(|| invalid("the Namespace has no name"))
    }
}

/// A reference that [`Client::fetch`] can follow once it is given a namespace.
pub trait NamespacedRef<K> {
    /// The same reference in a namespace.
    fn within(&self, namespace: impl Into<Option<String>>) -> impl Reference<K>;
}

mod sealed {
    use crate::{Api, Client, Result};

    /// The scopes of kinds that may have no namespace.
    pub trait ClusterScope {}

    pub trait CollectionScope<K> {
        fn namespace(&self) -> Option<&str>;
    }

    pub trait ObjectScope<K>: CollectionScope<K> {}

    pub trait Reference<K> {
        /// The collection, and the name in it.
        fn locate(&self, client: Client) -> Result<(Api<K>, &str)>;
    }

    /// Where the type of a reference's target comes from.
    pub trait KindSource: Sized {
        fn from_reference(api_version: Option<&str>, kind: Option<&str>) -> Result<Self>;
    }
}

/// A reference whose kind is the Rust type's.
struct Located {
    namespace: Option<String>,
    name: String,
}

impl<K> CollectionScope<K> for Cluster {
    fn namespace(&self) -> Option<&str> {
        None
    }
}

impl<K: Resource<Scope: NamespaceScope>> CollectionScope<K> for Namespace {
    fn namespace(&self) -> Option<&str> {
        Some(&self.0)
    }
}

impl ClusterScope for ClusterResourceScope {}
impl ClusterScope for DynamicResourceScope {}

impl<K: Resource<Scope: ClusterScope>> ObjectScope<K> for Cluster {}
impl<K: Resource<Scope: NamespaceScope>> ObjectScope<K> for Namespace {}

impl sealed::KindSource for () {
    fn from_reference(_: Option<&str>, _: Option<&str>) -> Result<Self> {
        Ok(())
    }
}

impl sealed::KindSource for ApiResource {
    /// The plural is guessed from the kind.
    fn from_reference(api_version: Option<&str>, kind: Option<&str>) -> Result<Self> {
        let version = api_version.and_then(|version| version.parse::<GroupVersion>().ok());
        let (version, kind) =
            version.zip(kind).ok_or_else(|| invalid("the reference lacks a valid apiVersion or a kind"))?;
        Ok(Self::from_gvk(&version.with_kind(kind)))
    }
}

/// What `K` needs to address the target of a reference. An object of another kind could have the same name.
fn target_type<K>(api_version: Option<&str>, kind: Option<&str>) -> Result<K::DynamicType>
where
    K: Resource<DynamicType: sealed::KindSource>,
{
    let dyntype = sealed::KindSource::from_reference(api_version, kind)?;
    match kind.filter(|kind| !kind.is_empty() && *kind != K::kind(&dyntype)) {
        Some(other) => {
            Err(invalid(&format!("the reference names a {other}, and not a {}", K::kind(&dyntype))))
        }
        None => Ok(dyntype),
    }
}

impl<K: Resource<DynamicType: sealed::KindSource> + 'static> Reference<K> for ObjectReference {
    fn locate(&self, client: Client) -> Result<(Api<K>, &str)> {
        let kind = target_type::<K>(self.api_version.as_deref(), self.kind.as_deref())?;
        let name = self.name.as_deref().ok_or_else(|| invalid("the reference has no name"))?;
        Ok((Api::in_scope(client, self.namespace.as_deref().filter(|it| !it.is_empty()), &kind), name))
    }
}

impl<K: Resource<DynamicType: sealed::KindSource, Scope: ClusterScope>> Reference<K> for OwnerReference {
    fn locate(&self, client: Client) -> Result<(Api<K>, &str)> {
        let kind = target_type::<K>(Some(&self.api_version), Some(&self.kind))?;
        Ok((Api::all_with(client, &kind), &self.name))
    }
}

impl<K: Resource<DynamicType: Default>> Reference<K> for Located {
    fn locate(&self, client: Client) -> Result<(Api<K>, &str)> {
        Ok((Api::new(client, self.namespace.as_deref(), &K::DynamicType::default()), &self.name))
    }
}

impl<K: Resource<DynamicType: sealed::KindSource, Scope: NamespaceScope> + 'static> NamespacedRef<K>
    for ObjectReference
{
    fn within(&self, namespace: impl Into<Option<String>>) -> impl Reference<K> {
        Self { namespace: namespace.into(), ..self.clone() }
    }
}

impl<K: Resource<DynamicType: sealed::KindSource, Scope: NamespaceScope> + 'static> NamespacedRef<K>
    for OwnerReference
{
    fn within(&self, namespace: impl Into<Option<String>>) -> impl Reference<K> {
        ObjectReference {
            api_version: Some(self.api_version.clone()),
            kind: Some(self.kind.clone()),
            namespace: namespace.into(),
            name: Some(self.name.clone()),
            ..ObjectReference::default()
        }
    }
}

impl<K: Resource<DynamicType: Default, Scope: NamespaceScope>> NamespacedRef<K> for LocalObjectReference {
    fn within(&self, namespace: impl Into<Option<String>>) -> impl Reference<K> {
        Located { namespace: namespace.into(), name: self.name.clone() }
    }
}

impl Client {
    /// Reads one object in a [`Namespace`], or of a cluster-scoped kind in the [`Cluster`].
    pub async fn get<K>(&self, name: &str, scope: &impl ObjectScope<K>) -> Result<K>
    where
        K: Resource<DynamicType: Default> + DeserializeOwned,
    {
        Api::new(self.clone(), scope.namespace(), &K::DynamicType::default()).get(name).await
    }

    /// Lists the objects in a [`Namespace`], or in the whole [`Cluster`].
    pub async fn list<K>(&self, params: &ListParams, scope: &impl CollectionScope<K>) -> Result<ObjectList<K>>
    where
        K: Resource<DynamicType: Default> + DeserializeOwned + Clone,
    {
        Api::new(self.clone(), scope.namespace(), &K::DynamicType::default()).list(params).await
    }

    /// Reads the object that an `ObjectReference` or an `OwnerReference` names, or what [`NamespacedRef::within`] gives.
    ///
    /// The reference's kind must be that of `K`, and its UID is not compared. For a `DynamicObject`, the plural is guessed
    /// from the kind.
    ///
    /// ```no_run
    /// use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    /// use kube_client::{
    ///     Client, ResourceExt,
    ///     client::scope::{Namespace, NamespacedRef},
    /// };
    ///
    /// # async fn example(client: Client) -> kube_client::Result<()> {
    /// let pod: Pod = client.get("cart-1", &Namespace::from("shop")).await?;
    /// for owner in pod.owner_references() {
    ///     let set: ReplicaSet = client.fetch(&owner.within(pod.namespace())).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn fetch<K: DeserializeOwned>(&self, reference: &impl Reference<K>) -> Result<K> {
        let (api, name) = reference.locate(self.clone())?;
        api.get(name).await
    }
}

fn invalid(reason: &str) -> Error {
    Error::BuildRequest(request::Error::Validation(reason.to_owned()))
}
