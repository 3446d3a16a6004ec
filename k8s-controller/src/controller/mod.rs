//! Runs a [`Context`] on the runtime's controller.

mod conflicts;
mod pass;
mod report;
mod undecodable;

use std::{fmt, sync::Arc};

use futures::{Stream, StreamExt};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube_client::{Api, Client, Resource};
use kube_runtime::{
    Informer,
    controller::{Error as RunError, RunnerError},
    reflector::Store,
    watcher,
};
use serde::de::DeserializeOwned;

use self::{pass::Reconciler, undecodable::UndecodableReports};
use crate::{
    Context, ReconcileObserver,
    events::{EventRecorder, Reporter},
    observe::Observers,
    permissions::ControllerUsage,
};

type Runtime<C> = kube_runtime::Controller<<C as Context>::Resource>;

/// Where a controller's Events go.
enum Events {
    Off,
    /// Through the recorder's own client.
    Direct(Arc<EventRecorder>),
    /// Through the client of each object's cluster.
    PerCluster(Arc<EventRecorder>),
    /// The same, with a recorder that is made from the first object's client.
    Lazy(Reporter, std::sync::OnceLock<EventRecorder>),
}

/// Reconciles the objects of one kind with a [`Context`], and reports every pass.
///
/// The [crate's front page](crate) has an example.
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<C: Context> {
    runtime: Runtime<C>,
    context: C,
    name: String,
    observers: Observers,
    events: Events,
    may_span_clusters: bool,
}

