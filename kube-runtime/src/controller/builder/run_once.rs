//! One run of one object, as a call for tests.

use std::{
    fmt::{self, Debug},
    ops::ControlFlow,
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use kube_client::Resource;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{
    Controller,
    one_round::{AllHeardFrom, RoundError},
    run::StartRun,
};
use crate::{
    events::Event,
    object::{ObjectKey, key_of},
    observe::{
        ControllerEvent, EventRecord, ObjectRecord, Outcome, ReconcileObserver, ReconcileRecord, StepRecord,
        WriteOutcome, WriteVerb,
    },
    reconcile::{Action, Failure, Reconciler, Request},
};

/// What one run did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RunReport {
    /// Its writes through any client, the library's own among them, in the order in which they ended.
    pub writes: Vec<Write>,
    /// Its steps, in the order in which they ended.
    pub steps: Vec<(&'static str, Outcome)>,
    /// The Events of its pass, which were not sent.
    pub events: Vec<Event>,
    /// How it ended.
    pub outcome: Outcome,
    /// Its error and the causes, if it failed or panicked.
    pub error: Option<String>,
    /// What a controller would do next.
    pub action: Action,
}

/// One write to the API server. It displays as `update databases/shop/status`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// What it was to do. An apply is an update, also if it makes the object.
    pub verb: WriteVerb,
    /// The kind's name in URLs.
    pub plural: String,
    /// The namespace of what was written.
    pub namespace: Option<String>,
    /// Its name, or `None` for a collection.
    pub name: Option<String>,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// Whether the server refused it.
    pub is_refused: bool,
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            WriteVerb::Create => "create",
            WriteVerb::Update => "update",
            WriteVerb::Delete => "delete",
        };
        write!(f, "{verb} {}", self.plural)?;
        self.name.iter().chain(&self.subresource).try_for_each(|part| write!(f, "/{part}"))?;
        f.write_str(if self.is_refused { " (refused)" } else { "" })
    }
}

/// Why an object was not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunOnceError {
    /// The controller would not run the object of this name.
    #[error("the controller has no object {0}, or it is paused or does not decode")]
    NoObject(String),
    /// Several objects have this name.
    #[error("the controller has several objects {0}: name one as NAMESPACE/NAME, or watch fewer clusters")]
    Ambiguous(String),
    /// The controller could not start.
    #[error(transparent)]
    Round(#[from] RoundError),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    NotBegun,
    Ambiguous,
    Running,
    Ended,
}

struct Witness {
    /// As `run_once` was given it.
    object: String,
    stage: Mutex<Stage>,
    report: Mutex<RunReport>,
}

impl<K: Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static>
    Controller<K>
{
    /// Fills the caches, runs one object once, and reports what that did. It is for tests, and its writes are real.
    ///
    /// `object` is a name, or `NAMESPACE/NAME`. A missing finalizer is added in the same run.
    ///
    /// # Errors
    ///
    /// If the object was not run. A run that fails is a report with an [`error`](RunReport::error).
    pub async fn run_once<R: Reconciler<K>>(
        self,
        reconciler: R,
        object: &str,
    ) -> Result<RunReport, RunOnceError> {
        let report = RunReport {
            writes: Vec::new(),
            steps: Vec::new(),
            events: Vec::new(),
            outcome: Outcome::Abandoned,
            error: None,
            action: Action::back_off(),
        };
        let witness = Arc::new(Witness {
            object: object.to_owned(),
            stage: Mutex::new(Stage::NotBegun),
            report: Mutex::new(report),
        });
        let store = self.store.clone();
        let wrap = |mut run: StartRun<K>, all_heard_from: AllHeardFrom| -> StartRun<K> {
            let witness = witness.clone();
            Box::new(move |request: Request<K>| {
                if !is_named(&witness.object, key_of(request.object.meta()))
                    || *witness.stage.lock() != Stage::NotBegun
                {
                    return async { Ok(Action::await_change()) }.boxed();
                }
                let is_only_one = store.stored(|stored| is_named(&witness.object, stored.key())).len() <= 1;
                *witness.stage.lock() = if is_only_one { Stage::Running } else { Stage::Ambiguous };
                let work = is_only_one.then(|| run(request));
                witness.clone().follow(work, all_heard_from.clone()).boxed()
            })
        };
        let mut look = |_| match *witness.stage.lock() {
            Stage::Ambiguous | Stage::Ended => ControlFlow::Break(()),
            Stage::NotBegun | Stage::Running => ControlFlow::Continue(()),
        };
        self.one_round(reconciler, witness.clone(), wrap, &mut look).await?;
        let stage = *witness.stage.lock();
        match stage {
            Stage::NotBegun => Err(RunOnceError::NoObject(object.to_owned())),
            Stage::Ambiguous => Err(RunOnceError::Ambiguous(object.to_owned())),
            // A run that panics or times out does not note its end.
            Stage::Running | Stage::Ended => Ok(witness.report.lock().clone()),
        }
    }
}

fn is_named(wanted: &str, (namespace, name): ObjectKey<'_>) -> bool {
    match wanted.split_once('/') {
        Some((wanted_namespace, wanted_name)) => (Some(wanted_namespace), wanted_name) == (namespace, name),
        None => wanted == name,
    }
}

impl Witness {
    async fn follow(
        self: Arc<Self>,
        work: Option<BoxFuture<'static, Result<Action, Failure>>>,
        all_heard_from: AllHeardFrom,
    ) -> Result<Action, Failure> {
        if let Some(work) = work {
            all_heard_from.wait().await?;
            let action = work
                .await
                .unwrap_or_else(|failure| Failure::action_in(&failure).unwrap_or(Action::back_off()));
            self.report.lock().action = action;
            *self.stage.lock() = Stage::Ended;
        }
        Ok(Action::await_change())
    }
}

/// Only the one object is run, but others are reported too if they do not decode.
impl ReconcileObserver for Witness {
    fn object_event(&self, record: &ObjectRecord<'_>) {
        let ControllerEvent::Wrote(write) = record.event else { return };
        self.report.lock().writes.push(Write {
            verb: write.verb,
            plural: write.plural.to_owned(),
            namespace: write.namespace.map(str::to_owned),
            name: write.name.map(str::to_owned),
            subresource: write.subresource.map(str::to_owned),
            is_refused: write.outcome == WriteOutcome::Refused,
        });
    }

    fn step_finished(&self, record: &StepRecord<'_>) {
        self.report.lock().steps.push((record.step, record.outcome));
    }

    fn publish(&self, record: &EventRecord<'_>) -> Option<BoxFuture<'static, ()>> {
        let EventRecord { regarding, event, .. } = *record;
        if is_named(&self.object, (regarding.namespace.as_deref(), regarding.name.as_deref()?)) {
            self.report.lock().events.push(event.clone());
        }
        None
    }

    fn reconciled(&self, record: &ReconcileRecord<'_>) {
        if is_named(&self.object, (record.namespace, record.name)) {
            let mut report = self.report.lock();
            (report.outcome, report.error) = (record.outcome, record.error.map(str::to_owned));
        }
    }
}
