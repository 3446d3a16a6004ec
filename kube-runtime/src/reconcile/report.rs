//! Reports a pass exactly once, however it ends.
//!
//! Only the destructor of a [`PassReport`] tells the observers. So a pass that is cancelled, and never returns, is reported by
//! the same code as any other.

use tokio::{runtime::Handle, time::Instant};
use tracing::{Instrument, Span, field::Empty};

use super::pass::Pass;
use crate::{
    events::{Event, EventType},
    observe::{Outcome, Phase, ReconcileReason, ReconcileRecord},
};

/// The Warning for a failed pass.
pub(super) fn failure_event(phase: Phase, note: String) -> Event {
    let action = match phase {
        Phase::Init | Phase::Apply => "Reconcile",
        Phase::Cleanup | Phase::Delete => "Cleanup",
    };
    let reason = format!("{action}Failed");
    Event { type_: EventType::Warning, reason, action: action.into(), note: Some(note), secondary: None }
}

enum Ending {
    /// The pass did not return: it timed out or was cancelled.
    Dropped,
    Succeeded(Outcome),
    Failed {
        error: String,
        is_routine: bool,
    },
}

/// Dropping it reports the pass.
pub(super) struct PassReport {
    pub(super) span: Span,
    pub(super) phase: Phase,
    pass: Pass,
    reasons: Vec<ReconcileReason>,
    started: Instant,
    deadline: Option<Instant>,
    /// The span's `event_type` is recorded only once, because a log line would show every recorded value.
    span_has_phase: bool,
    ending: Ending,
}

impl PassReport {
    /// `phase` is what the cached object suggests. It is reported unless the pass [enters](Self::enter) another.
    pub(super) fn start(
        pass: &Pass,
        phase: Phase,
        reasons: Vec<ReconcileReason>,
        deadline: Option<Instant>,
    ) -> Self {
        // The engine's span around this one names the object.
        let span = tracing::info_span!(
            "reconcile",
            controller = pass.subject().map(|subject| &*subject.observers.controller),
            event_type = Empty,
            metadata = Empty,
            outcome = Empty,
            otel.status_code = Empty,
            otel.status_description = Empty,
        );
        Self {
            span,
            phase,
            pass: pass.clone(),
            reasons,
            started: Instant::now(),
            deadline,
            span_has_phase: false,
            ending: Ending::Dropped,
        }
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        if !self.span_has_phase {
            self.span_has_phase = true;
            self.span.record("event_type", phase.as_str());
        }
    }

    pub(super) fn succeed(mut self, inferred: Outcome) {
        self.ending = Ending::Succeeded(self.pass.outcome().unwrap_or(inferred));
    }

    pub(super) fn fail(mut self, error: String) {
        self.ending = Ending::Failed { error, is_routine: false };
    }

    /// For a failure that is part of normal operation.
    pub(super) fn fail_routinely(mut self, error: String) {
        self.ending = Ending::Failed { error, is_routine: true };
    }

    /// A destructor cannot wait, so a task publishes the Event. The recorder's time limit ends that task.
    fn time_out(&mut self) {
        let error = "the pass was cancelled at its time limit".to_owned();
        let pass = self.pass.clone();
        let event = failure_event(self.phase, error.clone());
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { pass.publish_event(event).await }.instrument(self.span.clone()));
        }
        self.ending = Ending::Failed { error, is_routine: false };
    }
}

impl Drop for PassReport {
    fn drop(&mut self) {
        let now = Instant::now();
        if matches!(self.ending, Ending::Dropped) && self.deadline.is_some_and(|deadline| now >= deadline) {
            self.time_out();
        }
        self.enter(self.phase);
        if !self.span.is_disabled()
            && let Some(annotations) = self.pass.annotations_as_json()
        {
            self.span.record("metadata", tracing::field::display(annotations));
        }

        let Some(subject) = self.pass.subject() else { return };
        let (outcome, error) = match &self.ending {
            Ending::Dropped => (Outcome::Abandoned, None),
            Ending::Succeeded(outcome) => (*outcome, None),
            Ending::Failed { error, .. } => (Outcome::Failed, Some(error.as_str())),
        };
        let record = ReconcileRecord {
            controller: &subject.observers.controller,
            kind: &subject.observers.kind.kind,
            namespace: subject.namespace(),
            name: subject.name(),
            cluster: subject.cluster.name(),
            reasons: &self.reasons,
            phase: self.phase,
            outcome,
            duration: now - self.started,
            error,
            is_routine_failure: matches!(self.ending, Ending::Failed { is_routine: true, .. }),
        };
        self.span.in_scope(|| subject.observers.notify(|observer| observer.reconciled(&record)));
        // After the observers, whose log line would otherwise say all this twice.
        self.span.record("outcome", outcome.as_str());
        if let Some(error) = error {
            self.span.record("otel.status_code", "ERROR").record("otel.status_description", error);
        }
    }
}
