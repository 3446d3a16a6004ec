//! Turns what the runtime and the passes report into entries of the history.
//!
//! An entry holds names, versions and outcomes. A pass's annotations and the message of its error or panic may quote
//! an object's data, and are left to the log.

use kube_runtime::observe::{
    ControllerEvent, DropCause, ObjectRecord, Outcome, ReconcileObserver, ReconcileRecord, StepRecord,
    WriteOutcome, WriteRecord, WriteVerb,
};

use super::history::{Counts, EntryKind, History, ObjectId};

fn describe_write(write: &WriteRecord<'_>) -> String {
    let verb = match write.verb {
        WriteVerb::Create => "create",
        WriteVerb::Update => "write",
        WriteVerb::Delete => "delete",
    };
    let result = match write.outcome {
        WriteOutcome::Stored(version) => format!("now at resourceVersion {version}"),
        WriteOutcome::Deleted => "deleted".to_owned(),
        WriteOutcome::DeletedEach(count) => format!("{count} deleted"),
        WriteOutcome::Refused => "refused".to_owned(),
        WriteOutcome::Unknown => "may or may not have been stored".to_owned(),
    };
    let path: Vec<&str> = [write.namespace, write.name, write.subresource].into_iter().flatten().collect();
    format!("{verb} {} {}: {result}", write.plural, path.join("/"))
}

impl ReconcileObserver for History {
    fn object_event(&self, record: &ObjectRecord<'_>) {
        let (kind, text) = match record.event {
            ControllerEvent::Triggered(reason) => (EntryKind::Trigger, reason.to_string()),
            ControllerEvent::Dropped(reason, cause) => (EntryKind::Dropped, format!("{reason}: {cause}")),
            ControllerEvent::Wrote(write) => (EntryKind::Write, describe_write(&write)),
            ControllerEvent::Deleted => (EntryKind::Deleted, "the object is gone".to_owned()),
            _ => return,
        };
        // A stream does not tell of a deletion. That shows only when the next run is due. After a handover,
        // no pass here will ever end the failures.
        let is_gone = matches!(
            record.event,
            ControllerEvent::Deleted | ControllerEvent::Dropped(_, DropCause::NoObject | DropCause::NotOwned)
        );
        let id = ObjectId::new(record.controller, record.cluster, (record.namespace, record.name));
        self.add_and_count(id, kind, text, |counts| {
            if is_gone {
                *counts = Counts::default();
            }
        });
    }

    fn cluster_left(&self, controller: &str, cluster: &str) {
        self.forget_cluster(controller, cluster);
    }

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
