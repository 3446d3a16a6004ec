//! Inputs that are a program's own streams. They say nothing of clusters, and only a store knows when they have synced.

use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube_client::Resource;

use super::Input;
use crate::{cache::CacheId, controller::backlog::Backlog, object_ref::key_of, watcher};

/// A stream, and what to do with each of its items.
pub(in crate::controller) struct StreamInput<T, F> {
    items: BoxStream<'static, T>,
    handle: F,
}

impl<T, F> StreamInput<T, F> {
    pub(in crate::controller) fn new<K: Resource>(
        items: impl Stream<Item = T> + Send + 'static,
        handle: F,
    ) -> Self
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

/// Applies an item of the controller's own objects, whose store is that of the cluster `id`.
pub(in crate::controller) fn handle_primary_item<K: Resource + 'static>(
    id: CacheId,
    item: watcher::Result<impl std::borrow::Borrow<K>>,
    backlog: &mut Backlog<K>,
) {
    match item {
        Ok(object) => backlog.object_changed(id, key_of(object.borrow().meta()), None),
        Err(error) => {
            if let watcher::Error::Undecodable(error) = &error
                && error.metadata().name.is_some()
                && !error.is_deletion()
            {
                backlog.object_changed(id, key_of(error.metadata()), None);
            }
            backlog.stream_failed(error);
        }
    }
}
