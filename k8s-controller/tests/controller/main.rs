//! Controllers and managers against a real API server.
#![allow(clippy::unwrap_used)]

#[path = "../../../kube-runtime/tests/runtime/admission.rs"]
mod admission;
mod events;
mod leadership;
mod manager;
#[cfg(feature = "prometheus")]
mod metrics;
mod passes;
mod scene;
mod sources;
mod undecodable;
