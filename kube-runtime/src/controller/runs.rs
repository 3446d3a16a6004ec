//! The reconciles under way, each in a task of its own.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, future::Either};
use hashbrown::HashMap;
use tokio::{
    task::{AbortHandle, Id, JoinSet},
    time::{Instant, timeout_at},
};
use tracing::Instrument;

use super::{Action, error::panic_message};
use crate::{Cluster, informer::PartId};

/// What the engine must know of a run when it ends.
pub(super) struct Run<K> {
    pub(super) entry: usize,
    pub(super) part: PartId,
    pub(super) cluster: Cluster,
    pub(super) object: Arc<K>,
    pub(super) attempt: u32,
    pub(super) board_slot: usize,
}

/// A run that is ready to be spawned.
pub(super) struct Launch<K, Fut> {
    pub(super) run: Run<K>,
    pub(super) work: Fut,
    /// When it is cancelled, and how long that gives it.
    pub(super) limit: Option<(Instant, Duration)>,
    pub(super) span: tracing::Span,
}

pub(super) enum Ending<E> {
    Returned(Result<Action, E>),
    Panicked(String),
    TimedOut(Duration),
    Cancelled,
}

/// Dropping it cancels all runs.
pub(super) struct Runs<K, E> {
    tasks: JoinSet<Ending<E>>,
    by_task: HashMap<Id, (Run<K>, AbortHandle)>,
}

impl<K, E: Send + 'static> Runs<K, E> {
    pub(super) fn new() -> Self {
        Self { tasks: JoinSet::new(), by_task: HashMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_task.is_empty()
    }

    pub(super) fn any(&self, matches: impl Fn(&Run<K>) -> bool) -> bool {
        self.by_task.values().any(|(run, _)| matches(run))
    }

    pub(super) fn spawn<Fut>(&mut self, Launch { run, work, limit, span }: Launch<K, Fut>)
    where
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let work = work.map(Ending::Returned).instrument(span);
        // The timer is boxed so that a run without one stays small.
        let task = self.tasks.spawn(match limit {
            None => Either::Left(work),
            Some((deadline, limit)) => Either::Right(Box::pin(
                timeout_at(deadline, work).map(move |ending| ending.unwrap_or(Ending::TimedOut(limit))),
            )),
        });
        self.by_task.insert(task.id(), (run, task));
    }

    /// Cancels runs at their next `await`. They still end through [`poll_ended`](Self::poll_ended).
    pub(super) fn cancel(&self, matches: impl Fn(&Run<K>) -> bool) {
        self.by_task.values().filter(|(run, _)| matches(run)).for_each(|(_, task)| task.abort());
    }

    pub(super) fn poll_ended(&mut self, cx: &mut Context<'_>) -> Poll<Option<(Run<K>, Ending<E>)>> {
        let (task, ending) = match ready!(self.tasks.poll_join_next_with_id(cx)) {
            None => return Poll::Ready(None),
            Some(Ok(ended)) => ended,
            Some(Err(error)) => {
                let task = error.id();
                (
                    task,
                    error
                        .try_into_panic()
                        .map_or(Ending::Cancelled, |panic| Ending::Panicked(panic_message(&*panic))),
                )
            }
        };
        Poll::Ready(self.by_task.remove(&task).map(|(run, _)| (run, ending)))
    }
}
