//! Runs a reconciler for each object whose state may have changed.

// In the order in which a change passes through them:
//
//   source   turns the changes of informers and streams into triggers
//   backlog  decides which objects a trigger means, and which changes are echoes of our own writes
//   queue    holds each object once, until it is due
//   gate     holds back what may not run yet
//   engine   drives all those, and starts each run. `crate::reconcile` takes over from there
mod backlog;
mod builder;
mod config;
mod engine;
mod error;
mod gate;
mod queue;
mod source;

pub use self::{
    builder::{
        Controller,
        access::{Access, Usage},
        one_round::RoundError,
        run_once::{RunOnceError, RunReport, Write},
    },
    config::Config,
    error::{Error, RunnerError},
    gate::signals::termination_signals,
    source::trigger::{ReconcileRequest, trigger_others, trigger_owners, trigger_self},
};
#[doc(inline)]
pub use crate::{
    consistency::in_current_reconcile,
    object::PAUSED,
    observe::{Monitor, NotReady, QueueStatus, ReconcileReason},
    reconcile::{Action, Failure, PassError, Reconciler, Request},
};
