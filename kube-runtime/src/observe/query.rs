//! Asks a running controller what its objects wait for.
//!
//! Only the controller's task knows that, so it answers between two rounds of its work. Nothing is published in advance,
//! and a controller that nobody asks pays nothing.

use std::time::Duration;

use tokio::sync::oneshot;

/// Further queries wait for room.
pub(super) const PENDING_QUERIES: usize = 8;

/// What keeps an object from its next run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Wait {
    /// Nothing is planned.
    Trigger,
    /// It is running now.
    Run,
    /// The controller is shutting down.
    Shutdown,
    /// This replica is on standby.
    Lease,
    /// Its bucket is not this replica's to run.
    Bucket {
        /// The bucket.
        number: u16,
        /// Who holds the bucket's Lease.
        holder: Option<String>,
    },
    /// The caches of its cluster have not synced.
    Sync,
    /// They are being listed again, after this replica has taken over from another.
    Takeover,
    /// They do not yet show what its last run wrote.
    OwnWrites,
    /// The controller is at its limit of runs.
    Slot,
    /// The controller is at its [rate limit](crate::Config::rate_limit).
    RateLimit,
    /// It has the annotation [`PAUSED`](crate::controller::PAUSED).
    Paused,
    /// Its last run has [ruled out another](crate::controller::Action::not_before) for this much longer.
    NotBefore(Duration),
    /// Its triggers must pause for this much longer.
    Debounce(Duration),
    /// Its last run asked for another, which is due in this long.
    Requeue(Duration),
    /// Its last run failed, and the retry is due in this long.
    Retry(Duration),
}

/// Where one object stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(hidden)]
pub struct QueueState {
    /// The name of its cluster.
    pub cluster: String,
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// What it waits for.
    pub wait: Wait,
    /// For how long a trigger has been waiting for its run, if one is.
    pub triggered_for: Option<Duration>,
}

/// Which objects a [query](super::Monitor::query) is about.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum DebugQuery {
    /// The object of this namespace and name, in each cluster that holds it.
    Object(Option<String>, String),
    /// Up to this many objects, whose triggers have waited longest.
    LongestWaiting(usize),
}

/// A query, and where its answer goes.
pub(crate) type PendingQuery = (DebugQuery, oneshot::Sender<Vec<QueueState>>);
