//! The client against a real API server.
#![allow(clippy::unwrap_used)]

mod custom_resources;
