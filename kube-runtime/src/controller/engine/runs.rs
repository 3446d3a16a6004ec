//! The reconciles under way, each in a task of its own.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, future::Either};
use hashbrown::HashMap;
use kube_client::core::error_chain::panic_message;
use tokio::{
    task::{AbortHandle, Id, JoinSet},
    time::{Instant, timeout_at},
};
use tracing::Instrument;

use crate::{
    cache::CacheId,
    clusters::Cluster,
    consistency::Journal,
    leadership::fence::Permit,
    reconcile::{Action, pass::PassState},
};

/// What the engine must know of a run when it ends.
pub(crate) struct Run<K> {
    /// The object's entry in the queue.
    pub(crate) entry: usize,
    pub(crate) cache: CacheId,
    pub(crate) cluster: Cluster,
    pub(crate) object: Arc<K>,
    pub(crate) attempt: u32,
    pub(crate) journal: Arc<Journal>,
    /// `None` if the reconciler is given no [`Request`](super::Request).
    pub(crate) pass: Option<Arc<PassState>>,
    /// Where the controller's status has the run's start.
    pub(crate) status_slot: usize,
    /// How many runs in a row up to this one were triggered by the one before.
    pub(crate) streak: u32,
    pub(crate) span: tracing::Span,
}

/// A task that the reconcile has spawned may still hold the pass, also after the controller was dropped.
impl<K> Drop for Run<K> {
    fn drop(&mut self) {
        self.pass.iter().for_each(|pass| pass.end());
    }
}

/// A run that is ready to be spawned.
pub(crate) struct Launch<K, Fut> {
    pub(crate) run: Run<K>,
    pub(crate) work: Fut,
    /// When it is cancelled, and how long that gives it.
    pub(crate) limit: Option<(Instant, Duration)>,
    /// Set under an election or sharding.
    pub(crate) permit: Option<Permit>,
}

pub(crate) enum Ending<E> {
    Returned(Result<Action, E>),
    Panicked(String),
    TimedOut(Duration),
    Cancelled,
    LeaseLost,
}

/// Dropping it cancels all runs.
pub(crate) struct Runs<K, E> {
    tasks: JoinSet<Ending<E>>,
    by_task: HashMap<Id, (Run<K>, AbortHandle)>,
}

impl<K, E: Send + 'static> Runs<K, E> {
    pub(crate) fn new() -> Self {
        Self { tasks: JoinSet::new(), by_task: HashMap::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_task.is_empty()
    }

    pub(crate) fn spawn<Fut>(&mut self, Launch { run, work, limit, permit }: Launch<K, Fut>)
    where
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let work = Arc::clone(&run.journal).scope(work).map(Ending::Returned).instrument(run.span.clone());
        // These are boxed so that a run without a limit or an election stays small.
        let work = match limit {
            None => Either::Left(work),
            Some((deadline, limit)) => {
                let limited = timeout_at(deadline, work);
                Either::Right(Box::pin(limited.map(move |ending| ending.unwrap_or(Ending::TimedOut(limit)))))
            }
        };
        let task = self.tasks.spawn(match permit {
            None => Either::Left(work),
            Some(permit) => {
                Either::Right(Box::pin(permit.guard(work).map(|ending| ending.unwrap_or(Ending::LeaseLost))))
            }
        });
        self.by_task.insert(task.id(), (run, task));
    }

    /// Cancels runs at their next `await`. They still end through [`poll_ended`](Self::poll_ended).
    pub(crate) fn cancel_all(&mut self) {
        self.tasks.abort_all();
    }

    /// The same for the runs of one cluster, which it returns.
    pub(crate) fn cancel_in(&self, cache: CacheId) -> Vec<&Run<K>> {
        let mut cancelled = Vec::new();
        for (run, task) in self.by_task.values().filter(|(run, _)| run.cache == cache) {
            task.abort();
            cancelled.push(run);
        }
        cancelled
    }

    pub(crate) fn poll_ended(&mut self, cx: &mut Context<'_>) -> Poll<Option<(Run<K>, Ending<E>)>> {
        let (task, ending) = match ready!(self.tasks.poll_join_next_with_id(cx)) {
            None => return Poll::Ready(None),
            Some(Ok(ended)) => ended,
            Some(Err(error)) => {
                let task = error.id();
                match error.try_into_panic() {
                    Ok(panic) => (task, Ending::Panicked(panic_message(&*panic))),
                    Err(_) => (task, Ending::Cancelled),
                }
            }
        };
        Poll::Ready(self.by_task.remove(&task).map(|(run, _)| (run, ending)))
    }
}
