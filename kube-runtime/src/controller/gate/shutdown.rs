//! The stages in which a controller stops.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use tokio::time::{Sleep, sleep};

use super::signals::termination_signals;

/// How long cancelled runs get to reach their next `await`. One that blocks its thread is not waited for.
const CANCELLATION_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Running,
    /// Nothing new starts.
    Draining,
    /// What still runs is cancelled.
    Cancelling,
    Over,
}

pub(crate) struct Shutdown {
    /// Each item is the stage to go to at least.
    requests: SelectAll<BoxStream<'static, Stage>>,
    stage: Stage,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { requests: SelectAll::new(), stage: Stage::Running, deadline: None }
    }
}

impl Shutdown {
    pub(crate) fn drain_on(&mut self, trigger: impl Future<Output = ()> + Send + 'static) {
        self.requests.push(stream::once(trigger).map(|()| Stage::Draining).boxed());
    }

    pub(crate) fn on_signals(&mut self) {
        let stages = stream::iter([Stage::Draining, Stage::Cancelling]);
        self.requests.push(signals().zip(stages).map(|((), stage)| stage).boxed());
    }

    pub(crate) fn poll_stage(&mut self, cx: &mut Context<'_>, drain: Duration) -> Stage {
        loop {
            let stage = if let Poll::Ready(Some(stage)) = self.requests.poll_next_unpin(cx) {
                stage
            } else if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(cx).is_ready()) {
                if self.stage == Stage::Draining { Stage::Cancelling } else { Stage::Over }
            } else {
                return self.stage;
            };
            if stage > self.stage {
                tracing::info!(?stage, "the controller is shutting down");
                self.stage = stage;
                self.deadline = match stage {
                    Stage::Draining => Some(Box::pin(sleep(drain))),
                    Stage::Cancelling => Some(Box::pin(sleep(CANCELLATION_GRACE))),
                    Stage::Running | Stage::Over => None,
                };
            }
        }
    }
}

/// Listens from the first poll on, since that needs a runtime.
fn signals() -> impl Stream<Item = ()> + Send {
    stream::once(async {
        termination_signals().unwrap_or_else(|error| {
            tracing::error!(%error, "cannot listen for signals");
            stream::empty().boxed()
        })
    })
    .flatten()
}
