use std::{collections::BTreeMap, fmt, ops::Deref, sync::Arc};

use k8s_openapi::api::core::v1::ObjectReference;
use kube_runtime::{Cluster, controller::Action};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Span, field::Empty};

use super::{Observers, Outcome, StepRecord};
use crate::events::{Event, EventRecorder, PublishError};

/// The object of a pass, and who hears of it.
pub(crate) struct Subject {
    pub(crate) controller: Arc<str>,
    pub(crate) object: ObjectReference,
    pub(crate) cluster: Cluster,
    pub(crate) observers: Arc<Observers>,
    pub(crate) recorder: Option<EventRecorder>,
}

impl Subject {
    pub(crate) fn kind(&self) -> &str {
        self.object.kind.as_deref().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.object.name.as_deref().unwrap_or_default()
    }

    pub(crate) async fn publish(&self, event: Event) {
        let Some(recorder) = &self.recorder else { return };
        match recorder.publish_about(&self.object, event).await {
            Ok(()) => {}
            // The namespace's Events are being deleted anyway.
            Err(PublishError::Kube(kube_client::Error::Api(status))) if status.is_namespace_terminating() => {
            }
            Err(error) => tracing::warn!(%error, "an Event is lost"),
        }
    }
}

#[derive(Clone, Default)]
enum Sink {
    #[default]
    Nowhere,
    Pass(Arc<Subject>),
    Recording(Arc<Mutex<Recorded>>),
}

/// One pass over one object. It is the same type as [`TraceMetadata`], whose page has all methods.
///
/// | To | Call |
/// | --- | --- |
/// | Write and prune children | [`children`](crate::pass::Pass::children) |
/// | Read other objects, and be reconciled when they change | [`read`](crate::pass::Pass::read), [`read_all`](crate::pass::Pass::read_all) |
/// | Write the status | [`set_status`](crate::pass::Pass::set_status) |
/// | Time a part of the work | [`step`](TraceMetadata::step) |
///
/// The first three rows come through `Deref` from [`pass::Pass`](crate::pass::Pass). That is also the type that `clone`,
/// `in_cluster` and `in_namespace` give, so a helper that needs no steps should take a `&pass::Pass`.
pub type Pass = TraceMetadata;

/// One pass over one object: what the reconciler says about it, and through `Deref` its
/// [children, reads and status](kube_runtime::pass::Pass).
///
/// For unit tests, the default value reports nowhere, and a [`recording`](Self::recording) one keeps everything. Neither
/// has children, reads or a status.
///
/// ```
/// use k8s_controller::{Outcome, TraceMetadata};
///
/// fn resize(size: &str, trace: &TraceMetadata) -> Result<u32, std::num::ParseIntError> {
///     let step = trace.step("parse");
///     let size = size.parse()?;
///     step.finish(Outcome::Completed);
///     Ok(size)
/// }
///
/// let trace = TraceMetadata::recording();
/// assert!(resize("large", &trace).is_err());
/// assert_eq!(trace.recorded().steps, [("parse", Outcome::Abandoned)]);
/// ```
#[derive(Default)]
pub struct TraceMetadata {
    sink: Sink,
    pass: kube_runtime::pass::Pass,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) outcome: Option<Outcome>,
}

/// What a [recording](TraceMetadata::recording) trace was told.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Recorded {
    /// The steps, in the order in which they ended.
    pub steps: Vec<(&'static str, Outcome)>,
    /// The Events, in order.
    pub events: Vec<Event>,
    /// The annotations.
    pub annotations: BTreeMap<String, String>,
    /// The last argument of [`set_outcome`](TraceMetadata::set_outcome).
    pub outcome: Option<Outcome>,
}

impl TraceMetadata {
    pub(crate) fn of(subject: Arc<Subject>, pass: kube_runtime::pass::Pass) -> Self {
        Self { sink: Sink::Pass(subject), pass, ..Self::default() }
    }

    /// A trace that keeps its steps and Events for [`recorded`](Self::recorded), and needs no cluster.
    pub fn recording() -> Self {
        Self { sink: Sink::Recording(Arc::default()), ..Self::default() }
    }

    /// What the trace was told so far. Only a [`recording`](Self::recording) one has steps and Events.
    pub fn recorded(&self) -> Recorded {
        let kept = match &self.sink {
            Sink::Recording(kept) => kept.lock().clone(),
            Sink::Nowhere | Sink::Pass(_) => Recorded::default(),
        };
        Recorded { annotations: self.annotations.clone(), outcome: self.outcome, ..kept }
    }

    /// The object's cluster. `None` in a trace that no controller made.
    pub fn cluster(&self) -> Option<&Cluster> {
        match &self.sink {
            Sink::Pass(subject) => Some(&subject.cluster),
            Sink::Nowhere | Sink::Recording(_) => None,
        }
    }

