//! Pushes the changes of a set of clusters to those who follow it.
//!
//! A provider tells its listeners of one change at a time, in order, on the thread that made the change. So when a
//! call to a [`ManualProvider`](super::ManualProvider) returns, every informer has followed it. Another thread may see
//! the change in the set before all listeners have heard of it: see [`Clusters::await_deliveries`].

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use super::{ClusterStatus, Clusters};

#[derive(Clone, Copy)]
pub(crate) enum SetChange<'a> {
    /// The cluster has joined, or something about it has changed.
    Present(&'a ClusterStatus),
    /// No cluster of this name is in the set. It may never have been.
    Absent(&'a str),
    /// The inventory is complete. This comes once.
    Synced,
}

pub(super) type Listener = dyn Fn(SetChange<'_>) + Send + Sync;

/// Dropping it ends the listening.
pub(crate) struct Listening {
    _listeners: Vec<Arc<Listener>>,
}

impl Clusters {
    /// Tells `listener` of the present clusters before it returns, and then of every change.
    ///
    /// The listener must be quick. It is called concurrently for the clusters of different providers.
    pub(crate) fn listen(&self, listener: impl Fn(SetChange<'_>) + Send + Sync + 'static) -> Listening {
        if self.views.is_empty() {
            listener(SetChange::Synced);
        }
        let listener = Arc::new(listener);
        let unsynced_providers = Arc::new(AtomicUsize::new(self.views.len()));
        let listeners = self.views.iter().map(|view| {
            let listener = Arc::clone(&listener);
            let unsynced_providers = Arc::clone(&unsynced_providers);
            let filter = Arc::clone(&view.filter);
            let filtered: Arc<Listener> = Arc::new(move |change| match change {
                SetChange::Present(status) if !filter(&status.cluster) => {
                    listener(SetChange::Absent(status.cluster.name()));
                }
                SetChange::Synced if unsynced_providers.fetch_sub(1, Ordering::AcqRel) > 1 => {}
                change => listener(change),
            });
            view.provider.add_listener(&filtered);
            filtered
        });
        Listening { _listeners: listeners.collect() }
    }

    /// Blocks until all listeners have heard of every change that the caller may have seen.
    pub(crate) fn await_deliveries(&self) {
        self.views.iter().for_each(|view| view.provider.await_deliveries());
    }
}
