//! Reports a pass exactly once, however it ends.
//!
//! Only the destructor of a [`Report`] logs and tells the observers. So a pass that is cancelled, and never returns, is
//! reported by the same code as any other.

use std::sync::Arc;

use kube_runtime::{controller::ReconcileReason, pass::Pass};
use tokio::{runtime::Handle, time::Instant};
use tracing::{Instrument, Span, debug, field::Empty, info, warn};

use crate::{Outcome, Phase, ReconcileRecord, TraceMetadata, events::Event, observe::Subject};

enum Ending {
    /// The pass did not return: it timed out or was cancelled.
    Dropped,
    Succeeded(Outcome),
    Failed {
        error: String,
        /// Logged at `debug` and not at `warn`.
        quiet: bool,
    },
}

/// Dropping it reports the pass.
pub(super) struct Report {
    pub(super) span: Span,
    pub(super) phase: Phase,
    pub(super) trace: TraceMetadata,
    subject: Arc<Subject>,
    reasons: Vec<ReconcileReason>,
    started: Instant,
    deadline: Option<Instant>,
    /// The span's `event_type` is recorded only once, because a log line would show every recorded value.
    span_has_phase: bool,
    ending: Ending,
}

impl Report {
    /// `phase` is what the cached object suggests. It is reported unless the pass [enters](Self::enter) another.
    pub(super) fn start(
        subject: Arc<Subject>,
        pass: Pass,
        phase: Phase,
        reasons: Vec<ReconcileReason>,
        deadline: Option<Instant>,
    ) -> Self {
        // The runtime's span around this one names the object.
        let span = tracing::info_span!(
            "reconcile",
            controller = &*subject.controller,
            event_type = Empty,
            metadata = Empty,
            outcome = Empty,
            otel.status_code = Empty,
            otel.status_description = Empty,
        );
        Self {
            span,
            phase,
            trace: TraceMetadata::of(subject.clone(), pass),
            subject,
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
        self.ending = Ending::Succeeded(self.trace.outcome.unwrap_or(inferred));
    }

    pub(super) fn fail(mut self, error: String) {
        self.ending = Ending::Failed { error, quiet: false };
    }

    /// For a failure that is part of normal operation.
    pub(super) fn fail_quietly(mut self, error: String) {
        self.ending = Ending::Failed { error, quiet: true };
    }

    /// A destructor cannot wait, so a task publishes the Event. The recorder's time limit ends that task.
    fn time_out(&mut self) {
        let error = "the pass was cancelled at its time limit".to_owned();
        let subject = self.subject.clone();
        let event = Event::failure(self.phase, error.clone());
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { subject.publish(event).await }.instrument(self.span.clone()));
        }
        self.ending = Ending::Failed { error, quiet: false };
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let now = Instant::now();
        if matches!(self.ending, Ending::Dropped) && self.deadline.is_some_and(|deadline| now >= deadline) {
            self.time_out();
        }
        self.enter(self.phase);
        if !self.trace.annotations.is_empty() && !self.span.is_disabled() {
            self.span.record("metadata", tracing::field::display(serde_json::json!(self.trace.annotations)));
        }

        let _entered = self.span.enter();
        let subject = &self.subject;
        let duration = now - self.started;
        let outcome = match &self.ending {
            Ending::Dropped => Outcome::Abandoned,
            Ending::Succeeded(outcome) => *outcome,
            Ending::Failed { .. } => Outcome::Failed,
        };
        match &self.ending {
            Ending::Failed { error, quiet: true } => debug!(%outcome, ?duration, error, "reconciled"),
            Ending::Failed { error, quiet: false } => {
                // The line names the object itself, because a filter that shows only warnings hides the spans.
                warn!(
                    %outcome,
                    ?duration,
                    controller = &*subject.controller,
                    cluster = subject.cluster.name(),
                    namespace = subject.object.namespace.as_deref(),
                    name = subject.name(),
                    error,
                    "reconciled"
                );
            }
            _ => info!(%outcome, ?duration, "reconciled"),
        }
        // After the line, which would otherwise say all this twice.
        self.span.record("outcome", outcome.as_str());
        if let Ending::Failed { error, .. } = &self.ending {
            self.span.record("otel.status_code", "ERROR").record("otel.status_description", error);
        }
        let record = ReconcileRecord {
            controller: &subject.controller,
            kind: subject.kind(),
            namespace: subject.object.namespace.as_deref(),
            name: subject.name(),
            cluster: subject.cluster.name(),
            reasons: &self.reasons,
            phase: self.phase,
            outcome,
            duration,
        };
        subject.observers.notify(|observer| observer.reconciled(&record));
    }
}
