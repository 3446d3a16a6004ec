//! Several controllers in one process, under one lease, with probes, metrics and webhooks.

mod any_controller;
mod candidacy;
mod coordination;
mod install;
#[cfg(feature = "prometheus")]
mod metrics;
mod own_routes;
mod planning;
mod requests;
mod routes;
mod run;
mod server;
mod tasks;
#[cfg_attr(not(feature = "webhook"), path = "no_webhooks.rs")]
mod webhooks;

use std::{fmt, io, net::SocketAddr, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::Resource;
use kube_runtime::{
    Sharding,
    controller::Monitor,
    leader::{self, Fence},
    sharding,
};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;

/// What a [task](Manager::task) is given.
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;

use self::{
    any_controller::AnyController,
    coordination::Coordination,
    own_routes::{ReadinessCheck, Route},
    tasks::Task,
};
use crate::{
    Context, Controller, LeaderElection, ReconcileObserver, listener::Listen, permissions::ControllerUsage,
    storage::StorageMigration,
};

/// Why a [`Manager`] did not start, stopped without being asked to, or has no plan.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Two controllers have this name, so their metrics could not be told apart.
    #[error("two controllers are named {0}: rename one with `with_name`")]
    DuplicateName(String),
    /// Two controllers of the same objects have one field manager, so each would prune the other's children.
    #[error(
        "the controllers {first} and {second} would prune each other's children, as both have the field manager \
         {field_manager}: give the newer one its own with `with_field_manager`"
    )]
    #[non_exhaustive]
    SharedFieldManager {
        /// The name of one controller.
        first: String,
        /// The name of the other.
        second: String,
        /// The field manager of both.
        field_manager: String,
    },
    /// The address cannot be bound.
    #[error("cannot listen on {address}")]
    Listen {
        /// The address.
        address: SocketAddr,
        /// The cause.
        source: io::Error,
    },
    /// The process cannot handle signals.
    #[error("cannot listen for signals")]
    Signals(#[source] io::Error),
    /// The thread for the election or for the probes cannot be set up.
    #[error("cannot start a thread of the manager")]
    Thread(#[source] io::Error),
    /// The election's settings are invalid, or the lease was lost and the passes under way were cancelled.
    #[error(transparent)]
    Election(#[from] leader::Error),
    /// The settings of the sharding are invalid.
    #[error(transparent)]
    Sharding(#[from] sharding::Error),
    /// This controller ended by itself. The others were drained.
    #[error("the controller {0} ended")]
    ControllerEnded(String),
    /// The metrics cannot be registered.
    #[error("cannot register the metrics")]
    Metrics(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A route of the program cannot be served.
    #[error("cannot serve the route {path:?}: {problem}")]
    #[non_exhaustive]
    Route {
        /// Its path.
        path: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A task of the program failed or panicked. Everything else was drained.
    #[error("the task {name} failed")]
    #[non_exhaustive]
    Task {
        /// Its name.
        name: String,
        /// Its error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// No controller says that it [can be planned](Context::CAN_BE_PLANNED).
    #[error(
        "no controller can be planned: set `Context::CAN_BE_PLANNED` on those that change nothing outside Kubernetes"
    )]
    NothingToPlan,
    /// A controller has no plan.
    #[error("cannot plan the controller {controller}")]
    #[non_exhaustive]
    Plan {
        /// Its name.
        controller: String,
        /// The cause.
        source: kube_runtime::controller::RoundError,
    },
    /// The webhook server cannot start. The source is a `webhook::Error`.
    #[error("cannot serve the webhooks")]
    Webhooks(#[source] Box<dyn std::error::Error + Send + Sync>),
}

type Observers = Vec<Arc<dyn ReconcileObserver>>;

struct ManagedController {
    name: String,
    monitor: Monitor,
    usage: ControllerUsage,
    needs_leader: bool,
    can_be_planned: bool,
    controller: Box<dyn AnyController>,
}

/// Runs controllers under one lease, and serves `/healthz`, `/readyz` and, with the feature `prometheus`, `/metrics`.
///
/// On a standby the controllers watch and queue, so a new leader starts with warm caches. A controller that has no
/// recorder of its own publishes Events in the manager's name.
///
/// ```no_run
/// use k8s_controller::{LeaderElection, Manager};
///
/// # async fn example(client: kube_client::Client, pod: &str) -> Result<(), Box<dyn std::error::Error>> {
/// let manager = Manager::new("backups")
///     .leader_election(LeaderElection::new(client, "backups-system", "backups", pod))
///     .serve("0.0.0.0:8080".parse()?);
/// // `add` each controller, then:
/// manager.run().await?;
/// # Ok(()) }
/// ```
///
#[doc = include_str!("manager.md")]
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    name: String,
    controllers: Vec<ManagedController>,
    tasks: Vec<Task>,
    checks: Vec<ReadinessCheck>,
    routes: Vec<Route>,
    webhooks: webhooks::Setup,
    crds: Vec<CustomResourceDefinition>,
    /// Each with its namespace, or `None` for the whole cluster.
    extra_rules: Vec<(Option<String>, PolicyRule)>,
    /// Each is among the tasks too.
    migrations: Vec<StorageMigration>,
    observers: Observers,
    coordination: Option<Coordination>,
    listen: Option<Listen>,
    explains: bool,
    shutdown: Option<BoxFuture<'static, ()>>,
    draining: CancellationToken,
    #[cfg(feature = "prometheus")]
    metrics: metrics::Setup,
}

impl Manager {
    /// A manager whose name, such as `backups`, is the source of its Events and the prefix of its metrics.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            controllers: Vec::new(),
            tasks: Vec::new(),
            checks: Vec::new(),
            routes: Vec::new(),
            webhooks: webhooks::Setup::default(),
            crds: Vec::new(),
            extra_rules: Vec::new(),
            migrations: Vec::new(),
            observers: Observers::default(),
            coordination: None,
            listen: None,
            explains: false,
            shutdown: None,
            draining: CancellationToken::new(),
            #[cfg(feature = "prometheus")]
            metrics: metrics::Setup::default(),
        }
    }

    /// Adds a controller. Under [`sharding`](Self::sharding), each replica reconciles its share of the objects.
    #[expect(clippy::should_implement_trait, reason = "this is a builder's method, not a sum")]
    pub fn add<C, K>(mut self, controller: Controller<C>) -> Self
    where
        C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
        K: Resource<DynamicType: Clone + Send> + Clone + fmt::Debug + DeserializeOwned,
        K: Send + Sync + 'static,
    {
        let draining = self.draining.clone().cancelled_owned();
        let controller = controller
            .or_events_from(self.name.as_str().into())
            .with_controller(|runtime| runtime.graceful_shutdown_on(draining));
        self.controllers.push(ManagedController {
            name: controller.name().to_owned(),
            monitor: controller.monitor(),
            usage: controller.usage(),
            needs_leader: false,
            can_be_planned: C::CAN_BE_PLANNED,
            controller: Box::new(controller),
        });
        self
    }

    /// Adds a controller that reconciles all its objects on one replica, even under [`sharding`](Self::sharding).
    ///
    /// It needs all its clusters on each replica, and not a [share](Sharding::share_of) of them.
    pub fn add_unsharded<C, K>(self, controller: Controller<C>) -> Self
    where
        C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
        K: Resource<DynamicType: Clone + Send> + Clone + fmt::Debug + DeserializeOwned,
        K: Send + Sync + 'static,
    {
        let mut manager = self.add(controller);
        if let Some(added) = manager.controllers.last_mut() {
            added.needs_leader = true;
        }
        manager
    }

    /// Reconciles only while this replica holds the election's lease.
    ///
    /// The lease is renewed on a thread and over a connection of its own. The replica leaves it to others while none
    /// of its controllers can run.
    pub fn leader_election(mut self, election: LeaderElection) -> Self {
        self.coordination = Some(Coordination::Election(election, Fence::default()));
        self
    }

    /// Shares the work among the replicas, in place of a [`leader_election`](Self::leader_election).
    ///
    /// One of them also leads, and runs the [unsharded controllers](Self::add_unsharded) and the
    /// [leader's tasks](Self::leader_task). A replica that loses its buckets does not end, but joins again.
    pub fn sharding(mut self, sharding: Sharding) -> Self {
        self.coordination = Some(Coordination::Sharding(sharding));
        self
    }

    /// Reports the passes of every controller to `observer`, besides any other.
    pub fn observer(mut self, observer: Arc<dyn ReconcileObserver>) -> Self {
        self.observers.push(observer);
        self
    }

    /// Serves the routes on an address, over plain HTTP and without authentication.
    pub fn serve(mut self, address: SocketAddr) -> Self {
        self.listen = Some(Listen::At(address));
        self
    }

    /// [`serve`](Self::serve) on a socket that is already bound.
    pub fn serve_on(mut self, listener: TcpListener) -> Self {
        self.listen = Some(Listen::On(listener));
        self
    }

    /// Chooses whether `/debug/objects/CONTROLLER/NAMESPACE/NAME` tells why an object was reconciled or was not, and
    /// `/debug/objects` which objects fail, wait or run most. Both are off by default, and need [`serve`](Self::serve).
    ///
    /// Like the other routes they have no authentication. They show names and outcomes, and neither an object's
    /// data nor an error's message.
    ///
    #[doc = include_str!("explain.md")]
    pub fn explain(mut self, explains: bool) -> Self {
        self.explains = explains;
        self
    }

    /// Shuts down when `trigger` completes, and leaves the process's signals alone.
    pub fn shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        self.shutdown = Some(trigger.boxed());
        self
    }
}

#[cfg(feature = "cli")]
impl Manager {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_coordinated(&self) -> bool {
        self.coordination.is_some()
    }

    pub(crate) fn without_coordination(self) -> Self {
        Self { coordination: None, ..self }
    }

    #[cfg(feature = "webhook")]
    pub(crate) fn take_webhooks(&mut self) -> Option<crate::webhook::Server> {
        self.webhooks.0.take()
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager")
            .field("name", &self.name)
            .field(
                "controllers",
                &self.controllers.iter().map(|controller| &controller.name).collect::<Vec<_>>(),
            )
            .field("coordination", &self.coordination)
            .finish_non_exhaustive()
    }
}
