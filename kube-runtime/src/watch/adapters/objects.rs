use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::Stream;
use kube_client::Resource;
use tokio::time::Instant;

use crate::watch::{
    predicates::{Predicate, PredicateCache, PredicateConfig},
    time_slice::SlicedFilterMap,
    watcher::{self, Event},
};

pin_project_lite::pin_project! {
    /// The stream of [`applied_objects`](super::WatchStreamExt::applied_objects) and
    /// [`touched_objects`](super::WatchStreamExt::touched_objects).
    #[must_use = "streams do nothing unless polled"]
    pub struct EventDecode<S> {
        #[pin]
        events: S,
        with_deletes: bool,
    }
}

impl<S> EventDecode<S> {
    pub(crate) fn new(events: S, with_deletes: bool) -> Self {
        Self { events, with_deletes }
    }

    /// [`WatchStreamExt::predicate_filter`](crate::WatchStreamExt::predicate_filter) at the point where deletes can
    /// still be told from other changes: the predicate does not hold them back, and the object is forgotten.
    pub fn predicate_filter<K, P>(
        self,
        predicate: P,
        config: PredicateConfig,
    ) -> impl Stream<Item = watcher::Result<K>>
    where
        S: Stream<Item = watcher::Result<Event<K>>>,
        K: Resource,
        P: Predicate<K>,
    {
        let mut hashes = PredicateCache::new(predicate, &config);
        let events = SlicedFilterMap::new(self.events, move |item| {
            let passes = match &item {
                Ok(Event::Apply(object) | Event::InitApply(object)) => hashes.passes(object, Instant::now()),
                Ok(Event::Delete(object)) => {
                    hashes.forget(object.meta());
                    true
                }
                Ok(Event::Init | Event::InitDone) => true,
                Err(error) => {
                    hashes.handle_error(error);
                    true
                }
            };
            passes.then_some(item)
        });
        EventDecode::new(events, self.with_deletes)
    }
}

impl<S: Stream<Item = watcher::Result<Event<K>>>, K> Stream for EventDecode<S> {
    type Item = watcher::Result<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        loop {
            return Poll::Ready(match ready!(this.events.as_mut().poll_next(cx)) {
                Some(Ok(Event::Apply(object) | Event::InitApply(object))) => Some(Ok(object)),
                Some(Ok(Event::Delete(object))) if *this.with_deletes => Some(Ok(object)),
                Some(Ok(_)) => continue,
                Some(Err(error)) => Some(Err(error)),
                None => None,
            });
        }
    }
}

impl<S> fmt::Debug for EventDecode<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventDecode").field("with_deletes", &self.with_deletes).finish_non_exhaustive()
    }
}
