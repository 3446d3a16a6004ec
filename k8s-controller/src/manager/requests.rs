//! The signals, or the program's trigger, that ask a manager to shut down.

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use kube_runtime::__private::terminations;

use super::Error;

/// The first request asks the manager to drain, and the second to stop at once.
pub(super) struct ShutdownRequests {
    stream: BoxStream<'static, ()>,
    count: usize,
}

impl ShutdownRequests {
    pub(super) fn from_trigger_or_signals(trigger: Option<BoxFuture<'static, ()>>) -> Result<Self, Error> {
        Ok(Self::new(match trigger {
            Some(trigger) => stream::once(trigger).boxed(),
            None => terminations().map_err(Error::Signals)?,
        }))
    }

    pub(super) fn new(requests: BoxStream<'static, ()>) -> Self {
        Self { stream: requests.chain(stream::pending()).boxed(), count: 0 }
    }

    pub(super) async fn next(&mut self) {
        self.stream.next().await;
        self.count += 1;
    }

    /// Completes once there have been two in all.
    pub(super) async fn second(&mut self) {
        while self.count < 2 {
            self.next().await;
        }
    }
}
