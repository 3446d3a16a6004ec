//! Checks that an operator reaches the same state whatever goes wrong on its way to the API server.
//!
//! A [`Check`] plays a scenario without faults, and notes the operator's reads, writes and watches. Then it plays the scenario
//! again for each fault that one of those could meet, each time in a fresh namespace, and compares the objects after each
//! step with those of the clean run.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_client::{Api, Client};
//! use kube_testkit::{ControlPlane, convergence::Check};
//!
//! # async fn run_operator(_: Client) -> Result<(), Box<dyn std::error::Error + Send + Sync>> { Ok(()) }
//! # async fn test() -> Result<(), kube_testkit::Error> {
//! let cluster = ControlPlane::shared().await?;
//! Check::new(&cluster, run_operator)
//!     .step("order", |client| async move {
//!         let mut order = ConfigMap::default();
//!         order.metadata.name = Some("soup".into());
//!         Api::default_namespaced(client).create(&Default::default(), &order).await?;
//!         Ok(())
//!     })
//!     .step("cancel", |client| async move {
//!         Api::<ConfigMap>::default_namespaced(client).delete("soup", &Default::default()).await?;
//!         Ok(())
//!     })
//!     .run()
//!     .await?;
//! # Ok(())
//! # }
//! ```

mod activity;
mod campaign;
mod clean;
mod collector;
mod confinement;
mod difference;
mod expected;
mod fault;
mod interceptor;
mod objects;
mod operator;
mod outcome;
mod payload;
mod program;
mod request;
mod run;
mod sandbox;
mod scenario;
mod settling;

use std::{fmt, process::Command, sync::Arc, time::Duration};

use futures::FutureExt;
use kube_client::Client;
use serde::Serialize;

use self::scenario::{IgnoredField, Invariant, Scenario, Snapshot, Step};
pub use self::{
    objects::Objects,
    outcome::{Failure, Report},
    program::Launch,
};
use crate::{ControlPlane, Result, error::BoxError};

/// A convergence check of one operator under one scenario.
///
/// `C` is what the operator and the steps are given: a `Client`, or for [several clusters](Self::across) an array of them.
///
/// A crash drops the operator's runtime with all its tasks, and deletes its Leases. The operator may exit after a
/// fault, up to three times in a run. Patience and the quiet period count only time with no request in flight, so a
/// slow server delays a verdict and does not change it. A step times out after six times the patience plus the quiet
/// period, but no sooner than a minute.
///
/// An operator need not act on a wish that is gone when it looks. So after two steps have overlapped, invariants are
/// not judged, and nor is
/// an object or a field that comes out otherwise when the operator is down for both steps.
///
/// A reference by UID must point to the same object as in the clean runs, and an `observedGeneration` must be current.
/// A foreground deletion acts like a background one. If the result depends on whether pods start, use a server with no
/// nodes. The check does not delete its namespaces.
#[must_use = "a check does nothing until it is run"]
pub struct Check<C = Client> {
    clusters: Vec<ControlPlane>,
    scenario: Scenario,
    /// Makes a `C` from one client for each cluster.
    bundle: fn(Vec<Client>) -> C,
}

