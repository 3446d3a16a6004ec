//! How long one poll keeps its thread.
//!
//! Mappers, predicates, error policies and the part of a reconciler before its future all run on the engine's task.
//! Any of them can be slow, so no count of items bounds a poll: only the clock does.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::Stream;
use tokio::time::Instant;

const LENGTH: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(crate) struct TimeSlice {
    end: Instant,
}

impl TimeSlice {
    pub(crate) fn start() -> Self {
        Self { end: Instant::now() + LENGTH }
    }

    pub(crate) fn is_over(self) -> bool {
        Instant::now() >= self.end
    }
}

/// Has the task polled again after the runtime has looked at its sockets and timers, which waking it would not.
pub(crate) fn yield_to_runtime(cx: &mut Context<'_>) {
    // The first poll is always pending, and schedules the wake-up.
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}

pin_project_lite::pin_project! {
    /// A `filter_map` that gives up the thread after a slice of dropped items. Whoever polls it never sees those, so
    /// it cannot look at the clock between them.
    pub(crate) struct SlicedFilterMap<S, F> {
        #[pin]
        items: S,
        map: F,
    }
}

impl<S: Stream, F> SlicedFilterMap<S, F> {
    pub(crate) fn new<T>(items: S, map: F) -> Self
    where
        F: FnMut(S::Item) -> Option<T>,
    {
        Self { items, map }
    }
}

impl<S: Stream, T, F: FnMut(S::Item) -> Option<T>> Stream for SlicedFilterMap<S, F> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let mut this = self.project();
        let slice = TimeSlice::start();
        while let Some(item) = ready!(this.items.as_mut().poll_next(cx)) {
            if let Some(kept) = (this.map)(item) {
                return Poll::Ready(Some(kept));
            }
            if slice.is_over() {
                yield_to_runtime(cx);
                return Poll::Pending;
            }
        }
        Poll::Ready(None)
    }
}
