use std::{
    any::Any,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{Stream, TryStream};
use tokio::time::{Sleep, sleep};

use crate::watch::{backoff::Backoff, watcher};

pin_project_lite::pin_project! {
    /// The stream of [`backoff`](super::WatchStreamExt::backoff).
    #[must_use = "streams do nothing unless polled"]
    pub struct StreamBackoff<S, B> {
        #[pin]
        stream: S,
        backoff: B,
        pause: Option<Pin<Box<Sleep>>>,
        gave_up: bool,
    }
}

impl<S, B> StreamBackoff<S, B> {
    pub(crate) fn new(stream: S, backoff: B) -> Self {
        Self { stream, backoff, pause: None, gave_up: false }
    }
}

impl<S: TryStream<Error: 'static>, B: Backoff> Stream for StreamBackoff<S, B> {
    type Item = Result<S::Ok, S::Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.project();
        if *this.gave_up {
            return Poll::Ready(None);
        }
        if let Some(pause) = this.pause {
            ready!(pause.as_mut().poll(cx));
            *this.pause = None;
        }
        let item = ready!(this.stream.try_poll_next(cx));
        match &item {
            Some(Err(error)) if !is_about_one_object(error) => {
                *this.pause = this.backoff.next().map(|delay| Box::pin(sleep(delay)));
                *this.gave_up = this.pause.is_none();
            }
            _ => this.backoff.reset(),
        }
        Poll::Ready(item)
    }
}

fn is_about_one_object(error: &dyn Any) -> bool {
    matches!(error.downcast_ref(), Some(watcher::Error::Undecodable(_)))
}

impl<S, B> fmt::Debug for StreamBackoff<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamBackoff").field("gave_up", &self.gave_up).finish_non_exhaustive()
    }
}
