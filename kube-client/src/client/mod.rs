//! The connection to a cluster, and the parts to build one of your own.

mod builder;
mod config_ext;
mod requests;
mod revocable;
mod stack;
#[doc(hidden)]
pub mod writes;

use std::{any::Any, fmt, io, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use jiff::Timestamp;
use parking_lot::Mutex;
use tower::{BoxError, Service};

#[cfg(feature = "ws")]
pub(crate) use self::revocable::Revocations;
use self::writes::ServerId;
pub use self::{builder::ClientBuilder, config_ext::ConfigExt, revocable::Revoker};
pub use crate::error::UpgradeConnectionError;
#[cfg(feature = "ws")]
pub use crate::session::Connection;
use crate::{Config, Error, Result, dispatch::Dispatch, stats::Counters};
pub use crate::{
    auth::AuthError,
    body::Body,
    config::limits::Limits,
    error::{ConnectError, RustlsTlsError},
    stats::{RequestCount, RequestStats},
    transport::middleware,
};
pub use kube_core::discovery::v2::{
    APIGroupDiscovery, APIGroupDiscoveryList, APIResourceDiscovery, APISubresourceDiscovery,
    APIVersionDiscovery, GroupVersionKind as DiscoveryGroupVersionKind,
};

/// A response body of any type, as a layer may return it in a `Box`.
pub type DynBody = dyn http_body::Body<Data = Bytes, Error = BoxError> + Send + Unpin;

/// Where [`Client::get`], [`Client::list`] and [`Client::fetch`] look.
pub mod scope {
    pub use crate::api::scope::{Cluster, Namespace, NamespacedRef};
}

/// When a request is sent again.
pub mod retry {
    pub use crate::retry::{InvalidBackoff, RetryPolicy};
}

/// A handle on one cluster. Clones are cheap and share their connections.
///
/// The connections and their tasks end when the last clone and the last response body are dropped.
///
/// ```no_run
/// # async fn run() -> kube_client::Result<()> {
/// let client = kube_client::Client::try_default().await?;
/// println!("working in {}", client.default_namespace());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    dispatcher: Arc<dyn Dispatch>,
    common: Arc<Common>,
    default_namespace: String,
    limits: Limits,
    is_offline: bool,
    valid_until: Option<Timestamp>,
}

/// What a client shares with every client that is derived from it.
///
/// Revoked views hold it too, so nothing in it may keep a connection open.
struct Common {
    server: ServerId,
    counters: Arc<Counters>,
    disable_protobuf: bool,
    shared_state: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Client {
    /// A client that sends its requests to `service`, a tower stack of your own or a mock.
    ///
    /// Requests reach the service with a path and query only. The server's address, credentials, deadlines and
    /// retries are the service's business.
    pub fn new<S, B, T>(service: S, default_namespace: T) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>> + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
        T: Into<String>,
    {
        ClientBuilder::new(service, default_namespace).build()
    }

    /// A client that reaches nothing, for building a program's parts without a cluster, as to print its manifests.
    /// Every request fails, and watchers make none.
    pub fn offline(default_namespace: &str) -> Self {
        let refuse = |_: Request<Body>| {
            let error = io::Error::new(io::ErrorKind::NotConnected, "this client is offline");
            std::future::ready(Err::<Response<Body>, _>(error))
        };
        let client = Self::new(tower::service_fn(refuse), default_namespace);
        Self(Arc::new(Inner { is_offline: true, ..Inner::clone(&client.0) }))
    }

    /// Whether the client was made by [`offline`](Self::offline).
    #[doc(hidden)]
    pub fn is_offline(&self) -> bool {
        self.0.is_offline
    }

    /// A client for the cluster that [`Config::infer`] finds.
    pub async fn try_default() -> Result<Self> {
        Config::infer().await.map_err(Error::InferConfig)?.try_into()
    }

    fn from_parts(
        dispatcher: Arc<dyn Dispatch>,
        server: ServerId,
        counters: Arc<Counters>,
        default_namespace: String,
        limits: Limits,
        disable_protobuf: bool,
    ) -> Self {
        let common = Arc::new(Common { server, counters, disable_protobuf, shared_state: Mutex::default() });
        Self(Arc::new(Inner {
            dispatcher,
            common,
            default_namespace,
            limits,
            is_offline: false,
            valid_until: None,
        }))
    }

    /// A client over the same connections, with other limits.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self(Arc::new(Inner { limits, ..Inner::clone(&self.0) }))
    }

