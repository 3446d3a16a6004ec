//! Lists and watches one kind, and yields each step of that with its object still undecoded.
//!
//! [`machine`] decides which request comes next, [`pacing`] when, and [`doubts`] whether what the watch says must be
//! confirmed. None of them does I/O or reads a clock. [`driver`] makes the requests, and [`checker`] those that confirm.
//!
//! The public [`watcher`](crate::watcher) is these steps, decoded. An informer hands them to its cache as they are.

mod check;
mod checker;
mod config;
mod control;
mod doubts;
mod driver;
mod error;
mod event;
mod fault;
mod machine;
mod pacing;
mod replay;
mod step;
mod summary;

pub use self::{
    config::{Config, InitialListStrategy, ListSemantic},
    error::{Error, Result},
    event::Event,
};
pub(crate) use self::{
    control::ListControl,
    driver::{steps, untyped_steps},
    step::WatchStep,
};
