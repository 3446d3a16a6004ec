//! Tells kube-runtime of the writes that a reconcile makes, through whichever client.
//!
//! It is no part of the API, and changes without notice.

mod outcome;
mod rehearsal;
mod server;

use std::{any::Any, sync::Arc};

use tokio::task::futures::TaskLocalFuture;
use tower::BoxError;

pub(super) use self::{outcome::Answer, rehearsal::check};
pub use self::{
    outcome::{Outcome, Written},
    rehearsal::{Rehearsal, forbid_writes, refused_writes},
    server::ServerId,
};
use crate::Client;
pub use crate::target::{Target, Verb, Write};

tokio::task_local! {
    static OBSERVER: Arc<dyn WriteObserver>;
}

/// Hears of each write that is made within [`observed`].
pub trait WriteObserver: Any + Send + Sync {
    /// A write is about to be sent. Returns a number for it, or `None` if its outcome is of no interest. After an
    /// error it is not sent.
    fn begin(&self, client: &Client, write: Write) -> Result<Option<usize>, BoxError>;

    /// The write has ended. This is not called if its future is dropped, which leaves its outcome unknown.
    fn end(&self, number: usize, outcome: Outcome);

    /// Set if the reconcile is being planned. It then takes the place of `begin` and `end`.
    fn rehearsal(&self) -> Option<Arc<dyn Rehearsal>>;
}

/// Shows `observer` the writes of `work`, though not those of the tasks that it spawns.
pub fn observed<F: Future>(
    observer: Arc<dyn WriteObserver>,
    work: F,
) -> TaskLocalFuture<Arc<dyn WriteObserver>, F> {
    OBSERVER.scope(observer, work)
}

/// The observer around the code that is being polled.
pub fn current_observer() -> Option<Arc<dyn WriteObserver>> {
    OBSERVER.try_with(Arc::clone).ok()
}
