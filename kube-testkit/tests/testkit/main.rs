//! The test kit against real servers.
#![allow(clippy::unwrap_used)]

mod control_plane;
mod lifetime;
mod proxy;
mod requests;
mod restore;
#[cfg(feature = "node")]
mod whole_cluster;
mod workload;
