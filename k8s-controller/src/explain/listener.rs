//! Turns what the runtime and the passes report into entries of the history.
//!
//! An entry holds names, versions and outcomes. A pass's annotations and the message of its error or panic may quote
//! an object's data, and are left to the log.

use std::sync::Arc;

use kube_client::client::writes::{Outcome as WriteOutcome, Target, Verb};
use kube_runtime::__private::{DropCause, Happening, Listener};

use super::history::{Counts, EntryKind, History, ObjectId};
use crate::{Outcome, ReconcileObserver, ReconcileRecord, StepRecord};

pub(super) struct ControllerListener {
    pub(super) controller: String,
    pub(super) history: Arc<History>,
}

impl Listener for ControllerListener {
    fn hear(&self, cluster: &str, names: (Option<&str>, &str), happening: Happening<'_>) {
        let (kind, text) = match happening {
            Happening::Triggered(reason) => (EntryKind::Trigger, reason.to_string()),
            Happening::Dropped(reason, cause) => (EntryKind::Dropped, format!("{reason}: {cause}")),
            Happening::Wrote(verb, target, outcome) => {
                (EntryKind::Write, describe_write(verb, target, outcome))
            }
            Happening::Deleted => (EntryKind::Deleted, "the object is gone".to_owned()),
        };
        // A stream does not tell of a deletion. That shows only when the next run is due. After a handover,
        // no pass here will ever end the failures.
        let is_gone = matches!(
            happening,
            Happening::Deleted | Happening::Dropped(_, DropCause::NoObject | DropCause::NotOwned)
        );
        self.history.add_and_count(ObjectId::new(&self.controller, cluster, names), kind, text, |counts| {
            if is_gone {
                *counts = Counts::default();
            }
        });
    }

    fn cluster_left(&self, cluster: &str) {
        self.history.forget_cluster(&self.controller, cluster);
    }
}

fn describe_write(verb: Verb, target: &Target, outcome: &WriteOutcome) -> String {
    let verb = match verb {
        Verb::Create => "create",
        Verb::Update => "write",
        Verb::Delete => "delete",
    };
    let (generated_name, result) = match outcome {
        WriteOutcome::Stored(written) => {
            (Some(&written.name), format!("now at resourceVersion {}", written.version))
        }
        WriteOutcome::Removed(_) | WriteOutcome::Deleted(_) => (None, "deleted".to_owned()),
        WriteOutcome::DeletedEach(all) => (None, format!("{} deleted", all.len())),
        WriteOutcome::Refused => (None, "refused".to_owned()),
        WriteOutcome::Unknown => (None, "may or may not have been stored".to_owned()),
    };
    let parts =
        [target.namespace.as_ref(), target.name.as_ref().or(generated_name), target.subresource.as_ref()];
    let path: Vec<&str> = parts.into_iter().flatten().map(String::as_str).collect();
    format!("{verb} {} {}: {result}", target.plural, path.join("/"))
}

impl ReconcileObserver for History {
    fn reconciled(&self, pass: &ReconcileRecord<'_>) {
        let reasons: Vec<_> = pass.reasons.iter().map(ToString::to_string).collect();
        let because =
            if reasons.is_empty() { String::new() } else { format!(", for: {}", reasons.join("; ")) };
        let text = format!("{} {} in {:.1?}{because}", pass.phase, pass.outcome, pass.duration);
        let id = ObjectId::new(pass.controller, pass.cluster, (pass.namespace, pass.name));
        self.add_and_count(id, EntryKind::Pass, text, |counts| {
            counts.passes += 1;
            counts.failures = if pass.outcome == Outcome::Failed { counts.failures + 1 } else { 0 };
            counts.requeues = if pass.outcome == Outcome::Waiting { counts.requeues + 1 } else { 0 };
        });
    }

    fn step_finished(&self, step: &StepRecord<'_>) {
        let id = ObjectId::new(step.controller, step.cluster, (step.namespace, step.name));
        self.add(id, EntryKind::Step, format!("{} {} in {:.1?}", step.step, step.outcome, step.duration));
    }
}
