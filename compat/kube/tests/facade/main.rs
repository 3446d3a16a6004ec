//! Programs for kube-rs, through the facade. `bench/compat` builds the same files on the original.
#![allow(clippy::unwrap_used)]

mod absent;
mod programs;
