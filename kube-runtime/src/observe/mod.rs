//! What a controller tells of its work.
//!
//! A [`ReconcileObserver`] hears of each trigger, pass, step, write and Event as it happens. A [`Monitor`] is asked how
//! things stand. `k8s-controller` builds its log lines, metrics, Events and explain page on these two.
//!
//! ```
//! use kube_runtime::observe::{Outcome, ReconcileObserver, ReconcileRecord};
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

mod event;
pub(crate) mod health_source;
pub(crate) mod monitor;
mod observer;
pub(crate) mod query;
mod reason;
mod record;
mod subject;

pub use self::{
    event::{ControllerEvent, DropCause, WriteOutcome, WriteRecord, WriteVerb},
    monitor::{Ability, Monitor, NotReady, QueueStatus},
    observer::ReconcileObserver,
    query::{DebugQuery, QueueState, Wait},
    reason::ReconcileReason,
    record::{EventRecord, ObjectRecord, Outcome, Phase, ReconcileRecord, StepRecord},
};
pub(crate) use self::{
    observer::Observers,
    subject::{AnyObject, Subject},
};
