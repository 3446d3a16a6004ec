//! Integration tests of kube-runtime.

#![allow(clippy::unwrap_used)]

mod admission;
mod children;
mod clusters;
mod conditions;
mod controller;
mod events;
mod finalizer;
mod fleet;
mod informer;
mod leader;
mod newer_crd;
mod optional;
mod own_writes;
mod packed;
mod reads;
mod refusals;
mod restore;
mod scene;
mod settings;
mod sharding;
mod sharing;
mod slow_reader;
mod status;
mod stepper;
mod watcher;
