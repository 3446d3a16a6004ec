//! The order of events within this process.

use std::sync::atomic::{AtomicU64, Ordering};

/// A point in the life of the process. Unlike two `Instant`s, no two are equal, and a paused clock does not stop them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    /// Before all others.
    pub(crate) const LONG_AGO: Self = Self(0);

    pub(crate) fn now() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::SeqCst))
    }
}
