//! What keeps a queued object from running: unsynced caches, its own writes, another replica's bucket, or a shutdown.

pub(super) mod holds;
pub(super) mod rate_limit;
pub(super) mod shard;
pub(super) mod shutdown;
pub(super) mod signals;
pub(super) mod start;
