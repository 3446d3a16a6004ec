//! The examples against a real API server.
#![allow(clippy::unwrap_used)]

mod fleet;
mod kubectl;
mod programs;
