//! Runs each object's pass once, as a [plan](crate::plan).

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use kube_client::{Resource, core::error_chain::ErrorChain};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, interval},
};

use super::{Controller, run::StartRun};
use crate::{
    clusters::Cluster,
    consistency::Journal,
    controller::{Error as RunError, RunnerError},
    observe::{ControllerEvent, DropCause, Monitor, ObjectRecord, Outcome, ReconcileObserver},
    plan::{self, Ending, Error, ObjectPlan, Progress, rehearsal::Rehearsal},
    reconcile::{Action, Failure, Reconciler, Request, pass::Pass},
};

/// How often the watches' health is looked at, of which nothing tells the engine.
const TICK: Duration = Duration::from_millis(20);
/// How long a watch may fail before the plan does.
const PATIENCE: Duration = Duration::from_secs(10);

/// An object's cluster, namespace and name.
type Owner = (String, Option<String>, String);

/// The plans so far. An object has its entry from the start of its pass, so no later trigger runs it again.
struct Plans {
    kind: String,
    by_owner: Mutex<BTreeMap<Owner, ObjectPlan>>,
}

impl<K: Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static>
    Controller<K>
{
    /// Runs the pass of each object once, with every write as a dry run, and returns what each would do. Observers hear nothing
    /// of it. `progress` is called many times a second.
    ///
    /// This [forbids writes](plan::forbid_writes) for the rest of the process's life. It cannot keep `reconciler` from calling
    /// other services: see [`Pass::is_planned`].
    ///
    /// # Errors
    ///
    /// If a kind that the controller needs cannot be listed, or the controller is shut down first.
    pub async fn plan<R: Reconciler<K>>(
        mut self,
        reconciler: R,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Vec<ObjectPlan>, Error> {
        plan::forbid_writes();
        let plans = Arc::new(Plans { kind: K::kind(&self.dyntype).into_owned(), by_owner: Mutex::default() });
        self.observers = vec![plans.clone()];
        self.standby.clear();
        self.buckets = None;
        self.config.debounce = Duration::ZERO;
        let (monitor, store) = (self.monitor(), self.store.clone());
        let (go, clusters) = watch::channel(None);
        let mut engine = self.engine_for(reconciler, |run| rehearsed(run, plans.clone(), clusters));

        let mut ticks = interval(TICK);
        let mut last_healthy = Instant::now();
        loop {
            let report = tokio::select! {
                report = engine.next() => report,
                _ = ticks.tick() => {
                    let has_begun = go.borrow().is_some();
                    if has_begun && engine.is_at_rest() {
                        break;
                    }
                    if !has_begun && has_heard_from_all(&monitor) {
                        go.send_replace(Some(engine.clusters().into()));
                    }
                    match obstacle(&monitor, has_begun) {
                        None => last_healthy = Instant::now(),
                        Some(cause) if last_healthy.elapsed() > PATIENCE => return Err(Error::Unreadable(cause)),
                        Some(_) => {}
                    }
                    progress(Progress { begun: plans.by_owner.lock().len(), objects: store.len() });
                    continue;
                }
            };
            match report {
                None => return Err(Error::Stopped),
                Some(Err(RunError::RunnerError(RunnerError::Undecodable { object, cluster, source }))) => {
                    let owner = (cluster.name().to_owned(), object.namespace, object.name);
                    plans.begin(&owner, Ending::Failed(source.to_string()));
                }
                // Passes note their own ends.
                Some(_) => {}
            }
        }
        Ok(std::mem::take(&mut *plans.by_owner.lock()).into_values().collect())
    }
}

/// A live controller does not wait for other clusters, and runs an object again when they answer. A plan has only one pass.
fn has_heard_from_all(monitor: &Monitor) -> bool {
    monitor.check_ready().is_ok()
        && monitor.watches().iter().all(|watch| watch.synced || watch.error.is_some())
}

/// The fault that holds the plan up, if it is not busy.
fn obstacle(monitor: &Monitor, has_begun: bool) -> Option<String> {
    if has_begun && monitor.queue().running > 0 {
        return None;
    }
    let mut inventories = monitor.clusters().into_iter().filter_map(|it| it.status().check_synced().err());
    let mut watches = monitor.watches().into_iter().filter(|watch| has_begun || !watch.in_fleet);
    let failing_inventory = inventories.find(|fault| fault.cause.is_some()).map(|fault| fault.to_string());
    failing_inventory.or_else(|| Some(watches.find(|watch| watch.error.is_some())?.to_string()))
}

/// Passes begin once `clusters` has those of all inputs.
fn rehearsed<K: Resource + Send + Sync + 'static>(
    mut run: StartRun<K>,
    plans: Arc<Plans>,
    clusters: watch::Receiver<Option<Arc<[Cluster]>>>,
) -> StartRun<K> {
    Box::new(move |request: Request<K>| {
        let meta = request.object.meta();
        let owner = (
            request.cluster.name().to_owned(),
            meta.namespace.clone(),
            meta.name.clone().unwrap_or_default(),
        );
        if !plans.begin(&owner, Ending::Failed("the pass panicked, or ran past its time limit".into())) {
            return async { Ok(Action::await_change()) }.boxed();
        }
        let (plans, mut clusters) = (plans.clone(), clusters.clone());
        let (pass, home) = (request.pass.clone(), request.cluster.clone());
        let work = run(request);
        async move {
            let known = clusters.wait_for(Option::is_some).await?.clone().unwrap_or_default();
            let rehearsal = Arc::new(Rehearsal::default());
            Journal::current().ok_or("a run has no journal")?.rehearse(rehearsal.clone());
            let ending = ending_of(&work.await, &pass);
            let changes = rehearsal.changes(&home, &known).await;
            if let Some(plan) = plans.by_owner.lock().get_mut(&owner) {
                (plan.ending, plan.changes) = (ending, changes);
            }
            Ok(Action::await_change())
        }
        .boxed()
    })
}

fn ending_of(result: &Result<Action, Failure>, pass: &Pass) -> Ending {
    let action = match result {
        Ok(action) => action,
        Err(failure) => return Ending::Failed(ErrorChain(failure).to_string()),
    };
    if let Some(reason) = pass.wait() {
        return Ending::Waits(reason.clone());
    }
    match pass.outcome().unwrap_or(if action.runs_again() { Outcome::Waiting } else { Outcome::Completed }) {
        Outcome::Completed | Outcome::Skipped => Ending::Completed,
        Outcome::Waiting => Ending::Waits("the pass asks to run again".into()),
        Outcome::Failed | Outcome::Abandoned => Ending::Failed("the pass says that it has failed".into()),
    }
}

impl Plans {
    /// Returns whether the object is new to the plan.
    fn begin(&self, owner: &Owner, ending: Ending) -> bool {
        let mut by_owner = self.by_owner.lock();
        let is_new = !by_owner.contains_key(owner);
        if is_new {
            let (cluster, namespace, name) = owner.clone();
            let plan =
                ObjectPlan { cluster, kind: self.kind.clone(), namespace, name, ending, changes: Vec::new() };
            by_owner.insert(owner.clone(), plan);
        }
        is_new
    }
}

impl ReconcileObserver for Plans {
    fn object_event(&self, record: &ObjectRecord<'_>) {
        if let ControllerEvent::Dropped(_, DropCause::Paused) = record.event {
            let owner =
                (record.cluster.to_owned(), record.namespace.map(str::to_owned), record.name.to_owned());
            self.begin(&owner, Ending::Paused);
        }
    }
}
