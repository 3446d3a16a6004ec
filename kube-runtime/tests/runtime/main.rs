//! Integration tests of kube-runtime.

#![allow(clippy::unwrap_used)]

mod admission;
mod clusters;
mod conditions;
mod controller;
mod events;
mod finalizer;
mod fleet;
mod informer;
mod leader;
mod packed;
mod refusals;
mod restore;
mod scene;
mod settings;
mod sharing;
mod slow_reader;
mod watcher;
