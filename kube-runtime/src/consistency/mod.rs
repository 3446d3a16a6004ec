//! Keeps a reconcile from starting on caches that are older than the writes of its object's earlier reconciles.
//!
//! A [`Journal`] notes the writes of one run. When the run has ended, [`catch_up`] waits until each cache that will
//! show one of them does, and the engine holds the object meanwhile. Nothing is laid over a cache, so it makes no
//! difference what a cache keeps of an object.
//!
//! Two things prove that a cache has caught up: it meets the write's [`Expectation`](expectation::Expectation)s, or it
//! has finished a list that was asked for after the write. The second always works, and is the way out of any doubt.

mod catch_up;
mod expectation;
mod journal;
mod patience;
mod takeover;

pub use self::journal::in_current_reconcile;
pub(crate) use self::{
    catch_up::{CaughtUp, LateOutcome, PrimaryCaches, catch_up},
    journal::{Journal, NotedWrite, OnWrite, fingerprint},
    patience::{Distance, WaitCounts, after_a_list},
    takeover::catch_up_with_server,
};