impl Check {
    /// A check of the operator that `start` runs.
    ///
    /// The client's default namespace is the run's own, and a list or watch of all namespaces sees only that one and
    /// those whose names hold its name.
    /// `start` is called on a thread and a tokio runtime of its own, and again after each crash. It may run for ever, or
    /// return `Ok` and leave spawned tasks running. An error or a panic counts as an exit, and is followed by a restart.
    pub fn new<Fut>(cluster: &ControlPlane, start: impl Fn(Client) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + 'static,
    {
        Self::on(vec![cluster.clone()], |mut clients| clients.remove(0), start)
    }

    /// A check of an operator that is a program, in any language. `command` is called for each start of it.
    ///
    /// The program gets a `KUBECONFIG` whose server plays the faults, and a crash kills it with all that it has started.
    /// Its output goes to `tracing`. Several copies run at once, so one that needs a fixed port needs a
    /// [`concurrency`](Self::concurrency) of 1.
    pub fn program(
        cluster: &ControlPlane,
        command: impl Fn(&Launch) -> Command + Send + Sync + 'static,
    ) -> Self {
        let command: program::MakeCommand = Arc::new(command);
        let mut check = Self::new(cluster, move |client| program::live(command.clone(), client));
        check.scenario.starts_slowly = true;
        check
    }
}

impl<const N: usize> Check<[Client; N]> {
    /// [`new`](Check::new) for an operator that works in several clusters, which must be different servers. A run has a
    /// namespace of the same name in each.
    pub fn across<Fut>(
        clusters: [&ControlPlane; N],
        start: impl Fn([Client; N]) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + 'static,
    {
        let bundle = |clients: Vec<Client>| std::array::from_fn(|cluster| clients[cluster].clone());
        Self::on(clusters.map(ControlPlane::clone).into(), bundle, start)
    }
}

impl<C: 'static> Check<C> {
    fn on<Fut>(
        clusters: Vec<ControlPlane>,
        bundle: fn(Vec<Client>) -> C,
        start: impl Fn(C) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + 'static,
    {
        let start = Arc::new(move |clients| start(bundle(clients)).boxed_local());
        Self { clusters, scenario: Scenario::new(start), bundle }
    }

    /// Adds a step to the scenario. Its client meets no faults, and has the run's namespace as its default. What it writes
    /// in a namespace whose name does not hold that one's is shared by all runs, and is not compared.
    ///
    /// A step that looks at the operator's objects begins when the operator has come to rest, and may fail the check
    /// with an error. One that only writes the scenario's own objects is also tried in the middle of the step before.
    pub fn step<Fut>(
        mut self,
        name: impl Into<String>,
        act: impl Fn(C) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let bundle = self.bundle;
        let act = Box::new(move |clients| act(bundle(clients)).boxed());
        self.scenario.steps.push(Step { name: name.into(), act });
        self
    }

    /// Adds a condition that must hold after each write of the operator, and not only once it has come to rest.
    pub fn invariant(
        mut self,
        name: impl Into<String>,
        holds: impl Fn(&Objects) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.scenario.invariants.push(Invariant { name: name.into(), holds: Box::new(holds) });
        self
    }

    /// Adds state outside the cluster to what is compared, such as the buckets that the operator has made.
    ///
    /// `take` gets the run's namespace, and returns only that run's part of the state. Sort its lists. As in an object,
    /// a value may be random, and a key may not. Invariants read it with [`Objects::snapshot`].
    pub fn snapshot<T, Fut>(
        mut self,
        name: impl Into<String>,
        take: impl Fn(String) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize,
        Fut: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        let take = move |namespace| take(namespace).map(|state| Ok(serde_json::to_value(state?)?)).boxed();
        self.scenario.snapshots.push(Snapshot { name: name.into(), take: Box::new(take) });
        self
    }

    /// Leaves a field out of the comparison, as in `ignore_field("Backup", "/status/attempts")`. The path is a JSON pointer,
    /// in which `*` stands for every item or key. An operator that keeps refreshing only that field counts as at rest.
    pub fn ignore_field(mut self, kind: impl Into<String>, path: impl Into<String>) -> Self {
        self.scenario.ignored_fields.push(IgnoredField { kind: kind.into(), path: path.into() });
        self
    }

    /// Leaves a resource alone, as in `ignore_resource("clusterroles")` or `"jobs.batch"`: its requests meet no faults,
    /// and its objects are not compared. Events, Leases, CRDs and access reviews always are.
    pub fn ignore_resource(mut self, plural: impl Into<String>) -> Self {
        self.scenario.ignored_resources.push(plural.into());
        self
    }

    /// Ends the check after this long. The [`Report`] says how many faults were left untried, and it is an error if
    /// all were. By default all are tried.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.scenario.budget = Some(budget);
        self
    }

    /// Sets how many runs go side by side: 16 by default. With 1, no two copies of the operator ever run at once.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.scenario.concurrency = runs.max(1);
        self
    }

    /// Sets how long no object may change before the operator counts as at rest: 2 s by default. It should exceed the
    /// operator's first retry delay, and any requeue by which it waits for something.
    pub fn quiet_period(mut self, period: Duration) -> Self {
        self.scenario.quiet_period = period;
        self
    }

    /// Sets how long an idle operator may leave a wrong state as it is: 10 s by default.
    ///
    /// Do not go much lower: after a lost response, kube-runtime may wait 5 s before it relists.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.scenario.patience = patience;
        self
    }

    /// Tries only the fault of this name, which a [`Failure`] gives, or several with commas between them. The variable
    /// `KUBE_TEST_REPLAY` does the same.
    ///
    /// That variable applies to every check of a test.
    pub fn replay(mut self, fault: impl Into<String>) -> Self {
        self.scenario.replay = Some(fault.into());
        self
    }

    /// Runs the check until the first failure, and writes its progress to stderr.
    ///
    /// # Errors
    ///
    /// [`Error::Convergence`](crate::Error::Convergence) if the operator fails it. Any other error is the check's own.
    pub async fn run(self) -> Result<Report> {
        // A few of these futures, side by side, would overflow the stack of a test.
        Box::pin(campaign::run(&self.clusters, self.scenario)).await
    }
}

impl<C> fmt::Debug for Check<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps: Vec<_> = self.scenario.steps.iter().map(|step| &step.name).collect();
        f.debug_struct("Check").field("steps", &steps).finish_non_exhaustive()
    }
}
