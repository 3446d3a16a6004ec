//! An observer that counts passes and steps by outcome.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use k8s_controller::{Outcome, ReconcileObserver, ReconcileRecord, StepRecord};

/// "pass" or "step", its phase or name, and its outcome.
type Row = (&'static str, &'static str, Outcome);

#[derive(Default)]
pub(super) struct Tally(Mutex<BTreeMap<Row, (u32, Duration)>>);

impl Tally {
    fn count(&self, row: Row, duration: Duration) {
        let mut rows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (count, total) = rows.entry(row).or_default();
        *count += 1;
        *total += duration;
    }

    pub(super) fn print(&self) {
        println!("{:<16}{:<12}{:>6}{:>12}", "", "outcome", "count", "mean time");
        for ((what, name, outcome), (count, total)) in &*self.0.lock().unwrap_or_else(PoisonError::into_inner)
        {
            println!("{what:<6}{name:<10}{outcome:<12}{count:>6}{:>12.1?}", *total / *count);
        }
    }
}

impl ReconcileObserver for Tally {
    fn reconciled(&self, record: &ReconcileRecord<'_>) {
        self.count(("pass", record.phase.as_str(), record.outcome), record.duration);
    }

    fn step_finished(&self, record: &StepRecord<'_>) {
        self.count(("step", record.step, record.outcome), record.duration);
    }
}
