//! One pass over one object: the finalizer, then `apply` or `cleanup`.
//!
//! A pass is reported before its failure Event is published, so a slow Event changes neither its outcome nor its duration.

use std::{
    fmt::Debug,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
};

use futures::FutureExt;
use k8s_openapi::api::core::v1::ObjectReference;
use kube_client::{Api, Client, Resource, api::ObjectMeta};
use kube_runtime::{
    __private::panic_message,
    Cluster,
    controller::{Action, Failure, ReconcileReason, Request},
    finalizer::{self, Error as FinalizerError},
    pass::Pass,
};
use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::{
    Events,
    conflicts::{self, ConflictCounts},
    report::Report,
};
use crate::{
    Context, Error, Outcome, Phase,
    events::Event,
    observe::{Observers, Subject},
};

/// How a pass ended well.
enum Done<K> {
    /// It added the finalizer. That write triggers nothing, so the next pass follows at once, on this object.
    Initialized(Arc<K>),
    Finished(Action, Outcome),
}

pub(super) struct Reconciler<C> {
    pub(super) context: Arc<C>,
    pub(super) name: Arc<str>,
    pub(super) observers: Arc<Observers>,
    pub(super) events: Events,
    pub(super) conflicts: ConflictCounts,
}

const REPEATED_CONFLICT: &str = "a write keeps meeting a conflict; the controller's log has the details";

fn phase_of(object: &ObjectMeta, finalizer: Option<&str>) -> Phase {
    let present = finalizer.map(|name| object.finalizers.iter().flatten().any(|it| it == name));
    match (object.deletion_timestamp.is_some(), present) {
        (false, Some(false)) => Phase::Init,
        (false, _) => Phase::Apply,
        (true, Some(true)) => Phase::Cleanup,
        (true, _) => Phase::Delete,
    }
}

impl<C> Reconciler<C> {
    pub(super) fn subject(&self, object: ObjectReference, cluster: Cluster) -> Arc<Subject> {
        Arc::new(Subject {
            controller: self.name.clone(),
            object,
            recorder: self.events.recorder_for(cluster.client()),
            cluster,
            observers: self.observers.clone(),
        })
    }
}

