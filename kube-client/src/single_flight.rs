//! Lets callers who need the same slow thing share one attempt at it.
//!
//! At most one attempt runs at a time. It is a task of the runtime of the caller who started it, so later callers depend
//! on that runtime too. Its outcome is not cached: a caller who comes after it has ended starts another.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::{sync::watch, task::AbortHandle};

/// The attempt finishes even if every caller gives up. It is aborted when this value is dropped.
pub(crate) struct SingleFlight<T>(Mutex<Option<Flight<T>>>);

struct Flight<T> {
    /// Only the task holds the sender, so waiters notice if its runtime drops it.
    outcome: Weak<watch::Sender<Option<T>>>,
    task: AbortHandle,
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static> SingleFlight<T> {
    /// Waits for the attempt in progress, or for one made by `start`. `None` means that its runtime shut down.
    pub(crate) async fn join<F>(&self, start: impl FnOnce() -> F) -> Option<T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let mut outcome = self.subscribe(start);
        let finished = outcome.wait_for(Option::is_some).await.ok()?;
        finished.clone()
    }

    fn subscribe<F>(&self, start: impl FnOnce() -> F) -> watch::Receiver<Option<T>>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let mut latest = self.0.lock();
        if let Some(sender) = latest.as_ref().and_then(|attempt| attempt.outcome.upgrade())
            && sender.borrow().is_none()
        {
            return sender.subscribe();
        }
        let (sender, receiver) = watch::channel(None);
        let sender = Arc::new(sender);
        let outcome = Arc::downgrade(&sender);
        // The abort handle keeps the task's allocation alive after it ends. In a box, the large future is freed at once.
        let future = Box::pin(start());
        let task = tokio::spawn(async move {
            sender.send_replace(Some(future.await));
        });
        *latest = Some(Flight { outcome, task: task.abort_handle() });
        receiver
    }
}

impl<T> Drop for SingleFlight<T> {
    fn drop(&mut self) {
        if let Some(attempt) = self.0.get_mut() {
            attempt.task.abort();
        }
    }
}
