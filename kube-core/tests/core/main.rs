//! kube-core through its public API.
#![allow(clippy::unwrap_used)]

#[cfg(feature = "derive")]
mod compatibility;
#[cfg(feature = "derive")]
mod derive;
mod duration;
mod manifest;
mod readiness;
mod requests;
mod types;
