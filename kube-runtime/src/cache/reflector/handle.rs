use std::{
    fmt,
    pin::Pin,
    sync::{Arc, atomic::AtomicUsize},
    task::{Context, Poll, ready},
};

use futures::Stream;
use kube_client::Resource;
use tokio::task::coop;

use crate::cache::{Detail, Interest, NoticeKind, Store, Stored, Subscription, WatchCache};

/// A handle does not know how many owners there are, as a controller does, so its bound is fixed.
const OWNER_STATES: usize = 10_000;

/// A subscription to a store: what is cached, then each object that changes.
///
/// A deleted object comes in its final state. An object whose owners changed comes in its former state and then
/// in the new one, so that both owners hear of it. The writer never waits for a handle: one that falls behind gets
/// each object in its newest state, and in earlier ones only where they name other owners, until 10,000 of
/// those wait. The stream ends after the writer is dropped.
///
/// A clone is a new subscription, and starts with what is cached.
pub struct ReflectHandle<K> {
    cache: Arc<WatchCache<K>>,
    subscription: Subscription<K>,
    /// The new state of a change whose former state has just been yielded.
    next: Option<Stored<K>>,
}

impl<K> ReflectHandle<K> {
    pub(crate) fn new(cache: Arc<WatchCache<K>>) -> Self {
        let capacity = Some(Arc::new(AtomicUsize::new(OWNER_STATES)));
        let interest = Interest { capacity, ..Interest::changes(Detail::Owners) };
        let subscription = Subscription::of_cache(&cache, interest);
        Self { cache, subscription, next: None }
    }

    /// A reader of the store.
    #[must_use]
    pub fn reader(&self) -> Store<K> {
        Store::of([Arc::clone(&self.cache)])
    }
}

impl<K: Resource> Stream for ReflectHandle<K> {
    type Item = Arc<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Arc<K>>> {
        let this = self.get_mut();
        loop {
            if let Some(object) = this.next.take().and_then(|stored| stored.object()) {
                return Poll::Ready(Some(object));
            }
            // A filter behind a long backlog would otherwise keep its thread until the backlog is gone.
            let budget = ready!(coop::poll_proceed(cx));
            let Some(notice) = ready!(this.subscription.poll_next(cx)) else { return Poll::Ready(None) };
            budget.made_progress();

            let NoticeKind::Changed(change) = notice.kind else { continue };
            this.next = change.new;
            let names_other_owners =
                |old: &Stored<K>| this.next.as_ref().is_none_or(|new| new.owners() != old.owners());
            if let Some(object) = change.old.filter(names_other_owners).and_then(|stored| stored.object()) {
                return Poll::Ready(Some(object));
            }
        }
    }
}

impl<K> Clone for ReflectHandle<K> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.cache))
    }
}

impl<K> fmt::Debug for ReflectHandle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReflectHandle").finish_non_exhaustive()
    }
}