    /// Sets a key in the `metadata` field of the `reconcile` span: a JSON object, recorded when the pass ends.
    pub fn annotate<K: fmt::Display, V: fmt::Display>(&mut self, key: K, value: V) {
        self.annotations.insert(key.to_string(), value.to_string());
    }

    /// Sets the outcome that is reported if the pass returns `Ok`. What the controller does next is not affected.
    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }

    /// Starts a step. Its name becomes a metric's label, and the name of its [span](Step::span) in a trace.
    pub fn step(&self, name: &'static str) -> Step {
        let subject = if let Sink::Pass(subject) = &self.sink { Some(subject) } else { None };
        let span = tracing::info_span!(
            "step",
            otel.name = name,
            k8s.namespace.name = subject.and_then(|subject| subject.object.namespace.as_deref()),
            k8s.cluster.name = subject.map(|subject| subject.cluster.name()),
            outcome = Empty,
            otel.status_code = Empty,
        );
        Step { sink: self.sink.clone(), span, name, started: Instant::now(), outcome: Outcome::Abandoned }
    }

    /// Publishes an Event about the object, if the controller has a recorder. A failure is only logged.
    pub async fn publish_event(&self, event: Event) {
        match &self.sink {
            Sink::Nowhere => {}
            Sink::Pass(subject) => subject.publish(event).await,
            Sink::Recording(kept) => kept.lock().events.push(event),
        }
    }
}

impl Deref for TraceMetadata {
    type Target = kube_runtime::pass::Pass;

    fn deref(&self) -> &Self::Target {
        &self.pass
    }
}

impl fmt::Debug for TraceMetadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TraceMetadata")
            .field("annotations", &self.annotations)
            .field("outcome", &self.outcome)
            .finish_non_exhaustive()
    }
}

/// A named, timed part of a pass. One that is dropped unfinished is abandoned, so `?` shows where a pass stopped.
#[must_use = "a step that is dropped is reported as abandoned"]
pub struct Step {
    sink: Sink,
    span: Span,
    name: &'static str,
    started: Instant,
    outcome: Outcome,
}

impl Step {
    /// The step's span. Requests are its children in a trace if their future is `instrument`ed with it, and else the pass's.
    pub fn span(&self) -> Span {
        self.span.clone()
    }

    /// Ends the step.
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }

    /// Ends the step with [the outcome of a result](Outcome::of_result).
    pub fn finish_with<E>(self, result: &Result<Option<Action>, E>) {
        self.finish(Outcome::of_result(result));
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome.as_str());
        if self.outcome == Outcome::Failed {
            self.span.record("otel.status_code", "ERROR");
        }
        match &self.sink {
            Sink::Nowhere => {}
            Sink::Recording(kept) => kept.lock().steps.push((self.name, self.outcome)),
            Sink::Pass(subject) => {
                let record = StepRecord {
                    controller: &subject.controller,
                    kind: subject.kind(),
                    namespace: subject.object.namespace.as_deref(),
                    name: subject.name(),
                    cluster: subject.cluster.name(),
                    step: self.name,
                    outcome: self.outcome,
                    duration: self.started.elapsed(),
                };
                tracing::debug!(step = self.name, outcome = self.outcome.as_str(), "a step ended");
                subject.observers.notify(|observer| observer.step_finished(&record));
            }
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Phase;

    async fn tell(trace: &mut TraceMetadata) {
        trace.annotate("size", 1);
        trace.annotate("size", 2);
        trace.set_outcome(Outcome::Skipped);
        let outer = trace.step("outer");
        trace.step("none").finish_with(&Ok::<_, ()>(None));
        trace.step("rest").finish_with(&Ok::<_, ()>(Some(Action::await_change())));
        trace.step("requeue").finish_with(&Ok::<_, ()>(Some(Action::requeue(Duration::ZERO))));
        trace.step("error").finish_with(&Err(()));
        trace.publish_event(Event::failure(Phase::Apply, "no".into())).await;
        drop(outer);
    }

    #[tokio::test]
    async fn a_recording_keeps_what_the_default_drops() {
        let (mut recording, mut default) = (TraceMetadata::recording(), TraceMetadata::default());
        tell(&mut recording).await;
        tell(&mut default).await;

        let kept = recording.recorded();
        let steps: Vec<_> = kept.steps.iter().map(|(name, outcome)| format!("{name} {outcome}")).collect();
        assert_eq!(
            steps,
            ["none completed", "rest completed", "requeue waiting", "error failed", "outer abandoned"]
        );
        assert_eq!(kept.events[0].reason, "ReconcileFailed");
        assert_eq!((&*kept.annotations["size"], kept.outcome), ("2", Some(Outcome::Skipped)));
        assert_eq!(default.recorded(), Recorded { steps: vec![], events: vec![], ..kept });
    }
}
