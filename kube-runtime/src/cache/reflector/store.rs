//! The two ends of a cache.

use std::{fmt, sync::Arc};

use kube_client::Resource;

use super::ReflectHandle;
pub use crate::cache::{Store, WriterDropped};
use crate::{cache::CacheWriter, watch::watcher::Event};

/// An empty store, and the writer that fills it.
#[must_use]
pub fn store<K>() -> (Store<K>, Writer<K>) {
    let writer = Writer::default();
    (writer.as_reader(), writer)
}

/// The same as [`store()`]. Every store can be [subscribed](Writer::subscribe) to, and no subscriber has a buffer that
/// could fill, so the size is not used.
#[must_use]
pub fn store_shared<K>(_buffer_size: usize) -> (Store<K>, Writer<K>) {
    store()
}

/// The one writer of a [`Store`]. It is usually handed to a [`reflector`](crate::reflector()).
pub struct Writer<K>(pub(super) CacheWriter<K>);

impl<K> Writer<K> {
    /// A reader of this writer's store.
    #[must_use]
    pub fn as_reader(&self) -> Store<K> {
        Store::of([Arc::clone(self.0.cache())])
    }

    /// A stream of what is cached, and then of every object that changes. Always `Some`.
    #[must_use]
    pub fn subscribe(&self) -> Option<ReflectHandle<K>> {
        Some(ReflectHandle::new(Arc::clone(self.0.cache())))
    }
}

impl<K: Resource + Clone> Writer<K> {
    /// The writer of an empty store, for a kind that may be known only at run time.
    pub fn new(_dyntype: K::DynamicType) -> Self {
        Self::default()
    }

    /// The same as [`new`](Self::new). As in [`store_shared`], the size is not used.
    pub fn new_shared(_buffer_size: usize, dyntype: K::DynamicType) -> Self {
        Self::new(dyntype)
    }

    /// Applies one event. This is how a test fills a store without a cluster.
    ///
    /// Listed objects are written in place as they come. [`Event::InitDone`] removes those that the list did not hold,
    /// and makes the store ready.
    pub fn apply_watcher_event(&mut self, event: &Event<K>) {
        self.0.apply_event(event, None);
    }
}

impl<K> Default for Writer<K> {
    fn default() -> Self {
        Self(CacheWriter::new(None, true))
    }
}

impl<K> fmt::Debug for Writer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("store", &self.as_reader()).finish()
    }
}
