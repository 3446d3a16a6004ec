//! What each pass of a controller did, and the steps within it.
//!
//! ```
//! use k8s_controller::{Outcome, ReconcileObserver, ReconcileRecord};
//!
//! struct Failures;
//!
//! impl ReconcileObserver for Failures {
//!     fn reconciled(&self, pass: &ReconcileRecord<'_>) {
//!         if pass.outcome == Outcome::Failed {
//!             eprintln!("{} of {} failed after {:?}", pass.phase, pass.name, pass.duration);
//!         }
//!     }
//! }
//! ```

mod observer;
mod record;
mod trace;

pub(crate) use self::{observer::Observers, trace::Subject};
pub use self::{
    observer::ReconcileObserver,
    record::{Outcome, Phase, ReconcileRecord, StepRecord},
    trace::{Pass, Recorded, Step, TraceMetadata},
};