    /// A client over the same connections, with another default namespace.
    #[must_use]
    pub fn with_default_namespace(self, namespace: impl Into<String>) -> Self {
        Self(Arc::new(Inner { default_namespace: namespace.into(), ..Inner::clone(&self.0) }))
    }

    /// A client over the same connections that reports this [`valid_until`](Self::valid_until).
    #[must_use]
    pub fn with_valid_until(self, valid_until: Option<Timestamp>) -> Self {
        Self(Arc::new(Inner { valid_until, ..Inner::clone(&self.0) }))
    }

    /// When the client has to be replaced, as its credentials expire. Only a program that builds its own TLS sets this:
    /// a client made from a [`Config`] renews its credentials, and has no such time.
    pub fn valid_until(&self) -> &Option<Timestamp> {
        &self.0.valid_until
    }

    fn with_dispatcher(&self, dispatcher: Arc<dyn Dispatch>) -> Self {
        Self(Arc::new(Inner { dispatcher, ..Inner::clone(&self.0) }))
    }

    /// The namespace of the kubeconfig's context, or of the pod that the program runs in.
    pub fn default_namespace(&self) -> &str {
        &self.0.default_namespace
    }

    /// The bounds on what this client accepts from the server.
    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    pub(crate) fn asks_for_protobuf(&self) -> bool {
        !self.0.common.disable_protobuf
    }

    /// What this client, its clones and its revocable views have sent and received so far.
    pub fn stats(&self) -> RequestStats {
        self.0.common.counters.snapshot()
    }

    /// Sends a request and returns the response as it came: any status is `Ok`, and nothing is decompressed.
    ///
    /// Dropping the future, or the response's body, cancels the request.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>> {
        writes::check(&request)?;
        self.0.dispatcher.clone().dispatch(request).await
    }

    /// A view of this client that works until the [`Revoker`] is dropped.
    ///
    /// From then on the view's requests and open bodies fail with [`Error::Revoked`], and the view no longer keeps
    /// any connection open, whoever still holds it. This client is not affected.
    pub fn revocable(&self) -> (Client, Revoker) {
        let (dispatcher, revoker) = revocable::view(self.0.dispatcher.clone());
        (self.with_dispatcher(dispatcher), revoker)
    }

    /// The client behind a revocable view, however deeply nested, with the view's limits and default namespace.
    ///
    /// It is `None` once the view is revoked. Any other client gives a clone of itself.
    #[doc(hidden)]
    pub fn unrevocable(&self) -> Option<Client> {
        let dispatcher = self.0.dispatcher.clone().unrevocable()?;
        let is_view = !Arc::ptr_eq(&dispatcher, &self.0.dispatcher);
        Some(if is_view { self.with_dispatcher(dispatcher) } else { self.clone() })
    }

    /// This client with a connection pool of its own, and exempt from the rate limit.
    ///
    /// Its connections and credential renewals are tasks of the runtime that uses it, which needs the I/O and time
    /// drivers. It waits for no task of another runtime, unless one of the program's own layers does. A revocable view
    /// stays revocable. Layers must pass on a request's extensions, and a service of the program's own is used as it is.
    #[must_use]
    pub fn with_own_connections(&self) -> Client {
        self.with_dispatcher(self.0.dispatcher.clone().with_own_connections())
    }

    /// The one value of type `T` that all clients of the [same connection](Self::same_connection) share.
    ///
    /// The value must hold no client, except through a weak reference, or that client's connections never close.
    #[doc(hidden)]
    pub fn shared_state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut values = self.0.common.shared_state.lock();
        if let Some(value) = values.iter().find_map(|value| value.clone().downcast().ok()) {
            return value;
        }
        let value = Arc::<T>::default();
        values.push(value.clone());
        value
    }

    /// Is the same for clients of one connection, and for those whose configurations have the same address and
    /// credentials.
    #[doc(hidden)]
    pub fn server_id(&self) -> ServerId {
        self.0.common.server
    }

    /// Whether both are derived from one client: as clones, as revocable views, or by the `with_` methods.
    pub fn same_connection(&self, other: &Client) -> bool {
        Arc::ptr_eq(&self.0.common, &other.0.common)
    }

    /// Whether `other` is a clone of this client, and so has its limits, default namespace and revoker too.
    #[doc(hidden)]
    pub fn is_clone_of(&self, other: &Client) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("default_namespace", &self.0.default_namespace).finish_non_exhaustive()
    }
}
