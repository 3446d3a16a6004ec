//! The life of one reconcile: the finalizer, the program's work, the children's upkeep, the report, and what follows.
//!
//! | The object | Phase | The pass |
//! | --- | --- | --- |
//! | lacks the reconciler's finalizer | `Init` | adds it. That write triggers nothing, so an `Apply` pass follows at once |
//! | is live | `Apply` | calls `apply` |
//! | is being deleted, and has that finalizer | `Cleanup` | calls `cleanup`, removes the stamped children, then the finalizer |
//! | is being deleted without it | `Delete` | removes the stamped children, if the library's finalizer asks for that |
//!
//! A pass is reported before its failure Event is published, so a slow Event changes neither its outcome nor its duration.

use std::{
    fmt::Debug,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use kube_client::{Api, Resource, core::error_chain::panic_message};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::{
    Action, Failure, PassError, Reconciler, Request,
    conflicts::ConflictCounts,
    finalizer::{self, Echo, Edit, Error as FinalizerError, Settled},
    reconciler::Called,
    report::{PassReport, failure_event},
};
use crate::observe::{Outcome, Phase, ReconcileReason};

/// A CRD can go between a pass's question and its write, and the next pass gets the new answer. A program that never asks
/// fails after this many.
const EXCUSED_ATTEMPTS: u32 = 2;

const REPEATED_CONFLICT: &str = "a write keeps meeting a conflict; the controller's log has the details";

/// Makes an edit of the finalizers. It hides the bounds on `K` that only a reconciler with a finalizer needs to meet.
type EditFinalizers<K> = Box<
    dyn Fn(Edit<'static>, &Request<K>) -> BoxFuture<'static, kube_client::Result<Option<Settled<K>>>>
        + Send
        + Sync,
>;

/// What all runs of one controller share.
pub(crate) struct LifeCycle<K> {
    finalizer: Option<(&'static str, EditFinalizers<K>)>,
    conflicts: ConflictCounts,
}

/// How a pass ended well.
enum Done<K> {
    /// It added the finalizer, and this is the object with it.
    Initialized(Arc<K>),
    Finished(Action, Outcome),
}

impl<K> Done<K> {
    fn with(action: Action) -> Self {
        let outcome = if action.runs_again() { Outcome::Waiting } else { Outcome::Completed };
        Self::Finished(action, outcome)
    }
}

/// How a pass failed, and what is to follow.
struct Failed<E: std::error::Error + 'static> {
    error: PassError<E>,
    action: Action,
}

impl<K: Resource + Send + Sync + 'static> LifeCycle<K> {
    pub(crate) fn without_finalizer() -> Arc<Self> {
        Arc::new(Self { finalizer: None, conflicts: ConflictCounts::default() })
    }

    pub(crate) fn new(finalizer: Option<&'static str>, dyntype: K::DynamicType) -> Arc<Self>
    where
        K: Clone + Debug + DeserializeOwned,
    {
        let edit: EditFinalizers<K> = Box::new(move |edit, request| {
            let object = Arc::clone(&request.object);
            let api = Api::in_scope(request.cluster.client(), object.meta().namespace.as_deref(), &dyntype);
            async move { edit.apply(&api, object, Echo::Ignored).await }.boxed()
        });
        Arc::new(Self { finalizer: finalizer.map(|name| (name, edit)), conflicts: ConflictCounts::default() })
    }

    /// One run of a [`Reconciler`].
    pub(crate) async fn run_reconciler<R: Reconciler<K>>(
        self: Arc<Self>,
        reconciler: Arc<R>,
        request: Request<K>,
    ) -> Result<Action, Failure> {
        let object = request.object.meta();
        let has_finalizer = self.finalizer.as_ref().map(|(name, _)| finalizer::has(object, name));
        let phase = match (object.deletion_timestamp.is_some(), has_finalizer) {
            _ if request.pass.is_of_deleted_object() => Phase::Delete,
            (false, Some(false)) => Phase::Init,
            (false, _) => Phase::Apply,
            (true, Some(true)) => Phase::Cleanup,
            (true, _) => Phase::Delete,
        };
        let result = self.run(&*reconciler, phase, request).await;
        result.map_err(|Failed { error, action }| Failure::then(error, action))
    }

    /// One run of a function. That is also called for an object that is being deleted, since it may keep a finalizer by
    /// hand, until only the library's are left.
    pub(crate) fn run_function<Fut, F>(
        self: Arc<Self>,
        function: F,
        request: Request<K>,
    ) -> BoxFuture<'static, Result<Action, Failure>>
    where
        F: FnOnce(Request<K>) -> Fut,
        Fut: Future<Output = Result<Action, Failure>> + Send + 'static,
    {
        let pass = &request.pass;
        let (phase, call) =
            if pass.is_of_deleted_object() || pass.holds_deletion() && pass.has_only_children_left() {
                (Phase::Delete, None)
            } else {
                (Phase::Apply, Some(function(request.clone())))
            };
        let run = async move { self.run(&Called(Mutex::new(call)), phase, request).await };
        // The controller's stream yields the function's own error, which says what follows it.
        let unwrap = |failed: Failed<Failure>| match failed.error {
            PassError::ControllerError(failure) => failure,
            other => Failure::new(other),
        };
        run.map_err(unwrap).boxed()
    }

    async fn run<R: Reconciler<K>>(
        &self,
        reconciler: &R,
        mut phase: Phase,
        mut request: Request<K>,
    ) -> Result<Action, Failed<R::Error>> {
        loop {
            match self.pass(reconciler, phase, &request).await? {
                Done::Finished(action, _) => return Ok(action),
                Done::Initialized(object) => {
                    phase = Phase::Apply;
                    request.object = object;
                    request.reasons = vec![ReconcileReason::ObjectUpdated];
                }
            }
        }
    }

    /// Does the work of one pass, and reports it.
    async fn pass<R: Reconciler<K>>(
        &self,
        reconciler: &R,
        phase: Phase,
        request: &Request<K>,
    ) -> Result<Done<K>, Failed<R::Error>> {
        let mut report = PassReport::start(&request.pass, phase, request.reasons.clone(), request.deadline);
        let span = report.span.clone();
        let work = self.work_with_children(reconciler, request, &mut report).instrument(span.clone());
        let ending = AssertUnwindSafe(work).catch_unwind().await;
        for warning in request.pass.take_warnings() {
            request.pass.publish_event(warning).instrument(span.clone()).await;
        }
        match ending {
            Ok(Ok(done)) => {
                self.conflicts.reset(request.cluster.name(), request.object.meta());
                report.succeed(match done {
                    Done::Initialized(_) => Outcome::Completed,
                    Done::Finished(_, outcome) => outcome,
                });
                Ok(done)
            }
            // The cluster has left and its client was revoked. Dropping the report counts the pass as abandoned.
            Ok(Err(error)) if !request.cluster.is_engaged() => {
                Err(Failed { error, action: Action::await_change() })
            }
            Ok(Err(error)) => Err(self.fail(reconciler, request, report, error).instrument(span).await),
            Err(panic) => {
                // The message may quote secrets, and `failure_event` cannot filter it, so only the report gets it.
                let event = failure_event(report.phase, "the reconciler panicked".to_owned());
                report.fail(format!("the reconciler panicked: {}", panic_message(&*panic)));
                request.pass.publish_event(event).instrument(span).await;
                resume_unwind(panic)
            }
        }
    }

    async fn work_with_children<R: Reconciler<K>>(
        &self,
        reconciler: &R,
        request: &Request<K>,
        report: &mut PassReport,
    ) -> Result<Done<K>, PassError<R::Error>> {
        let pass = &request.pass;
        pass.resume_watches();
        if pass.is_of_deleted_object() {
            pass.clean_up_after_deletion().await.map_err(FinalizerError::removing_children)?;
            return Ok(Done::with(Action::await_change()));
        }
        let result = self.work(reconciler, request, report).await;
        match &result {
            Ok(Done::Initialized(_)) => return result,
            Ok(Done::Finished(action, _)) => pass.honour(action),
            Err(error) if pass.has_met_unserved_kind() => pass.honour(&error.default_action()),
            Err(_) => {}
        }
        let upkeep = pass.finish().await;
        let done = match result {
            Err(error) if report.phase == Phase::Apply && pass.is_overtaken_by_deletion(error.inner()) => {
                Done::Finished(Action::await_change(), Outcome::Skipped)
            }
            Err(_) if pass.has_met_unserved_kind() && request.attempt <= EXCUSED_ATTEMPTS => {
                Done::Finished(Action::back_off(), Outcome::Skipped)
            }
            result => result?,
        };
        upkeep.map_err(FinalizerError::recording_children)?;
        match done {
            // A cleanup has seen to the children already.
            Done::Finished(action, _) if report.phase != Phase::Cleanup && pass.holds_deletion() => {
                Ok(Done::with(pass.finish_deletion(action).await.map_err(FinalizerError::removing_children)?))
            }
            done => Ok(done),
        }
    }

    /// The program's part of a pass, under its finalizer if it has one.
    async fn work<R: Reconciler<K>>(
        &self,
        reconciler: &R,
        request: &Request<K>,
        report: &mut PassReport,
    ) -> Result<Done<K>, PassError<R::Error>> {
        let mut request = request.clone();
        if report.phase == Phase::Delete {
            return Ok(Done::with(Action::await_change()));
        }
        let Some((name, edit)) = &self.finalizer else {
            report.enter(Phase::Apply);
            return reconciler.apply(request).await.map(Done::with).map_err(PassError::ControllerError);
        };

        if report.phase == Phase::Cleanup {
            report.enter(Phase::Cleanup);
            request.pass.begin_cleanup();
            let action = reconciler.cleanup(request.clone()).await.map_err(FinalizerError::CleanupFailed)?;
            if action.runs_again() {
                return Ok(Done::with(action));
            }
            if let Some(wait) =
                request.pass.remove_children().await.map_err(FinalizerError::removing_children)?
            {
                return Ok(Done::with(wait));
            }
            edit(Edit::Remove(name), &request).await.map_err(FinalizerError::RemoveFinalizer)?;
            return Ok(Done::with(action));
        }

        if report.phase == Phase::Init {
            let added = edit(Edit::Add(name), &request).await.map_err(FinalizerError::AddFinalizer)?;
            match added.filter(|added| added.object.meta().deletion_timestamp.is_none()) {
                Some(Settled { object, written: true }) => return Ok(Done::Initialized(object)),
                // The cache was behind.
                Some(Settled { object, written: false }) => request.object = object,
                None => {
                    report.enter(Phase::Delete);
                    return Ok(Done::with(Action::await_change()));
                }
            }
        }
        report.enter(Phase::Apply);
        Ok(Done::with(reconciler.apply(request).await.map_err(FinalizerError::ApplyFailed)?))
    }

    /// Reports an error, publishes its Event, and asks the reconciler what follows.
    async fn fail<R: Reconciler<K>>(
        &self,
        reconciler: &R,
        request: &Request<K>,
        report: PassReport,
        error: PassError<R::Error>,
    ) -> Failed<R::Error> {
        let (phase, is_conflict) = (report.phase, error.is_conflict());
        let keeps_conflicting = is_conflict
            && self.conflicts.keeps_repeating(request.cluster.name(), request.object.meta(), request.attempt);
        if is_conflict && !keeps_conflicting {
            report.fail_routinely(error.display_chain());
        } else {
            report.fail(error.display_chain());
        }

        let mut event = reconciler.failure_event(&request.object, phase, &error);
        if event.is_none() && keeps_conflicting {
            // The reconciler may have withheld the error's text on purpose, so the note does not quote it.
            event = Some(failure_event(phase, REPEATED_CONFLICT.to_owned()));
        }
        if let Some(event) = event {
            // Give the Event up at the run's deadline. Else the engine would cancel the run as timed out, and
            // `error_action` would not be asked.
            let publish = request.pass.publish_event(event);
            match request.deadline {
                Some(deadline) => drop(tokio::time::timeout_at(deadline, publish).await),
                None => publish.await,
            }
        }
        let action = reconciler.error_action(&request.object, &error, request.attempt.saturating_sub(1));
        Failed { error, action }
    }
}
