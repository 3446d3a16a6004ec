//! Controllers and managers against a real API server.
#![allow(clippy::unwrap_used)]

mod events;
mod leadership;
mod manager;
#[cfg(feature = "prometheus")]
mod metrics;
mod passes;
mod scene;
mod sources;
mod undecodable;
