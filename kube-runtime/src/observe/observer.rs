//! The one hook into a controller's work.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use kube_client::core::ApiResource;

use super::{ControllerEvent, EventRecord, Monitor, ObjectRecord, ReconcileRecord, StepRecord};
use crate::object::ObjectKey;

/// Hears of a controller's work. The methods are called from the controller's task, from within passes and from
/// destructors, so they must be quick.
///
/// [`Controller::run`](crate::Controller::run) makes no passes, so it has no steps and no Events either.
#[expect(unused_variables, reason = "the names are for implementors")]
pub trait ReconcileObserver: Send + Sync + 'static {
    /// A controller starts to run, perhaps on standby. `monitor` shows its queue, watches and clusters from now on.
    fn controller_started(&self, controller: &str, monitor: &Monitor) {}

    /// An object was triggered or deleted, a trigger was dropped, or a run has written something.
    fn object_event(&self, record: &ObjectRecord<'_>) {}

    /// A run starts, this long after it was first asked for.
    fn run_started(&self, controller: &str, waited: Duration) {}

    /// A step was finished or dropped.
    fn step_finished(&self, record: &StepRecord<'_>) {}

    /// A pass has an Event about its object. It awaits the result, if any, which is the work of publishing that.
    fn publish(&self, record: &EventRecord<'_>) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// A pass has ended, in whatever way. This is called once for each, within the pass's span.
    fn reconciled(&self, record: &ReconcileRecord<'_>) {}

    /// A run has ended, in whatever way, after this long. The run that adds a finalizer has two passes.
    fn run_finished(&self, controller: &str, took: Duration) {}

    /// The controller no longer has this cluster.
    fn cluster_left(&self, controller: &str, cluster: &str) {}
}

/// The observers of one controller, and what they are told of the controller itself.
pub(crate) struct Observers {
    pub(crate) controller: String,
    pub(crate) kind: ApiResource,
    pub(crate) all: Vec<Arc<dyn ReconcileObserver>>,
}

impl Observers {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// An observer's panic is contained: in a destructor that runs for another panic, it would abort the process.
    pub(crate) fn notify(&self, mut tell: impl FnMut(&dyn ReconcileObserver)) {
        for observer in &self.all {
            if catch_unwind(AssertUnwindSafe(|| tell(&**observer))).is_err() {
                tracing::error!("an observer panicked");
            }
        }
    }

    pub(crate) fn object_event(
        &self,
        cluster: &str,
        (namespace, name): ObjectKey<'_>,
        event: ControllerEvent<'_>,
    ) {
        if let ControllerEvent::Dropped(trigger, cause) = event {
            let kind = &self.kind.kind;
            tracing::debug!(kind, namespace, name, cluster, %trigger, %cause, "dropped a trigger");
        }
        let record = ObjectRecord { controller: &self.controller, cluster, namespace, name, event };
        self.notify(|observer| observer.object_event(&record));
    }
}
