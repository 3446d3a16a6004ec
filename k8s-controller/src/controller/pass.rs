//! One pass over one object: the finalizer, then `apply` or `cleanup`.

use std::{
    fmt::Debug,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use kube_client::{Api, Client, Resource, api::ObjectMeta};
use kube_runtime::{
    controller::{Action, Failure, Request},
    finalizer::{self, Error as FinalizerError},
};
use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::{Events, report::Report};
use crate::{
    Context, Error, Outcome, Phase,
    events::Event,
    observe::{Observers, Subject},
};

/// The watch normally brings the object with its new finalizer sooner. This is for when a predicate drops that change,
/// or the cache lags.
const AFTER_INIT: Duration = Duration::from_millis(250);

pub(super) struct Reconciler<C> {
    pub(super) context: Arc<C>,
    pub(super) name: Arc<str>,
    pub(super) observers: Arc<Observers>,
    pub(super) events: Events,
}

fn phase_of(object: &ObjectMeta, finalizer: Option<&str>) -> Phase {
    let present = finalizer.map(|name| object.finalizers.iter().flatten().any(|it| it == name));
    match (object.deletion_timestamp.is_some(), present) {
        (false, Some(false)) => Phase::Init,
        (false, _) => Phase::Apply,
        (true, Some(true)) => Phase::Cleanup,
        (true, _) => Phase::Delete,
    }
}

impl<C, K> Reconciler<C>
where
    C: Context<Resource = K, Error: Send + Sync + 'static> + Send + Sync + 'static,
    K: Resource<DynamicType: Default> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    pub(super) async fn pass(self: Arc<Self>, request: Request<K>) -> Result<Action, Failure> {
        let Request { object, cluster, reasons, attempt, deadline, .. } = request;
        let client = cluster.client();
        let subject = Arc::new(Subject {
            controller: self.name.clone(),
            object: object.object_ref(&Default::default()),
            cluster,
            observers: self.observers.clone(),
            recorder: self.events.recorder_for(client.clone()),
        });
        let phase = phase_of(object.meta(), C::FINALIZER_NAME);
        let mut report = Report::start(subject.clone(), phase, reasons, deadline);
        let span = report.span.clone();

        let work = self.work(client, object.clone(), &mut report).instrument(span.clone());
        let ending = AssertUnwindSafe(work).catch_unwind().await;
        let phase = report.phase;
        match ending {
            Ok(Ok((action, outcome))) => {
                report.succeed(outcome);
                Ok(action)
            }
            // Its client was revoked under it, which is no fault of the object's.
            Ok(Err(error)) if !subject.cluster.is_engaged() => Err(Failure::terminal(error)),
            Ok(Err(error)) => {
                report.fail(error.display_chain(), error.is_conflict());
                if let Some(event) = self.context.failure_event(&object, phase, &error) {
                    // The pass has been reported, so its time limit must not strike while it publishes.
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
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)");
                report.fail(format!("the reconciler panicked: {text}"), false);
                // The text may quote any data, and `failure_event` has no say here, so only the log gets it.
                let note = "the reconciler panicked".to_owned();
                subject.publish(Event::failure(phase, note)).instrument(span).await;
                resume_unwind(panic)
            }
        }
    }

    async fn work(
        &self,
        client: Client,
        object: Arc<K>,
        report: &mut Report,
    ) -> Result<(Action, Outcome), Error<C::Error>> {
        match C::FINALIZER_NAME {
            Some(name) => self.finalized(name, client, object, report).await.map_err(Error::FinalizerError),
            None if report.phase == Phase::Delete => Ok((Action::await_change(), Outcome::Completed)),
            None => self.apply(client, &object, report).await.map_err(Error::ControllerError),
        }
    }

    async fn apply(
        &self,
        client: Client,
        object: &K,
        report: &mut Report,
    ) -> Result<(Action, Outcome), C::Error> {
        report.enter(Phase::Apply);
        let result = self.context.apply(client, object, &mut report.trace).await;
        let outcome = Outcome::of_result(&result);
        Ok((result?.unwrap_or_else(|| self.context.success_action(object)), outcome))
    }

    async fn finalized(
        &self,
        name: &str,
        client: Client,
        object: Arc<K>,
        report: &mut Report,
    ) -> Result<(Action, Outcome), FinalizerError<C::Error>> {
        let api = Api::in_scope(client.clone(), object.meta().namespace.as_deref(), &Default::default());
        let done = (Action::await_change(), Outcome::Completed);
        match report.phase {
            Phase::Init | Phase::Apply => {
                match finalizer::add(&api, name, object).await.map_err(FinalizerError::AddFinalizer)? {
                    Some(added) if added.written => Ok((Action::requeue(AFTER_INIT), Outcome::Completed)),
                    Some(had) => {
                        self.apply(client, &had.object, report).await.map_err(FinalizerError::ApplyFailed)
                    }
                    None => {
                        report.enter(Phase::Delete);
                        Ok(done)
                    }
                }
            }
            Phase::Cleanup => {
                report.enter(Phase::Cleanup);
                let result = self.context.cleanup(client, &object, &mut report.trace).await;
                match result.map_err(FinalizerError::CleanupFailed)? {
                    Some(again) if again.requeue_after().is_some() => Ok((again, Outcome::Waiting)),
                    _ => {
                        finalizer::remove(&api, name, object)
                            .await
                            .map_err(FinalizerError::RemoveFinalizer)?;
                        Ok(done)
                    }
                }
            }
            Phase::Delete => Ok(done),
        }
    }
}
