//! Runs each object's pass once, as a [plan](crate::plan).

use std::{collections::BTreeMap, fmt::Debug, ops::ControlFlow, sync::Arc};

use futures::FutureExt;
use kube_client::{Resource, core::error_chain::ErrorChain};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{
    Controller,
    one_round::{AllHeardFrom, RoundError},
    run::StartRun,
};
use crate::{
    consistency::Journal,
    controller::RunnerError,
    observe::{ControllerEvent, DropCause, ObjectRecord, Outcome, ReconcileObserver},
    plan::{self, Ending, ObjectPlan, Progress, rehearsal::Rehearsal},
    reconcile::{Action, Failure, Reconciler, Request, pass::Pass},
};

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
        self,
        reconciler: R,
        progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<Vec<ObjectPlan>, RoundError> {
        plan::forbid_writes();
        let plans = Arc::new(Plans { kind: K::kind(&self.dyntype).into_owned(), by_owner: Mutex::default() });
        let store = self.store.clone();
        let mut look = |error| {
            // Passes note their own ends.
            if let Some(RunnerError::Undecodable { object, cluster, source }) = error {
                let owner = (cluster.name().to_owned(), object.namespace, object.name);
                plans.begin(&owner, Ending::Failed(source.to_string()));
            }
            progress(Progress { begun: plans.by_owner.lock().len(), objects: store.len() });
            ControlFlow::Continue(())
        };
        let wrap = |run, all_heard_from| rehearsed(run, plans.clone(), all_heard_from);
        self.one_round(reconciler, plans.clone(), wrap, &mut look).await?;
        Ok(std::mem::take(&mut *plans.by_owner.lock()).into_values().collect())
    }
}

fn rehearsed<K: Resource + Send + Sync + 'static>(
    mut run: StartRun<K>,
    plans: Arc<Plans>,
    all_heard_from: AllHeardFrom,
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
        let (plans, all_heard_from) = (plans.clone(), all_heard_from.clone());
        let (pass, home) = (request.pass.clone(), request.cluster.clone());
        let work = run(request);
        async move {
            let known = all_heard_from.wait().await?;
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
        Err(failure) => return Ending::Failed(ErrorChain(failure.get_ref()).to_string()),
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
