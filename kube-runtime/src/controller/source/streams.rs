//! Inputs that are a program's own streams. They say nothing of clusters, and only a store knows when they have synced.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube_client::Resource;

use super::Input;
use crate::{
    cache::{CacheId, Current, Detail, Interest, NoticeKind, Store, Subscription},
    consistency::fingerprint,
    controller::backlog::Backlog,
    object::key_of,
    watch::watcher,
};

/// A stream, and what to do with each of its items.
pub(crate) struct StreamInput<T, F> {
    items: BoxStream<'static, T>,
    handle: F,
}

impl<T, F> StreamInput<T, F> {
    pub(crate) fn new<K: Resource>(items: impl Stream<Item = T> + Send + 'static, handle: F) -> Self
    where
        F: FnMut(T, &mut Backlog<K>),
    {
        Self { items: items.boxed(), handle }
    }
}

impl<K: Resource, T, F: FnMut(T, &mut Backlog<K>) + Send> Input<K> for StreamInput<T, F> {
    fn poll_item(&mut self, cx: &mut Context<'_>, backlog: &mut Backlog<K>) -> Poll<Option<()>> {
        let item = ready!(self.items.poll_next_unpin(cx));
        Poll::Ready(item.map(|item| (self.handle)(item, backlog)))
    }
}

/// Adds an error for each object of `store` that does not decode, since a shared stream cannot carry one. The result
/// ends with `objects`.
pub(crate) fn with_undecodable<K: Resource + Send + Sync + 'static, T: 'static>(
    objects: impl Stream<Item = T> + Send + 'static,
    store: &Store<K>,
) -> impl Stream<Item = watcher::Result<T>> + Send + 'static {
    let interest = Interest { faults: true, ..Interest::changes(Detail::Latest) };
    let subscriptions: Vec<_> =
        store.caches().iter().map(|cache| Subscription::of_cache(cache, interest.clone())).collect();
    let store = store.clone();
    let mut objects = objects.boxed();
    stream::poll_fn(move |cx| {
        for subscription in &subscriptions {
            while let Poll::Ready(Some(notice)) = subscription.poll_next(cx) {
                if let NoticeKind::Undecodable(key) = notice.kind
                    && let Some(Current::Undecodable(error)) = store.current(key.as_key(), &mut 0)
                {
                    let error = Box::new(Arc::unwrap_or_clone(error));
                    return Poll::Ready(Some(Err(watcher::Error::Undecodable(error))));
                }
            }
        }
        objects.poll_next_unpin(cx).map(|object| object.map(Ok))
    })
}

/// Applies an item of the controller's own objects, whose store is that of the cluster `id`.
pub(crate) fn handle_primary_item<K: Resource + 'static>(
    id: CacheId,
    item: watcher::Result<impl std::borrow::Borrow<K>>,
    backlog: &mut Backlog<K>,
) {
    match item {
        Ok(object) => {
            let meta = object.borrow().meta();
            backlog.object_changed(id, key_of(meta), None, || Some(fingerprint(meta)));
        }
        Err(error) => {
            if let watcher::Error::Undecodable(error) = &error
                && error.metadata().name.is_some()
                && !error.is_deletion()
            {
                backlog.object_changed(id, key_of(error.metadata()), None, || None);
            }
            backlog.stream_failed(error);
        }
    }
}
