//! The client against a real API server.
#![allow(clippy::unwrap_used)]

mod api;
mod custom_resources;
mod transport;
