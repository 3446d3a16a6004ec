//! Puts a controller together. Nothing here runs before [`run`] hands it to the engine.

pub(super) mod access;
mod declarations;
mod mappers;
pub(super) mod one_round;
mod own_caches;
mod plan;
mod run;
pub(super) mod run_once;
mod secondary;

use std::{
    borrow::Borrow,
    fmt,
    sync::{Arc, Weak},
};

use futures::{FutureExt, Stream, future::BoxFuture};
use kube_client::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use self::{
    declarations::Declarations,
    own_caches::{OwnCaches, Role},
};
use super::{
    Config,
    backlog::Backlog,
    gate::shutdown::Shutdown,
    source::{Inputs, PrimaryInformer, StreamInput, handle_primary_item, with_undecodable},
};
use crate::{
    cache::{
        CacheId, Store,
        informer::{Coverage, Informer},
    },
    clusters::Cluster,
    leadership::sharding::{Buckets, Sharding},
    observe::{
        Monitor, ReconcileObserver,
        health_source::{HealthSource, StoreHealth},
        monitor::StatusWriter,
        query::PendingQuery,
    },
    watch::watcher,
};

pub(super) enum Primary {
    Informer {
        coverage: Coverage,
    },
    /// A stream sends no notices, so the engine is told of its one cluster at the start.
    Stream {
        id: CacheId,
        cluster: Cluster,
        health: Arc<dyn HealthSource>,
    },
}

/// Reconciles the objects of one kind whenever they, or objects related to them, change.
///
/// Once faults stop, every object is reconciled in its latest state, and so is the owner of everything that changed
/// or vanished. No object is reconciled twice at once, and triggers that come meanwhile are merged into one more run.
/// Nothing runs in a cluster until the caches of all inputs there have synced, and no object runs before the caches
/// [show what it wrote](Config::wait_for_own_writes). A reconcile that panics fails alone.
///
/// Nothing happens until the stream from [`run`](Self::run) or [`run_requests`](Self::run_requests) is polled, and
/// dropping that stream cancels the reconciles under way.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use futures::StreamExt;
/// use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
/// use kube_client::{Api, Client, ResourceExt};
/// use kube_runtime::{Controller, controller::{Action, Request}, watcher};
///
/// async fn reconcile(request: Request<Deployment>, _: Arc<()>) -> anyhow::Result<Action> {
///     println!("{} because of {:?}", request.object.name_any(), request.reasons);
///     Ok(Action::await_change())
/// }
///
/// # async fn example(client: Client) {
/// Controller::new(Api::<Deployment>::all(client.clone()), watcher::Config::default())
///     .owns(Api::<ConfigMap>::all(client), watcher::Config::default())
///     .shutdown_on_signal()
///     .run_requests(reconcile, Arc::new(()))
///     .for_each(|_| async {})
///     .await;
/// # }
/// ```
pub struct Controller<K: Resource> {
    pub(super) name: String,
    pub(super) primary: Primary,
    pub(super) store: Store<K>,
    pub(super) dyntype: K::DynamicType,
    pub(super) config: Config,
    pub(super) inputs: Inputs<K>,
    own_caches: OwnCaches,
    declarations: Declarations<K>,
    pub(super) standby: Vec<BoxFuture<'static, ()>>,
    pub(super) buckets: Option<Arc<Buckets>>,
    pub(super) shutdown: Shutdown,
    pub(super) status: StatusWriter,
    pub(super) queries: mpsc::Receiver<PendingQuery>,
    pub(super) observers: Vec<Arc<dyn ReconcileObserver>>,
}

