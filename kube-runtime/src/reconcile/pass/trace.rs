//! What a reconciler says about its pass: steps, annotations, an outcome and Events.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Span, field::Empty};

use super::Pass;
use crate::{
    events::Event,
    observe::{Outcome, StepRecord, Subject},
    reconcile::Action,
};

/// What all clones and views of one pass share of that.
#[derive(Default)]
pub(super) struct Trace {
    /// `None` in a pass that no controller made.
    subject: Option<Subject>,
    told: Mutex<Recorded>,
    /// Whether `told` gets the steps and Events too.
    is_recording: bool,
}

impl Trace {
    pub(super) fn of(subject: Subject) -> Arc<Self> {
        Arc::new(Self { subject: Some(subject), ..Self::default() })
    }
}

/// What a [recording](Pass::recording) pass was told.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Recorded {
    /// The steps, in the order in which they ended.
    pub steps: Vec<(&'static str, Outcome)>,
    /// The Events, in order.
    pub events: Vec<Event>,
    /// The annotations.
    pub annotations: BTreeMap<String, String>,
    /// The last argument of [`set_outcome`](Pass::set_outcome).
    pub outcome: Option<Outcome>,
}

/// # Steps, outcomes and Events
impl Pass {
    /// A pass for a unit test, which keeps its steps and Events for [`recorded`](Self::recorded) and needs no cluster. It has
    /// no children, reads or status.
    ///
    /// ```
    /// use kube_runtime::{observe::Outcome, pass::Pass};
    ///
    /// fn resize(size: &str, pass: &Pass) -> Result<u32, std::num::ParseIntError> {
    ///     let step = pass.step("parse");
    ///     let size = size.parse()?;
    ///     step.finish(Outcome::Completed);
    ///     Ok(size)
    /// }
    ///
    /// let pass = Pass::recording();
    /// assert!(resize("large", &pass).is_err());
    /// assert_eq!(pass.recorded().steps, [("parse", Outcome::Abandoned)]);
    /// ```
    pub fn recording() -> Self {
        Self { trace: Arc::new(Trace { is_recording: true, ..Trace::default() }), ..Self::default() }
    }

    /// What the pass was told so far. Only a [`recording`](Self::recording) one has steps and Events.
    pub fn recorded(&self) -> Recorded {
        self.trace.told.lock().clone()
    }

    /// Sets a key in the `metadata` field of the `reconcile` span: a JSON object, recorded when the pass ends.
    pub fn annotate<K: fmt::Display, V: fmt::Display>(&self, key: K, value: V) {
        let (key, value) = (key.to_string(), value.to_string());
        self.trace.told.lock().annotations.insert(key, value);
    }

    /// Sets the outcome that is reported if the pass returns `Ok`. What the controller does next is not affected.
    pub fn set_outcome(&self, outcome: Outcome) {
        self.trace.told.lock().outcome = Some(outcome);
    }

    /// The last argument of [`set_outcome`](Self::set_outcome).
    pub fn outcome(&self) -> Option<Outcome> {
        self.trace.told.lock().outcome
    }

    /// Starts a step. Its name becomes a metric's label, and the name of its [span](Step::span) in a trace.
    pub fn step(&self, name: &'static str) -> Step {
        let span = tracing::info_span!(
            "step",
            otel.name = name,
            k8s.namespace.name = self.subject().and_then(Subject::namespace),
            k8s.cluster.name = self.subject().map(|subject| subject.cluster.name()),
            outcome = Empty,
            otel.status_code = Empty,
        );
        Step {
            trace: Arc::clone(&self.trace),
            span,
            name,
            started: Instant::now(),
            outcome: Outcome::Abandoned,
        }
    }

    /// Has the controller's observers publish an Event about the object. Under `k8s-controller`, that takes a recorder or a
    /// `Manager`, and a failure is only logged.
    pub async fn publish_event(&self, event: impl Into<Event>) {
        let event = event.into();
        if let Some(subject) = self.subject() {
            subject.publish(event).await;
        } else if self.trace.is_recording {
            self.trace.told.lock().events.push(event);
        }
    }

    pub(crate) fn subject(&self) -> Option<&Subject> {
        self.trace.subject.as_ref()
    }

    pub(crate) fn annotations_as_json(&self) -> Option<serde_json::Value> {
        let annotations = &self.trace.told.lock().annotations;
        (!annotations.is_empty()).then(|| serde_json::json!(annotations))
    }
}

/// A named, timed part of a pass. One that is dropped unfinished is abandoned, so `?` shows where a pass stopped.
#[must_use = "a step that is dropped is reported as abandoned"]
pub struct Step {
    trace: Arc<Trace>,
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
        if self.trace.is_recording {
            self.trace.told.lock().steps.push((self.name, self.outcome));
        }
        let Some(subject) = &self.trace.subject else { return };
        let record = StepRecord {
            controller: &subject.observers.controller,
            kind: &subject.observers.kind.kind,
            namespace: subject.namespace(),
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

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("name", &self.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{observe::Phase, reconcile::report::failure_event};

    async fn tell(trace: &Pass) {
        trace.annotate("size", 1);
        trace.annotate("size", 2);
        trace.set_outcome(Outcome::Skipped);
        let outer = trace.step("outer");
        trace.step("none").finish_with(&Ok::<_, ()>(None));
        trace.step("rest").finish_with(&Ok::<_, ()>(Some(Action::await_change())));
        trace.step("requeue").finish_with(&Ok::<_, ()>(Some(Action::requeue(Duration::ZERO))));
        trace.step("error").finish_with(&Err(()));
        trace.publish_event(failure_event(Phase::Apply, "no".into())).await;
        drop(outer);
    }

    #[tokio::test]
    async fn a_recording_keeps_what_the_default_drops() {
        let (recording, default) = (Pass::recording(), Pass::default());
        tell(&recording).await;
        tell(&default).await;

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
