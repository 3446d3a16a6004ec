use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::{sync::watch, task::AbortHandle};

/// Lets callers who need the same slow thing share one attempt at it, and its failure too.
///
/// The attempt is a task, so it finishes even if every caller gives up. It ends when this value is dropped.
pub(crate) struct SingleFlight<T>(Mutex<Option<Flight<T>>>);

struct Flight<T> {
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
        let mut outcome = {
            let mut flight = self.0.lock();
            let running = flight.as_ref().and_then(|flight| flight.outcome.upgrade());
            match running.filter(|outcome| outcome.borrow().is_none()) {
                Some(outcome) => outcome.subscribe(),
                None => {
                    let sender = Arc::new(watch::Sender::new(None));
                    let (outcome, receiver) = (Arc::downgrade(&sender), sender.subscribe());
                    // Boxed, since the handle keeps the task's own memory allocated after it ends.
                    let attempt = Box::pin(start());
                    let task = tokio::spawn(async move { drop(sender.send_replace(Some(attempt.await))) });
                    *flight = Some(Flight { outcome, task: task.abort_handle() });
                    receiver
                }
            }
        };
        outcome.wait_for(Option::is_some).await.ok()?.clone()
    }
}

impl<T> Drop for SingleFlight<T> {
    fn drop(&mut self) {
        if let Some(flight) = self.0.get_mut() {
            flight.task.abort();
        }
    }
}
