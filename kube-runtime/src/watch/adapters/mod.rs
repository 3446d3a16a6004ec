//! The streams that [`WatchStreamExt`](crate::WatchStreamExt) returns.

pub(crate) mod backoff;
pub(crate) mod objects;
