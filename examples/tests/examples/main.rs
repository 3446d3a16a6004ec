//! The examples against a real API server.
#![allow(clippy::unwrap_used)]

mod kubectl;
mod programs;
