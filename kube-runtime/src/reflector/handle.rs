use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::Stream;
use kube_client::Resource;
use parking_lot::Mutex;

use super::{
    Store,
    mailbox::{Mail, Mailbox},
    shard::Shard,
    stored::Stored,
};

/// A subscription to a store: what is cached, then each object that changes.
///
/// A deleted object comes in its last known state. An object whose owners changed comes in its former state and then
/// in the new one, so that both owners hear of it. The writer never waits for a handle: one that falls behind gets
/// each object once, in its newest state. The stream ends after the writer is dropped.
///
/// A clone is a new subscription, and starts with what is cached.
pub struct ReflectHandle<K> {
    shard: Arc<Shard<K>>,
    mailbox: Arc<Mutex<Mailbox<K>>>,
    next: Option<Stored<K>>,
}

impl<K> ReflectHandle<K> {
    pub(super) fn new(shard: Arc<Shard<K>>) -> Self {
        Self { mailbox: shard.subscribe(), shard, next: None }
    }

    /// A reader of the store.
    #[must_use]
    pub fn reader(&self) -> Store<K> {
        Store::of(vec![Arc::clone(&self.shard)])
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
            let Some(mail) = ready!(this.mailbox.lock().poll_next(cx)) else { return Poll::Ready(None) };
            let Mail::Change(change) = mail else { continue };
            this.next = change.new;
            let former =
                change.old.filter(|old| this.next.as_ref().is_none_or(|new| new.owners() != old.owners()));
            if let Some(object) = former.and_then(|stored| stored.object()) {
                return Poll::Ready(Some(object));
            }
        }
    }
}

impl<K> Clone for ReflectHandle<K> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.shard))
    }
}

impl<K> fmt::Debug for ReflectHandle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReflectHandle").finish_non_exhaustive()
    }
}