impl<C, K> Controller<C>
where
    C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
    K: Resource<DynamicType: Clone + Default> + Clone + fmt::Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// A controller of a namespaced kind in one namespace.
    pub fn namespaced(client: Client, context: C, namespace: &str, config: watcher::Config) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self::on(Runtime::<C>::new(Api::namespaced(client, namespace), config), context)
    }

    /// A controller of a namespaced kind in all namespaces.
    pub fn namespaced_all(client: Client, context: C, config: watcher::Config) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self::on(Runtime::<C>::new(Api::all(client), config), context)
    }

    /// A controller of a cluster-scoped kind.
    pub fn cluster(client: Client, context: C, config: watcher::Config) -> Self
    where
        K: Resource<Scope = ClusterResourceScope>,
    {
        Self::on(Runtime::<C>::new(Api::all(client), config), context)
    }

    /// A controller of an informer's objects, in all its present and future clusters. The context's client, and
    /// the Events, belong to each object's own cluster.
    pub fn for_informer(objects: &Informer<K>, context: C) -> Self {
        Self { may_span_clusters: true, ..Self::on(Runtime::<C>::for_informer(objects), context) }
    }

    /// A controller of the objects that a stream yields from the cluster of `client`. `reader` is the store that the
    /// stream's reflector writes.
    pub fn for_stream(
        client: Client,
        context: C,
        objects: impl Stream<Item = watcher::Result<K>> + Send + 'static,
        reader: Store<K>,
    ) -> Self {
        Self::on(Runtime::<C>::for_stream(objects, reader).with_client(client), context)
    }

    fn on(runtime: Runtime<C>, context: C) -> Self {
        let name = C::FINALIZER_NAME.map_or_else(|| K::kind(&Default::default()).into_owned(), str::to_owned);
        let observers = Observers::default();
        Self { runtime, context, name, observers, events: Events::Off, may_span_clusters: false }
    }

    /// Sets the name in records, spans and metrics. By default it is the finalizer's, or else the kind.
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Reports passes and steps to `observer`, besides any earlier one.
    pub fn with_observer(mut self, observer: Arc<dyn ReconcileObserver>) -> Self {
        self.observers.add(observer);
        self
    }

    /// Publishes failures, and the context's own Events. Without a recorder or a [`Manager`](crate::Manager), none
    /// are published.
    pub fn with_event_recorder(mut self, recorder: Arc<EventRecorder>) -> Self {
        self.events =
            if self.may_span_clusters { Events::PerCluster(recorder) } else { Events::Direct(recorder) };
        self
    }

    /// Declares a kind of [children](kube_runtime::pass::Children), in the clusters and namespaces that the controller
    /// watches. For other places, use [`manages_informer`](kube_runtime::Controller::manages_informer) in
    /// [`with_controller`](Self::with_controller).
    pub fn manages<Child>(self) -> Self
    where
        Child: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(Runtime::<C>::manages::<Child>)
    }

    /// Sets the [name under which children are applied](kube_runtime::Controller::with_field_manager). A controller of
    /// one of Kubernetes' own kinds needs one to manage children.
    pub fn with_field_manager(self, name: impl Into<String>) -> Self {
        self.with_controller(|runtime| runtime.with_field_manager(name))
    }

    /// Declares a kind that passes may [read](kube_runtime::pass::Pass::read), in the clusters and namespaces that the
    /// controller watches. For other places, use [`reads_informer`](kube_runtime::Controller::reads_informer) in
    /// [`with_controller`](Self::with_controller).
    pub fn reads<Other>(self) -> Self
    where
        Other: Resource<DynamicType: Clone + Default> + Send + Sync + 'static,
    {
        self.with_controller(Runtime::<C>::reads::<Other>)
    }

    /// Configures the runtime's controller: other inputs, concurrency, a timeout, shutdown.
    pub fn with_controller<F>(mut self, configure: F) -> Self
    where
        F: FnOnce(kube_runtime::Controller<K>) -> kube_runtime::Controller<K>,
    {
        self.runtime = configure(self.runtime);
        self
    }

    /// Runs until the runtime's controller is shut down or its inputs end, which by default is never. Dropping the
    /// future cancels the passes under way.
    pub async fn run(self) {
        let Self { mut runtime, context, name, observers, events, .. } = self;
        runtime = runtime.with_cleanup_by_reconciler(C::FINALIZER_NAME.is_some());
        let monitor = runtime.monitor();
        for queue in observers.iter().filter_map(|observer| observer.controller_started(&name, &monitor)) {
            runtime = runtime.with_queue_observer(queue);
        }
        let reconciler = Arc::new(Reconciler {
            context: Arc::new(context),
            name: name.as_str().into(),
            observers: Arc::new(observers),
            events,
            conflicts: Default::default(),
        });
        let mut undecodable = UndecodableReports::new();
        let mut reports =
            runtime.run_requests(|request, reconciler| reconciler.run(request), Arc::clone(&reconciler));
        while let Some(report) = reports.next().await {
            match report {
                Err(RunError::RunnerError(RunnerError::Undecodable { object, cluster, source, .. })) => {
                    undecodable.report(&reconciler, *object, cluster, &source);
                }
                Err(RunError::RunnerError(
                    error @ (RunnerError::MapperPanicked(_) | RunnerError::WriterDropped),
                )) => {
                    tracing::error!(controller = name, %error, "an input failed");
                }
                // Passes log their own ends, and the runtime logs the errors of watches.
                _ => {}
            }
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn monitor(&self) -> kube_runtime::controller::Monitor {
        self.runtime.monitor()
    }

    pub(crate) fn usage(&self) -> ControllerUsage {
        ControllerUsage {
            accesses: self.runtime.accesses(),
            finalizer: C::FINALIZER_NAME,
            field_manager: self.runtime.field_manager_name(),
        }
    }

    pub(crate) fn or_events_from(mut self, reporter: Reporter) -> Self {
        if matches!(self.events, Events::Off) {
            self.events = Events::Lazy(reporter, Default::default());
        }
        self
    }
}

impl Events {
    fn recorder_for(&self, client: Client) -> Option<EventRecorder> {
        match self {
            Self::Off => None,
            Self::Direct(recorder) => Some(EventRecorder::clone(recorder)),
            Self::PerCluster(recorder) => Some(recorder.with_client(client)),
            Self::Lazy(reporter, first) => Some(
                first
                    .get_or_init(|| EventRecorder::new(client.clone(), reporter.clone()))
                    .with_client(client),
            ),
        }
    }
}

impl<C: Context> fmt::Debug for Controller<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("name", &self.name).finish_non_exhaustive()
    }
}