impl<K: Resource<DynamicType: Clone> + Send + Sync + 'static> Controller<K> {
    /// A controller of the objects that `api` covers.
    #[must_use]
    pub fn new(api: Api<K>, config: watcher::Config) -> Self
    where
        K: Clone + DeserializeOwned,
        K::DynamicType: Default,
    {
        Self::new_with(api, config, K::DynamicType::default())
    }

    /// [`new`](Self::new) for a kind that is known only at run time.
    #[must_use]
    pub fn new_with(api: Api<K>, config: watcher::Config, dyntype: K::DynamicType) -> Self
    where
        K: Clone + DeserializeOwned,
    {
        let mut own_caches = OwnCaches::default();
        let objects = own_caches.informer(Role::Primary, api, config, dyntype);
        Self { own_caches, ..Self::for_informer(&objects) }
    }

    /// A controller of an informer's objects, in all its present and future clusters.
    #[must_use]
    pub fn for_informer(objects: &Informer<K>) -> Self {
        let primary = Primary::Informer { coverage: objects.coverage() };
        let inputs = Inputs::new(PrimaryInformer::new(objects));
        Self::with_primary(primary, objects.downgrade(), inputs, objects.union(), objects.dyntype().clone())
    }

    /// A controller of the objects that a stream yields. `reader` is the store that the stream's reflector writes.
    ///
    /// The controller ends when all its inputs have ended and their triggers have run.
    ///
    /// ```no_run
    /// use k8s_openapi::api::apps::v1::Deployment;
    /// use kube_client::Api;
    /// use kube_runtime::{Controller, WatchStreamExt, metadata_watcher, predicates, reflector, watcher};
    ///
    /// # fn example(api: Api<Deployment>) {
    /// let (reader, writer) = reflector::store();
    /// let stream = reflector(writer, metadata_watcher(api, watcher::Config::default()))
    ///     .applied_objects()
    ///     .predicate_filter(predicates::generation, Default::default());
    /// let controller = Controller::for_stream(stream, reader).shutdown_on_signal();
    /// # }
    /// ```
    #[must_use]
    pub fn for_stream(
        objects: impl Stream<Item = watcher::Result<K>> + Send + 'static,
        reader: Store<K>,
    ) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_stream_with(objects, reader, K::DynamicType::default())
    }

    /// [`for_stream`](Self::for_stream) for a kind that is known only at run time.
    #[must_use]
    pub fn for_stream_with(
        objects: impl Stream<Item = watcher::Result<K>> + Send + 'static,
        reader: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        Self::streaming(objects, reader, dyntype)
    }

    /// A controller of the objects that a [`ReflectHandle`](crate::reflector::ReflectHandle) yields.
    #[must_use]
    pub fn for_shared_stream(objects: impl Stream<Item = Arc<K>> + Send + 'static, reader: Store<K>) -> Self
    where
        K::DynamicType: Default,
    {
        Self::for_shared_stream_with(objects, reader, K::DynamicType::default())
    }

    /// [`for_shared_stream`](Self::for_shared_stream) for a kind that is known only at run time.
    #[must_use]
    pub fn for_shared_stream_with(
        objects: impl Stream<Item = Arc<K>> + Send + 'static,
        reader: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        let items = with_undecodable(objects, &reader);
        Self::streaming(items, reader, dyntype)
    }

    fn streaming<T: Borrow<K> + 'static>(
        objects: impl Stream<Item = watcher::Result<T>> + Send + 'static,
        store: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        let id = CacheId::next();
        let health = Arc::new(StoreHealth { kind: K::kind(&dyntype).into_owned(), store: store.clone() });
        let weak_health = Arc::downgrade(&health);
        let primary = Primary::Stream { id, cluster: Cluster::standalone(None), health };
        let input = StreamInput::new(objects, move |item, backlog: &mut Backlog<K>| {
            handle_primary_item(id, item, backlog)
        });
        Self::with_primary(primary, weak_health, Inputs::new(input), store, dyntype)
    }

    fn with_primary(
        primary: Primary,
        health: Weak<dyn HealthSource>,
        inputs: Inputs<K>,
        store: Store<K>,
        dyntype: K::DynamicType,
    ) -> Self {
        let (status, queries) = StatusWriter::new();
        status.lock().sources.push(health);
        Self {
            name: K::kind(&dyntype).into_owned(),
            primary,
            store,
            dyntype,
            config: Config::default(),
            inputs,
            own_caches: OwnCaches::default(),
            declarations: Declarations::default(),
            standby: Vec::new(),
            buckets: None,
            shutdown: Shutdown::default(),
            status,
            queries,
            observers: Vec::new(),
        }
    }

    /// Sets the concurrency, debounce, timeouts and backoff.
    #[must_use]
    pub fn with_config(mut self, config: Config) -> Self {
        self.config = config;
        self
    }

    /// Sets the [concurrency](Config::concurrency), and leaves the rest of the configuration as it is.
    #[must_use]
    pub fn with_concurrency(mut self, limit: u16) -> Self {
        self.config = self.config.concurrency(limit);
        self
    }

    /// Keeps the caches of [`new`](Self::new), [`owns`](Self::owns) and [`watches`](Self::watches) always
    /// [packed](crate::informer::Builder::packed), or always [decoded](crate::informer::Builder::decoded).
    ///
    /// By default they are packed, with decoded copies of what the program reads often.
    #[must_use]
    pub fn with_packed_caches(self, packed: bool) -> Self {
        self.own_caches.set_packed(packed);
        self
    }

    /// Lets the controller wait for its own CRD. While the server does not serve the kind, the controller has no objects,
    /// reports no error and counts as ready. It begins within 10 s of the CRD's arrival.
    ///
    /// It is for a controller of [`new`](Self::new). An informer has [its own choice](crate::informer::Builder::if_served).
    #[must_use]
    pub fn if_served(self) -> Self {
        self.own_caches.make_primary_optional();
        self
    }

    /// Gives a controller that runs from a stream the client of its [`Request::cluster`](super::Request::cluster). Other controllers know
    /// their clients, and ignore this one.
    #[must_use]
    pub fn with_client(mut self, client: Client) -> Self {
        if let Primary::Stream { cluster, .. } = &mut self.primary {
            *cluster = Cluster::standalone(Some(client));
        }
        self
    }

    /// Sets the name that observers and spans know the controller by. By default it is the kind.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// The name that observers and spans know the controller by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tells `observer` of the controller's work, besides any earlier one. One that is added twice is told once.
    #[must_use]
    pub fn with_observer(mut self, observer: Arc<dyn ReconcileObserver>) -> Self {
        if !self.observers.iter().any(|known| Arc::ptr_eq(known, &observer)) {
            self.observers.push(observer);
        }
        self
    }

    /// The cache of the controller's own objects, of all its clusters together. It is kept current for as long as the
    /// controller runs.
    #[must_use]
    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// A view of the controller's watches and queue, also of inputs that are added later.
    #[must_use]
    pub fn monitor(&self) -> Monitor {
        self.status.monitor()
    }

    /// Keeps the controller on standby until `go` completes: it watches and queues, but reconciles nothing.
    /// Another replica may have worked until then, so the caches are listed again before the first reconcile.
    #[must_use]
    pub fn start_after(mut self, go: impl Future<Output = ()> + Send + 'static) -> Self {
        self.standby.push(go.boxed());
        self
    }

    /// Reconciles only the objects in this replica's buckets, and only while the sharding is [run](Sharding::run).
    ///
    /// When the replica gains a bucket, every cached object in it is reconciled, whatever the predicates or a stream's
    /// filters. A trigger counts only on the replica that has the object, so each replica must get all triggers.
    ///
    /// Its inputs should not end. If all do, the controller stops with a warning, and does not wait for buckets.
    #[must_use]
    pub fn with_sharding(mut self, sharding: &Sharding) -> Self {
        self.buckets = Some(Arc::clone(sharding.buckets()));
        self
    }

    /// Shuts down when `trigger` completes: nothing new starts, and the stream ends when the reconciles under way
    /// have, or have been cancelled at the [deadline](Config::shutdown_timeout).
    #[must_use]
    pub fn graceful_shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        self.shutdown.drain_on(trigger);
        self
    }

    /// Shuts down [gracefully](Self::graceful_shutdown_on) on Ctrl-C or SIGTERM, and at once on a second signal.
    ///
    /// The process no longer ends on these signals by itself.
    #[must_use]
    pub fn shutdown_on_signal(mut self) -> Self {
        self.shutdown.on_signals();
        self
    }
}

impl<K: Resource> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("kind", &K::kind(&self.dyntype))
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
