//! Integration tests of kube-runtime.

#![allow(clippy::unwrap_used)]

mod clusters;
mod conditions;
mod controller;
mod events;
mod finalizer;
mod fleet;
mod informer;
mod leader;
mod scene;
mod settings;
mod watcher;
