//! The examples against a real API server.
#![allow(clippy::unwrap_used)]

mod bundle;
mod chart;
mod compat;
mod convergence;
mod database;
mod database_sharded;
mod database_webhooks;
mod fleet;
mod kubectl;
mod layers;
mod plan;
mod programs;
mod released_children;
mod released_data;
mod replica;
mod tutorial;
