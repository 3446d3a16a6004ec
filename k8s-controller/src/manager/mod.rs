//! Several controllers in one process, under one lease, with probes and metrics.

#[cfg(feature = "prometheus")]
mod metrics;
mod routes;
mod server;
mod signals;

use std::{fmt, future::pending, io, net::SocketAddr, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream, FuturesUnordered},
};
use kube_client::Resource;
use kube_runtime::{controller::Monitor, leader};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::routes::Routes;
use crate::{Context, Controller, LeaderElection, ReconcileObserver, observe::Observers};

/// Why a [`Manager`] did not start, or stopped without being asked to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Two controllers have this name, so their metrics could not be told apart.
    #[error("two controllers are named {0}: rename one with `with_name`")]
    DuplicateName(String),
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
    /// The election's settings are invalid, or the lease was lost and the passes under way were cancelled.
    #[error(transparent)]
    Election(#[from] leader::Error),
    /// This controller ended by itself. The others were drained.
    #[error("the controller {0} ended")]
    ControllerEnded(String),
    /// The metrics cannot be registered.
    #[error("cannot register the metrics")]
    Metrics(#[source] Box<dyn std::error::Error + Send + Sync>),
}

enum Listen {
    At(SocketAddr),
    On(TcpListener),
}

/// Runs a controller with the manager's observers, which are not all known when it is added.
type Start = Box<dyn FnOnce(&Observers) -> BoxFuture<'static, ()> + Send>;

struct Member {
    name: String,
    monitor: Monitor,
    start: Start,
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
#[must_use = "a manager does nothing until it is run"]
pub struct Manager {
    name: String,
    members: Vec<Member>,
    observers: Observers,
    election: Option<LeaderElection>,
    listen: Option<Listen>,
    shutdown: Option<BoxFuture<'static, ()>>,
    leading: CancellationToken,
    draining: CancellationToken,
    #[cfg(feature = "prometheus")]
    metrics: metrics::Setup,
}

impl Manager {
    /// A manager whose name, such as `backups`, is the source of its Events and the prefix of its metrics.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            members: Vec::new(),
            observers: Observers::default(),
            election: None,
            listen: None,
            shutdown: None,
            leading: CancellationToken::new(),
            draining: CancellationToken::new(),
            #[cfg(feature = "prometheus")]
            metrics: metrics::Setup::default(),
        }
    }

    /// Adds a controller.
    #[expect(clippy::should_implement_trait, reason = "this is a builder's method, not a sum")]
    pub fn add<C, K>(mut self, controller: Controller<C>) -> Self
    where
        C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
        K: Resource<DynamicType: Clone + Default + Send> + Clone + fmt::Debug + DeserializeOwned,
        K: Send + Sync + 'static,
    {
        let (leading, draining) = (self.leading.clone(), self.draining.clone());
        let controller = controller.or_events_from(self.name.as_str().into()).with_controller(|runtime| {
            runtime.start_after(leading.cancelled_owned()).graceful_shutdown_on(draining.cancelled_owned())
        });
        self.members.push(Member {
            name: controller.name().to_owned(),
            monitor: controller.monitor(),
            start: Box::new(|all| {
                all.iter().cloned().fold(controller, Controller::with_observer).run().boxed()
            }),
        });
        self
    }

    /// Reconciles only while this replica holds the election's lease.
    pub fn leader_election(mut self, election: LeaderElection) -> Self {
        self.election = Some(election);
        self
    }

    /// Reports the passes of every controller to `observer`, besides any other.
    pub fn observer(mut self, observer: Arc<dyn ReconcileObserver>) -> Self {
        self.observers.add(observer);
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

    /// Shuts down when `trigger` completes, and leaves the process's signals alone.
    pub fn shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        self.shutdown = Some(trigger.boxed());
        self
    }

    /// Runs until SIGTERM or Ctrl-C. Then it lets the passes under way finish, up to each controller's
    /// [deadline](kube_runtime::controller::Config::shutdown_timeout) or a second signal, and releases the lease.
    ///
    /// # Errors
    ///
    /// If it cannot start, loses the lease, or a controller ends by itself. The process should then exit.
    pub async fn run(mut self) -> Result<(), Error> {
        let mut names = std::collections::BTreeSet::new();
        if let Some(repeat) = self.members.iter().find(|member| !names.insert(member.name.clone())) {
            return Err(Error::DuplicateName(repeat.name.clone()));
        }
        self.election.iter().try_for_each(LeaderElection::validate)?;
        let routes = Routes {
            controllers: self.members.iter().map(|it| (it.name.clone(), it.monitor.clone())).collect(),
            leader: self.election.as_ref().map(LeaderElection::status),
            draining: self.draining.clone(),
            #[cfg(feature = "prometheus")]
            registry: self.register_metrics().map_err(|error| Error::Metrics(error.into()))?,
        };
        let listener = match self.listen.take() {
            None => None,
            Some(Listen::On(listener)) => Some(listener),
            Some(Listen::At(address)) => {
                Some(TcpListener::bind(address).await.map_err(|source| Error::Listen { address, source })?)
            }
        };
        let requests = match self.shutdown.take() {
            Some(trigger) => stream::once(trigger).boxed(),
            None => signals::terminations().map_err(Error::Signals)?,
        };

        let Self { members, observers, election, leading, draining, .. } = self;
        let start = |Member { name, start, .. }| start(&observers).map(|()| name).boxed();
        let work = supervise(members.into_iter().map(start).collect(), requests, draining);
        let lead = async {
            leading.cancel();
            pending::<std::convert::Infallible>().await
        };
        let term = async {
            match &election {
                Some(election) => election.run(lead).await,
                None => Ok(lead.await),
            }
        };
        // The election goes first, so that no pass starts after the lease has run out. Probes come before the
        // controllers, which could use up the task's turn, but share that task so that they fail if it is stuck.
        let result = tokio::select! {
            biased;
            Err(lost) = term => return Err(lost.into()),
            never = server::serve(listener, routes) => match never {},
            result = work => result,
        };
        if let Some(election) = &election {
            election.release().await;
        }
        result
    }
}

/// Drives the controllers, each of which ends with its name. The first request drains them, and the second drops them.
async fn supervise(
    mut controllers: FuturesUnordered<BoxFuture<'static, String>>,
    requests: BoxStream<'static, ()>,
    draining: CancellationToken,
) -> Result<(), Error> {
    let (mut requests, mut result) = (requests.chain(stream::pending()), Ok(()));
    while !(draining.is_cancelled() && controllers.is_empty()) {
        tokio::select! {
            biased;
            _ = requests.next() => if draining.is_cancelled() {
                break;
            },
            Some(name) = controllers.next() => if !draining.is_cancelled() {
                result = Err(Error::ControllerEnded(name));
            },
        }
        draining.cancel();
    }
    result
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager")
            .field("name", &self.name)
            .field("controllers", &self.members.iter().map(|member| &member.name).collect::<Vec<_>>())
            .field("election", &self.election)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_request_ends_the_wait_for_a_controller_that_does_not_drain() {
        for (requests, ends) in [(1, false), (2, true)] {
            let (stuck, draining) =
                (FuturesUnordered::from_iter([pending().boxed()]), CancellationToken::new());
            let result = supervise(stuck, stream::repeat(()).take(requests).boxed(), draining.clone());
            assert_eq!(matches!(result.now_or_never(), Some(Ok(()))), ends);
            assert!(draining.is_cancelled());
        }
    }
}
