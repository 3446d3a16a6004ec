//! kube-core through its public API.
#![allow(clippy::unwrap_used)]

#[cfg(feature = "derive")]
mod derive;
mod derive_misuse;
mod requests;
mod types;
