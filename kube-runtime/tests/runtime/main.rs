//! Integration tests of kube-runtime.

#![allow(clippy::unwrap_used)]

mod clusters;
mod events;
mod finalizer;
mod leader;
mod settings;
