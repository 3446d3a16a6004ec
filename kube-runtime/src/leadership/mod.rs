//! Which replica may reconcile. An election or a sharding holds Leases, and keeps a [`fence`] open for as long as it does.

pub(crate) mod fence;
pub mod leader;
pub mod sharding;