impl<C, K> Reconciler<C>
where
    C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
    K: Resource<DynamicType: Default> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// One run of the runtime's controller: one pass, or for a new object that gets the finalizer, two.
    pub(super) async fn run(self: Arc<Self>, mut request: Request<K>) -> Result<Action, Failure> {
        loop {
            match self.pass(&mut request).await? {
                Done::Finished(action, _) => return Ok(action),
                Done::Initialized(object) => {
                    request.object = object;
                    request.reasons = vec![ReconcileReason::ObjectUpdated];
                }
            }
        }
    }

    async fn pass(&self, request: &mut Request<K>) -> Result<Done<K>, Failure> {
        let (object, attempt, deadline) = (Arc::clone(&request.object), request.attempt, request.deadline);
        let client = request.cluster.client();
        let subject = self.subject(object.object_ref(&Default::default()), request.cluster.clone());
        let phase = phase_of(object.meta(), C::FINALIZER_NAME);
        let reasons = std::mem::take(&mut request.reasons);
        let mut report = Report::start(subject.clone(), request.pass.clone(), phase, reasons, deadline);
        let span = report.span.clone();

        let work = self
            .work_with_children(client, object.clone(), &request.pass, &mut report)
            .instrument(span.clone());
        let ending = AssertUnwindSafe(work).catch_unwind().await;
        for warning in request.pass.take_warnings() {
            subject.publish(Event::warning(warning)).instrument(span.clone()).await;
        }
        let phase = report.phase;
        match ending {
            Ok(Ok(done)) => {
                self.conflicts.reset(subject.cluster.name(), &subject.object);
                report.succeed(match done {
                    Done::Initialized(_) => Outcome::Completed,
                    Done::Finished(_, outcome) => outcome,
                });
                Ok(done)
            }
            // The cluster has left and its client was revoked. Dropping the report counts the pass as abandoned.
            Ok(Err(error)) if !subject.cluster.is_engaged() => Err(Failure::terminal(error)),
            Ok(Err(error)) => {
                let is_conflict = error.is_conflict();
                let keeps_conflicting = is_conflict && self.count_conflict(&subject, attempt);
                if is_conflict && !keeps_conflicting {
                    report.fail_quietly(error.display_chain());
                } else {
                    report.fail(error.display_chain());
                }
                let mut event = self.context.failure_event(&object, phase, &error);
                if event.is_none() && keeps_conflicting {
                    // The context may have withheld the error's text on purpose, so the note does not quote it.
                    event = Some(Event::failure(phase, REPEATED_CONFLICT.to_owned()));
                }
                if let Some(event) = event {
                    // Give the Event up at the pass's deadline. Else the runtime would cancel the pass as timed
                    // out, and `error_action` would not be asked.
                    let publish = subject.publish(event).instrument(span);
                    match deadline {
                        Some(deadline) => drop(tokio::time::timeout_at(deadline, publish).await),
                        None => publish.await,
                    }
                }
                let action = self.context.clone().error_action(object, &error, attempt.saturating_sub(1));
                Err(Failure::then(error, action))
            }
            Err(panic) => {
                report.fail(format!("the reconciler panicked: {}", panic_message(&*panic)));
                // The message may quote secrets, and `failure_event` cannot filter it, so only the log gets it.
                let note = "the reconciler panicked".to_owned();
                subject.publish(Event::failure(phase, note)).instrument(span).await;
                resume_unwind(panic)
            }
        }
    }

    /// Counts a conflict, and tells whether the object's conflicts are now worth reporting.
    fn count_conflict(&self, subject: &Subject, attempt: u32) -> bool {
        let count = self.conflicts.increment(subject.cluster.name(), &subject.object);
        // The attempt keeps rising when more objects conflict at once than the counts can hold.
        count.max(attempt) >= conflicts::REPORTED_FROM
    }

    /// `pass` is the one in `report`, whose trace the context may replace.
    async fn work_with_children(
        &self,
        client: Client,
        object: Arc<K>,
        pass: &Pass,
        report: &mut Report,
    ) -> Result<Done<K>, Error<C::Error>> {
        let result = self.work(client, object, pass, report).await;
        if matches!(result, Ok(Done::Initialized(_))) {
            return result;
        }
        let finished = pass.finish().await;
        let done = match result {
            Err(error) if report.phase == Phase::Apply && pass.is_overtaken_by_deletion(error.inner()) => {
                Done::Finished(Action::await_change(), Outcome::Skipped)
            }
            result => result?,
        };
        finished.map_err(|error| Error::FinalizerError(FinalizerError::RecordChildren(error)))?;
        Ok(done)
    }

    async fn work(
        &self,
        client: Client,
        object: Arc<K>,
        pass: &Pass,
        report: &mut Report,
    ) -> Result<Done<K>, Error<C::Error>> {
        match C::FINALIZER_NAME {
            _ if report.phase == Phase::Delete => {
                finish_deletion(report).await.map_err(Error::FinalizerError)
            }
            Some(name) => self
                .work_with_finalizer(name, client, object, pass, report)
                .await
                .map_err(Error::FinalizerError),
            None => self.apply(client, &object, report).await.map_err(Error::ControllerError),
        }
    }

    async fn apply(&self, client: Client, object: &K, report: &mut Report) -> Result<Done<K>, C::Error> {
        report.enter(Phase::Apply);
        let result = self.context.apply(client, object, &mut report.trace).await;
        let outcome = Outcome::of_result(&result);
        let action = result?.unwrap_or_else(|| self.context.success_action(object));
        Ok(Done::Finished(action, outcome))
    }

    async fn work_with_finalizer(
        &self,
        name: &str,
        client: Client,
        object: Arc<K>,
        pass: &Pass,
        report: &mut Report,
    ) -> Result<Done<K>, FinalizerError<C::Error>> {
        let api = Api::in_scope(client.clone(), object.meta().namespace.as_deref(), &Default::default());
        let done = Done::Finished(Action::await_change(), Outcome::Completed);
        if report.phase != Phase::Cleanup {
            return match finalizer::add_quietly(&api, name, object)
                .await
                .map_err(FinalizerError::AddFinalizer)?
            {
                Some(added) if added.written => Ok(Done::Initialized(added.object)),
                Some(present) => {
                    self.apply(client, &present.object, report).await.map_err(FinalizerError::ApplyFailed)
                }
                None => {
                    report.enter(Phase::Delete);
                    Ok(done)
                }
            };
        }

        report.enter(Phase::Cleanup);
        pass.begin_cleanup();
        let result = self.context.cleanup(client, &object, &mut report.trace).await;
        let again = result.map_err(FinalizerError::CleanupFailed)?;
        if let Some(again) = again.filter(|again| again.requeue_after().is_some()) {
            return Ok(Done::Finished(again, Outcome::Waiting));
        }
        if let Some(again) = pass.remove_children().await.map_err(FinalizerError::RemoveChildren)? {
            return Ok(Done::Finished(again, Outcome::Waiting));
        }
        finalizer::remove_quietly(&api, name, object).await.map_err(FinalizerError::RemoveFinalizer)?;
        Ok(done)
    }
}

/// The object is being deleted, and the context has nothing to clean up. The library may have.
async fn finish_deletion<K, E>(report: &Report) -> Result<Done<K>, FinalizerError<E>> {
    if !report.trace.holds_deletion() {
        return Ok(Done::Finished(Action::await_change(), Outcome::Completed));
    }
    let action =
        report.trace.finish_deletion(Action::await_change()).await.map_err(FinalizerError::RemoveChildren)?;
    let outcome = if action.requeue_after().is_some() { Outcome::Waiting } else { Outcome::Completed };
    Ok(Done::Finished(action, outcome))
}
