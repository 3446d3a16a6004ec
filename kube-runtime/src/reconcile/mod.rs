//! One run of a reconciler. Start at [`life_cycle`], which calls all the rest.
//!
//! | Module | Holds |
//! | --- | --- |
//! | [`reconciler`], [`request`], [`action`], [`failure`] | What a program implements, is given and returns |
//! | [`pass`] | What it can do meanwhile: children, reads, status and steps |
//! | [`finalizer`], [`guarded_write`] | The library's writes to the reconciled object |
//! | [`report`], [`conflicts`], [`undecodable`] | What observers hear of each pass |

mod action;
mod conflicts;
mod error;
mod failure;
pub mod finalizer;
mod guarded_write;
mod life_cycle;
pub mod pass;
mod reconciler;
mod report;
mod request;
mod undecodable;

pub use self::{
    action::Action, error::PassError, failure::Failure, reconciler::Reconciler, request::Request,
};
pub(crate) use self::{life_cycle::LifeCycle, reconciler::DEFAULT_BACKOFF, undecodable::UndecodableReports};
