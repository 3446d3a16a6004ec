//! Typed access to the objects of one kind.

mod apply;
pub mod entry;
mod frames;
mod list;
mod operations;
pub(crate) mod scope;
mod shape;
mod subresource;
mod unserved;
mod verbs;

use std::{any::TypeId, fmt, sync::Arc};

#[cfg(feature = "ws")]
pub use crate::session::{
    Attach, AttachedInput, AttachedOutput, AttachedProcess, ExecOutput, Execute, Portforward, Portforwarder,
    TerminalSize,
};
use http::Method;
pub use kube_core::{
    ApiResource, DeserializeGuard, DynamicObject, GroupVersionKind, GroupVersionResource, ListMeta, NotUsed,
    Object, ObjectList, ObjectMeta, PartialObjectMeta, PartialObjectMetaExt, Request, Resource, ResourceExt,
    Selector, Status, TypeMeta, WatchEvent,
    params::{
        DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
        PropagationPolicy, ValidationDirective, VersionMatch, WatchParams,
    },
    subresource::{AttachParams, EvictParams, LogParams, Scale, ScaleSpec, ScaleStatus},
};
use kube_core::{
    ClusterResourceScope, DynamicResourceScope, NamespaceResourceScope, NamespaceScope, discovery::Scope,
};

use self::shape::Shape;
pub use self::{
    list::ListEvent,
    subresource::{Ephemeral, Evict, Log, Resize},
};
#[doc(hidden)]
pub use crate::decode::{Checked, Frame, Identity, KeptDecoder, Lifted};
use crate::{
    Client, Error, Result,
    decode::{Codec, Kind, body::Reply},
};

type Built = Result<http::Request<Vec<u8>>, kube_core::request::Error>;

/// The objects of kind `K`, in one namespace or in the whole cluster.
///
/// Most of k8s-openapi's types are read as protobuf, and all others as JSON. An `Api<PartialObjectMeta<K>>` asks for metadata
/// alone, as protobuf for any kind. If the server answers with JSON or with whole objects, the values are the same.
///
/// ```no_run
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_client::{Api, Client, ResourceExt, api::ListParams};
///
/// # async fn example(client: Client) -> kube_client::Result<()> {
/// let pods = Api::<Pod>::namespaced(client, "shop").without_managed_fields();
/// for pod in pods.list_metadata(&ListParams::default().labels("app=cart")).await? {
///     println!("{}", pod.name_any());
/// }
/// # Ok(())
/// # }
/// ```
pub struct Api<K> {
    client: Client,
    request: Request,
    api_version: Arc<str>,
    kind: Arc<str>,
    namespace: Option<String>,
    /// Set where discovery has said that the kind has no namespaces.
    ignores_namespace: bool,
    metadata_only: bool,
    field_validation: Option<ValidationDirective>,
    codec: Codec<K>,
}

impl<K: Resource> Api<K> {
    /// A cluster-scoped kind, or a namespaced one across all namespaces, which can only be listed and watched.
    pub fn all(client: Client) -> Self
    where
        K::DynamicType: Default,
    {
        Self::all_with(client, &Default::default())
    }

    /// The objects in one namespace. If its name is empty or not allowed in a path, every call fails.
    pub fn namespaced(client: Client, namespace: &str) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
        K::DynamicType: Default,
    {
        Self::namespaced_with(client, namespace, &Default::default())
    }

    /// The objects in the client's [default namespace](Client::default_namespace).
    pub fn default_namespaced(client: Client) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
        K::DynamicType: Default,
    {
        Self::default_namespaced_with(client, &Default::default())
    }

    /// Like [`all`](Self::all), for a kind that is chosen at run time.
    pub fn all_with(client: Client, dyntype: &K::DynamicType) -> Self {
        Self::new(client, None, dyntype)
    }

    /// Like [`namespaced`](Self::namespaced), for a kind that is chosen at run time.
    pub fn namespaced_with(client: Client, namespace: &str, dyntype: &K::DynamicType) -> Self {
        Self::new(client, Some(namespace), dyntype)
    }

    /// Like [`default_namespaced`](Self::default_namespaced), for a kind that is chosen at run time.
    pub fn default_namespaced_with(client: Client, dyntype: &K::DynamicType) -> Self {
        Self::new(client.clone(), Some(client.default_namespace()), dyntype)
    }

    /// For code that is generic over the scope. The namespace is ignored if the type `K` is cluster-scoped.
    pub fn in_scope(client: Client, namespace: Option<&str>, dyntype: &K::DynamicType) -> Self
    where
        K: 'static,
    {
        let cluster_scoped = TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>();
        Self::new(client, namespace.filter(|_| !cluster_scoped), dyntype)
    }

