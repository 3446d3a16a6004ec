//! Broadcasts one ConfigMap's updates, and replays the latest to a reader who comes late or falls behind.
//!
//! Sending and subscribing both happen under the lock on `current`. So a reader's replay and the updates that it
//! receives afterwards have no gap and no overlap.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::Update;

/// How many updates a reader may fall behind before it skips to the latest.
const BACKLOG: usize = 32;

/// The updates of one ConfigMap, for any number of readers who may come late or lag.
#[derive(Debug)]
pub(super) struct Topic {
    /// The latest version, if known, then the latest failure since.
    current: Mutex<Vec<Update>>,
    sender: broadcast::Sender<Update>,
}

impl Topic {
    pub(super) fn new(first: Option<Update>) -> Arc<Self> {
        Arc::new(Self { current: Mutex::new(Vec::from_iter(first)), sender: broadcast::Sender::new(BACKLOG) })
    }

    pub(super) fn publish(&self, update: Update) {
        let failing = |update: &Update| matches!(update, Update::Failing(_));
        let mut current = self.current.lock();
        if failing(&update) {
            // A new reader still needs the last known version.
            current.retain(|earlier| !failing(earlier));
        } else {
            current.clear();
        }
        current.push(update.clone());
        // Sending fails only when nobody listens.
        let _ = self.sender.send(update);
    }

    pub(super) fn follow(self: Arc<Self>) -> impl Stream<Item = Update> + Send + 'static {
        let (current, receiver) = self.join();
        let later = stream::unfold((self, receiver), |(topic, mut receiver)| async move {
            let (updates, receiver) = match receiver.recv().await {
                Ok(update) => (vec![update], receiver),
                Err(_lagged) => topic.join(),
            };
            Some((stream::iter(updates), (topic, receiver)))
        });
        stream::iter(current).chain(later.flatten())
    }

    fn join(&self) -> (Vec<Update>, broadcast::Receiver<Update>) {
        let current = self.current.lock();
        (current.clone(), self.sender.subscribe())
    }
}
