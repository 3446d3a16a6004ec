//! Adapters for a watcher's stream.

use futures::{Stream, StreamExt, TryStream};
use kube_client::Resource;

pub use crate::watch::adapters::{backoff::StreamBackoff, objects::EventDecode};
use crate::{
    cache::reflector::{Reflect, reflector, store::Writer},
    watch::{
        backoff::{Backoff, ExponentialBackoff},
        predicates::{Predicate, PredicateCache, PredicateConfig},
        time_slice::SlicedFilterMap,
        watcher::{self, Event},
    },
};

/// Adapters for the stream of a [`watcher`](crate::watcher()) or a [`reflector`](crate::reflector()).
///
/// Put the reflector before the adapters that drop events, so that its store sees them all.
pub trait WatchStreamExt: Stream + Sized {
    /// Waits 0.8 to 5 s after each error. A watcher waits by itself, at the same time, so it does not need this.
    fn default_backoff(self) -> StreamBackoff<Self, ExponentialBackoff>
    where
        Self: TryStream,
    {
        self.backoff(ExponentialBackoff::default())
    }

    /// Waits after each error as `backoff` says, and ends when it gives up. An object that does not decode causes no
    /// wait.
    fn backoff<B: Backoff>(self, backoff: B) -> StreamBackoff<Self, B>
    where
        Self: TryStream,
    {
        StreamBackoff::new(self, backoff)
    }

    /// The objects that were listed, created or changed.
    fn applied_objects<K>(self) -> EventDecode<Self>
    where
        Self: Stream<Item = watcher::Result<Event<K>>>,
    {
        EventDecode::new(self, false)
    }

    /// The objects that were listed, created, changed or deleted.
    fn touched_objects<K>(self) -> EventDecode<Self>
    where
        Self: Stream<Item = watcher::Result<Event<K>>>,
    {
        EventDecode::new(self, true)
    }

    /// Changes each object, for instance to drop fields before a reflector caches it.
    fn modify<F, K>(self, mut change: F) -> impl Stream<Item = watcher::Result<Event<K>>>
    where
        Self: Stream<Item = watcher::Result<Event<K>>>,
        F: FnMut(&mut K),
    {
        self.map(move |item| item.map(|event| event.modify(&mut change)))
    }

    /// Writes events to a store: see [`reflector`](crate::reflector()).
    fn reflect<K>(self, writer: Writer<K>) -> Reflect<Self, K>
    where
        Self: Stream<Item = watcher::Result<Event<K>>>,
        K: Resource + Clone + 'static,
    {
        reflector(writer, self)
    }

    /// The same as [`reflect`](Self::reflect), which also serves the store's [subscribers](Writer::subscribe).
    fn reflect_shared<K>(self, writer: Writer<K>) -> Reflect<Self, K>
    where
        Self: Stream<Item = watcher::Result<Event<K>>>,
        K: Resource + Clone + 'static,
    {
        reflector(writer, self)
    }

    /// Drops objects whose [predicate](crate::predicates) has not changed since they last came.
    ///
    /// A new UID and the start of a deletion always pass. So does a delete, if this directly follows
    /// [`touched_objects`](Self::touched_objects): later in a chain, a delete looks like any other object.
    fn predicate_filter<K, P>(
        self,
        predicate: P,
        config: PredicateConfig,
    ) -> impl Stream<Item = watcher::Result<K>>
    where
        Self: Stream<Item = watcher::Result<K>>,
        K: Resource,
        P: Predicate<K>,
    {
        let mut hashes = PredicateCache::new(predicate, &config);
        SlicedFilterMap::new(self, move |item| {
            let passes = match &item {
                Ok(object) => hashes.passes(object, tokio::time::Instant::now()),
                Err(error) => {
                    hashes.handle_error(error);
                    true
                }
            };
            passes.then_some(item)
        })
    }
}

impl<S: Stream> WatchStreamExt for S {}
