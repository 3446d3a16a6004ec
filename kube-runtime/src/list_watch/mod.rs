//! Lists and watches one kind, and yields each step of that with its object still undecoded.
//!
//! [`machine`] decides which request comes next, [`pacing`] when, and [`relist`] whether a list must confirm what
//! the watch says. None of them does I/O or reads a clock. [`driver`] makes the requests.
//!
//! The public [`watcher`](crate::watcher) is these steps, decoded. An informer hands them to its cache as they are.

mod config;
mod control;
mod driver;
mod error;
mod event;
mod fault;
mod machine;
mod pacing;
mod relist;
mod step;

pub use self::{
    config::{Config, InitialListStrategy, ListSemantic},
    error::{Error, Result},
    event::Event,
};
pub(crate) use self::{control::ListControl, driver::steps, step::WatchStep};
