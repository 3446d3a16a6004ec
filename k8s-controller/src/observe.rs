//! What each pass of a controller did, and the steps within it. The runtime's [`observe`](kube_runtime::observe) has an
//! example, and the rest of what an observer can hear.

#[doc(inline)]
pub use kube_runtime::{
    observe::{Outcome, Phase, ReconcileObserver, ReconcileRecord, StepRecord},
    pass::{Pass, Recorded, Step},
};
use tracing::{debug, info, warn};

/// The name that k8s-controller 0.15 has for a [`Pass`].
pub type TraceMetadata = Pass;

/// Logs one line for each pass.
pub(crate) struct PassLog;

impl ReconcileObserver for PassLog {
    fn reconciled(&self, pass: &ReconcileRecord<'_>) {
        let ReconcileRecord { outcome, duration, controller, cluster, namespace, name, .. } = *pass;
        match pass.error {
            None => info!(%outcome, ?duration, "reconciled"),
            Some(error) if pass.is_routine_failure => debug!(%outcome, ?duration, error, "reconciled"),
            // The line names the object itself, because a filter that shows only warnings hides the spans.
            Some(error) => {
                warn!(%outcome, ?duration, controller, cluster, namespace, name, error, "reconciled")
            }
        }
    }
}
