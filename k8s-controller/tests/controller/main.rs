//! Controllers and managers against a real API server.
#![allow(clippy::unwrap_used)]

#[path = "../../../kube-runtime/tests/runtime/admission.rs"]
mod admission;
mod dynamic;
mod events;
mod explain;
mod installing;
mod leadership;
mod manager;
mod manifests;
#[cfg(feature = "prometheus")]
mod metrics;
mod mistakes;
mod open_manager;
mod other_actors;
mod passes;
mod scene;
mod sharding;
mod sources;
mod storage;
mod traces;
mod undecodable;
#[cfg(feature = "webhook")]
mod webhook;
