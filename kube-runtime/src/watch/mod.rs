//! From the responses of lists and watches to a stream of changes. Nothing here keeps an object.
//!
//! [`list_watch`] makes the requests, and yields steps whose objects are still undecoded. Three readers take those:
//! [`watcher`] decodes them, [`shared`] hands them to one sink for many holders, and [`follow`] also tells which objects
//! have vanished.

pub(crate) mod adapters;
pub mod backoff;
pub(crate) mod follow;
pub(crate) mod handover;
pub(crate) mod health;
pub(crate) mod list_watch;
pub(crate) mod moment;
pub mod predicates;
pub(crate) mod presence;
pub(crate) mod shared;
pub(crate) mod time_slice;
pub mod wait;
pub mod watcher;
