//! The real watcher, store and engine on paused time, against a model of the API server.
//!
//! These tests cover what takes minutes of waiting, or what a real server cannot be made to do.

#![allow(clippy::unwrap_used)]

mod candidacy;
mod engine;
mod fleet;
mod growth;
mod inputs;
mod model;
mod own_writes;
mod pacing;
mod promise;
mod seeds;
mod sharding;
mod subscribers;
mod threads;
mod watches;
