use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kube_runtime::controller::{Monitor, QueueObserver};

use super::{ReconcileRecord, StepRecord};

/// Hears of a controller's work. The methods are called from within passes and destructors, so they must be quick.
pub trait ReconcileObserver: Send + Sync + 'static {
    /// A pass has ended, in whatever way. This is called once for each.
    fn reconciled(&self, record: &ReconcileRecord<'_>) {
        let _ = record;
    }

    /// A step was finished or dropped.
    fn step_finished(&self, record: &StepRecord<'_>) {
        let _ = record;
    }

    /// A controller starts to run, perhaps on standby. `monitor` shows its queue, watches and clusters from now on.
    /// The result, if any, hears of the time that work spends in the queue.
    fn controller_started(&self, controller: &str, monitor: &Monitor) -> Option<Arc<dyn QueueObserver>> {
        let _ = (controller, monitor);
        None
    }
}

/// The observers of one controller.
#[derive(Clone, Default)]
pub(crate) struct Observers(Vec<Arc<dyn ReconcileObserver>>);

impl Observers {
    /// One that is there already is not added again, as it would count everything twice.
    pub(crate) fn add(&mut self, observer: Arc<dyn ReconcileObserver>) {
        if !self.0.iter().any(|known| Arc::ptr_eq(known, &observer)) {
            self.0.push(observer);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<dyn ReconcileObserver>> {
        self.0.iter()
    }

    /// An observer's panic is contained: in a destructor that runs for another panic, it would abort the process.
    pub(crate) fn notify(&self, tell: impl Fn(&dyn ReconcileObserver)) {
        for observer in &self.0 {
            if catch_unwind(AssertUnwindSafe(|| tell(&**observer))).is_err() {
                tracing::error!("an observer panicked");
            }
        }
    }
}
