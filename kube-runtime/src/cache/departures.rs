//! Tells of each object that leaves a watch cache.
//!
//! A subscription merges changes, and is read later. A listener here hears of every departure, under the cache's write
//! lock. So whoever finds an object missing from the cache can rely on the listener having heard of it. A listener must
//! be quick, and must not call into any cache.

use std::ops::ControlFlow;

use super::Stored;

/// An object that was deleted, or has left the watch's selectors. The server reports both alike.
pub(crate) struct Departure<'a, K> {
    /// The state before, with its own resourceVersion.
    pub(crate) last_cached: Option<&'a Stored<K>>,
    /// What the DELETED event held. `None` if the object was merely missing from a list.
    pub(crate) final_state: Option<&'a Stored<K>>,
}

/// It is dropped once it returns `Break`.
pub(crate) type DepartureListener<K> = Box<dyn Fn(&Departure<'_, K>) -> ControlFlow<()> + Send + Sync>;
