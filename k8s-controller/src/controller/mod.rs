//! Runs a [`Context`] on the runtime's controller.

mod inputs;
mod publisher;
mod reconciler;

use std::{fmt, sync::Arc};

use futures::{Stream, StreamExt};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube_client::{Api, Client, Resource};
use kube_runtime::{
    Config, Informer,
    controller::{Error as RunError, RoundError, RunOnceError, RunReport, RunnerError},
    plan::{ObjectPlan, Progress},
    reflector::Store,
    watcher,
};
use serde::de::DeserializeOwned;

use self::{publisher::EventPublisher, reconciler::ContextReconciler};
use crate::{
    Context, ReconcileObserver,
    events::{EventRecorder, Reporter},
    observe::PassLog,
    permissions::ControllerUsage,
};

type Runtime<C> = kube_runtime::Controller<<C as Context>::Resource>;

/// Reconciles the objects of one kind with a [`Context`], and reports every pass.
///
/// The [crate's front page](crate) has an example.
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<C: Context> {
    runtime: Runtime<C>,
    context: C,
    events: Option<EventPublisher>,
    may_span_clusters: bool,
}

impl<C, K> Controller<C>
where
    C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
    K: Resource<DynamicType: Clone> + Clone + fmt::Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// A controller of a namespaced kind in one namespace.
    pub fn namespaced(client: Client, context: C, namespace: &str, config: watcher::Config) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>,
    {
        Self::on(Runtime::<C>::new(Api::namespaced(client, namespace), config), context)
    }

    /// A controller of a namespaced kind in all namespaces.
    pub fn namespaced_all(client: Client, context: C, config: watcher::Config) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType: Default>,
    {
        Self::on(Runtime::<C>::new(Api::all(client), config), context)
    }

    /// A controller of a cluster-scoped kind.
    pub fn cluster(client: Client, context: C, config: watcher::Config) -> Self
    where
        K: Resource<Scope = ClusterResourceScope, DynamicType: Default>,
    {
        Self::on(Runtime::<C>::new(Api::all(client), config), context)
    }

    /// A controller of what `api` covers, for a kind that is known only at run time, such as a `DynamicObject`'s.
    pub fn new_with(api: Api<K>, context: C, config: watcher::Config, dyntype: K::DynamicType) -> Self {
        Self::on(Runtime::<C>::new_with(api, config, dyntype), context)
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
    ) -> Self
    where
        K::DynamicType: Default,
    {
        Self::on(Runtime::<C>::for_stream(objects, reader).with_client(client), context)
    }

    fn on(mut runtime: Runtime<C>, context: C) -> Self {
        if let Some(finalizer) = C::FINALIZER_NAME {
            runtime = runtime.with_name(finalizer);
        }
        Self {
            runtime: runtime.with_observer(Arc::new(PassLog)),
            context,
            events: None,
            may_span_clusters: false,
        }
    }

    /// Lets the controller [wait for its own CRD](kube_runtime::Controller::if_served), while the others run.
    pub fn if_served(self) -> Self {
        self.with_controller(|runtime| runtime.if_served())
    }

    /// Sets the name in records, spans and metrics. By default it is the finalizer's, or else the kind.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        self.with_controller(|runtime| runtime.with_name(name))
    }

    /// Reports passes and steps to `observer`, besides any earlier one.
    pub fn with_observer(self, observer: Arc<dyn ReconcileObserver>) -> Self {
        self.with_controller(|runtime| runtime.with_observer(observer))
    }

    /// Sets the debounce, timeouts, backoff and concurrency.
    pub fn with_config(self, config: Config) -> Self {
        self.with_controller(|runtime| runtime.with_config(config))
    }

    /// Sets [how many objects are reconciled at once](Config::concurrency).
    pub fn with_concurrency(self, limit: u16) -> Self {
        self.with_controller(|runtime| runtime.with_concurrency(limit))
    }

    /// Publishes failures, and the context's own Events. Without a recorder or a [`Manager`](crate::Manager), none
    /// are published.
    pub fn with_event_recorder(mut self, recorder: Arc<EventRecorder>) -> Self {
        self.events = Some(if self.may_span_clusters {
            EventPublisher::PerCluster(recorder)
        } else {
            EventPublisher::Direct(recorder)
        });
        self
    }

    /// Runs until the runtime's controller is shut down or its inputs end, which by default is never. Dropping the
    /// future cancels the passes under way.
    pub async fn run(self) {
        let Self { mut runtime, context, events, .. } = self;
        if let Some(publisher) = events {
            runtime = runtime.with_observer(Arc::new(publisher));
        }
        let name = runtime.name().to_owned();
        let mut reports = runtime.run_reconciler(ContextReconciler(Arc::new(context)));
        while let Some(report) = reports.next().await {
            // Passes log their own ends, and the runtime logs the errors of watches.
            if let Err(RunError::RunnerError(
                error @ (RunnerError::MapperPanicked(_) | RunnerError::WriterDropped),
            )) = report
            {
                tracing::error!(controller = name, %error, "an input failed");
            }
        }
    }

    /// For a test: fills the caches, runs one object once, and reports its writes, steps, Events and action. `object` is a name, or
    /// `NAMESPACE/NAME`. The writes are real, and the Events are not sent.
    ///
    /// # Errors
    ///
    /// If the object was not run. A pass that fails is a report with an [`error`](RunReport::error).
    pub async fn run_once(self, object: &str) -> Result<RunReport, RunOnceError> {
        self.runtime.run_once(ContextReconciler(Arc::new(self.context)), object).await
    }

    /// With neither its observers nor its Events.
    pub(crate) async fn plan(
        self,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Vec<ObjectPlan>, RoundError> {
        self.runtime.plan(ContextReconciler(Arc::new(self.context)), progress).await
    }

    pub(crate) fn name(&self) -> &str {
        self.runtime.name()
    }

    pub(crate) fn monitor(&self) -> kube_runtime::controller::Monitor {
        self.runtime.monitor()
    }

    pub(crate) fn usage(&self) -> ControllerUsage {
        ControllerUsage {
            accesses: self.runtime.accesses(),
            manages_children: self.runtime.manages_children(),
            finalizer: C::FINALIZER_NAME,
            field_manager: self.runtime.field_manager_name(),
        }
    }

    pub(crate) fn or_events_from(mut self, reporter: Reporter) -> Self {
        self.events.get_or_insert_with(|| EventPublisher::Lazy(reporter, Default::default()));
        self
    }
}

impl<C: Context> fmt::Debug for Controller<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").field("runtime", &self.runtime).finish_non_exhaustive()
    }
}