    /// All objects of a kind from discovery. If its scope is the cluster, [`constrain`](Self::constrain) has no effect.
    pub fn dynamic(client: Client, kind: &K::DynamicType, scope: &Scope) -> Self
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        Self { ignores_namespace: *scope == Scope::Cluster, ..Self::all_with(client, kind) }
    }

    /// The same kind in one namespace.
    #[must_use]
    pub fn constrain(self, namespace: &str) -> Self
    where
        K::Scope: NamespaceScope,
    {
        self.moved(Some(namespace))
    }

    /// The same kind in the client's [default namespace](Client::default_namespace).
    #[must_use]
    pub fn constrain_default(self) -> Self
    where
        K::Scope: NamespaceScope,
    {
        let client = self.client.clone();
        self.moved(Some(client.default_namespace()))
    }

    /// The same kind in all namespaces.
    #[must_use]
    pub fn unconstrain(self) -> Self
    where
        K::Scope: NamespaceScope,
    {
        self.moved(None)
    }

    fn moved(self, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|_| !self.ignores_namespace);
        let request = self.request.moved(self.namespace.is_some(), namespace);
        Self { request, namespace: namespace.map(str::to_owned), ..self }
    }

    fn new(client: Client, namespace: Option<&str>, dyntype: &K::DynamicType) -> Self {
        Self {
            client,
            request: Request::new(K::url_path(dyntype, namespace)),
            api_version: K::api_version(dyntype).into(),
            kind: K::kind(dyntype).into(),
            namespace: namespace.map(str::to_owned),
            ignores_namespace: false,
            metadata_only: K::metadata_api(),
            field_validation: None,
            codec: Codec {
                from_metadata: K::from_metadata(),
                built_in: Kind::of::<K>(&K::api_version(dyntype), &K::kind(dyntype)),
                managed_fields: true,
                types_of: K::optional_types_mut,
            },
        }
    }
}

impl<K> Api<K> {
    /// The same objects, as metadata alone.
    pub fn metadata(&self) -> Api<PartialObjectMeta<K>> {
        let codec = Codec {
            from_metadata: Some(ObjectMeta::into_response_partial),
            managed_fields: self.codec.managed_fields,
            ..Codec::default()
        };
        Api { metadata_only: true, ..self.clone().with_codec(codec) }
    }

    fn with_codec<T>(self, codec: Codec<T>) -> Api<T> {
        Api {
            client: self.client,
            request: self.request,
            api_version: self.api_version,
            kind: self.kind,
            namespace: self.namespace,
            ignores_namespace: self.ignores_namespace,
            metadata_only: self.metadata_only,
            field_validation: self.field_validation,
            codec,
        }
    }

    /// Leaves `metadata.managedFields` out of every object that is returned.
    ///
    /// It is skipped before it is built, which saves most of the time and memory that metadata takes. Writing such
    /// an object back does not erase the server's record.
    #[must_use]
    pub fn without_managed_fields(mut self) -> Self {
        self.codec.managed_fields = false;
        self
    }

    /// Says what the server does about unknown and repeated fields in every create, replace and patch, those of
    /// subresources included. A patch's own [`PatchParams::field_validation`] takes precedence.
    ///
    /// ```no_run
    /// # use kube_client::api::{Api, DynamicObject, ValidationDirective};
    /// # async fn example(api: Api<DynamicObject>, manifest: DynamicObject) -> kube_client::Result<()> {
    /// let strict = api.with_field_validation(ValidationDirective::Strict);
    /// strict.create(&Default::default(), &manifest).await?;
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn with_field_validation(self, directive: ValidationDirective) -> Self {
        Self { field_validation: Some(directive), ..self }
    }

    /// Whether returned objects keep `metadata.managedFields`.
    #[doc(hidden)]
    pub fn keeps_managed_fields(&self) -> bool {
        self.codec.managed_fields
    }

    /// The path of the collection, such as `/api/v1/namespaces/shop/pods`.
    pub fn resource_url(&self) -> &str {
        &self.request.url_path
    }

    /// The namespace, unless this covers the whole cluster.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The client that sends the requests.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Gives up all but the client.
    pub fn into_client(self) -> Client {
        self.client
    }

    #[cfg(feature = "ws")]
    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    fn validated(&self, request: Built) -> Result<http::Request<Vec<u8>>> {
        with_validation(request, self.field_validation.as_ref())
    }

    /// Sends a request, and asks for no more than a `K` can hold.
    async fn send(&self, request: Built, shape: Shape) -> Result<Reply> {
        let mut request = self.validated(request)?;
        let protobuf = self.codec.reads_protobuf() && self.client.asks_for_protobuf();
        shape.ask_for(request.headers_mut(), self.metadata_only, protobuf);
        self.client.reply(request).await.map_err(|error| self.name_unserved_kind(error, ""))
    }
}

/// Adds an `Api`'s field validation to a write that has none of its own.
fn with_validation(
    request: Built,
    directive: Option<&ValidationDirective>,
) -> Result<http::Request<Vec<u8>>> {
    let mut request = request?;
    let query = request.uri().query();
    if let Some(directive) = directive
        && matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH)
        && !query.is_some_and(|query| query.split('&').any(|pair| pair.starts_with("fieldValidation=")))
    {
        let joint = if query.is_some() { '&' } else { '?' };
        let uri = format!("{}{joint}fieldValidation={}", request.uri(), directive.as_str());
        *request.uri_mut() = http::Uri::try_from(uri).map_err(|error| Error::HttpError(error.into()))?;
    }
    Ok(request)
}

impl<K> Clone for Api<K> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            request: self.request.clone(),
            api_version: Arc::clone(&self.api_version),
            kind: Arc::clone(&self.kind),
            namespace: self.namespace.clone(),
            field_validation: self.field_validation.clone(),
            ..*self
        }
    }
}

impl<K> fmt::Debug for Api<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api")
            .field("url", &self.resource_url())
            .field("metadata_only", &self.metadata_only)
            .finish_non_exhaustive()
    }
}

impl<K> From<Api<K>> for Client {
    fn from(api: Api<K>) -> Self {
        api.client
    }
}

fn to_json(object: &impl serde::Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(object).map_err(Error::SerdeError)
}
