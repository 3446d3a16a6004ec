//! kube-core through its public API.
#![allow(clippy::unwrap_used)]

#[cfg(feature = "derive")]
mod derive;
mod duration;
mod requests;
mod types;
