//! How watches are doing.

use std::{fmt, time::Duration};

use tokio::time::Instant;

use crate::{Cluster, Clusters, watcher};

/// A failing watch reports again sooner than this. So an older error on a stream, which gives no sign of a quiet
/// recovery, is over.
const ERROR_LIFETIME: Duration = Duration::from_secs(100);
/// A watch that has failed for this long makes its controller not ready.
const TOLERATED_FAILURE: Duration = Duration::from_secs(30);
/// A watch that opens, and fails again sooner than this, has not recovered.
const RELAPSE: Duration = Duration::from_secs(2);

/// A snapshot of one watch in one cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WatchHealth {
    /// The cluster's name.
    pub cluster: String,
    /// Whether the cluster is one of a set that can change. Such a cluster's faults do not make a controller unready.
    pub in_fleet: bool,
    /// The kind that is watched.
    pub kind: String,
    /// The namespace, if the watch has one and it is known.
    pub namespace: Option<String>,
    /// The label and field selectors, joined by a comma. Empty if there are none, or they are not known.
    pub selector: String,
    /// Whether the first list is complete.
    pub synced: bool,
    /// Why the watch fails now.
    pub error: Option<String>,
    /// The time from the first to the latest error of the current failure.
    pub failing_for: Duration,
    /// Objects in the cache.
    pub objects: usize,
    /// Lists completed so far.
    pub lists: u64,
    /// Failed lists and watches so far.
    pub errors: u64,
    /// Versions of objects that did not decode, so far.
    pub undecodable: u64,
    /// The address of the watch's record, which tells it from others that look the same.
    pub(crate) source: usize,
}

impl WatchHealth {
    /// Whether the cache can be trusted: it has synced, and the watch has not been failing for 30 s or more.
    pub fn is_ready(&self) -> bool {
        self.synced && self.failing_for < TOLERATED_FAILURE
    }
}

impl fmt::Display for WatchHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the watch of {}", self.kind)?;
        if !self.selector.is_empty() {
            write!(f, " ({})", self.selector)?;
        }
        if let Some(namespace) = &self.namespace {
            write!(f, " in namespace {namespace}")?;
        }
        write!(f, " on cluster {} ", self.cluster)?;
        match (self.synced, &self.error) {
            (true, None) => write!(f, "is healthy"),
            (true, Some(error)) => write!(f, "is failing: {error}"),
            (false, None) => write!(f, "has not synced yet"),
            (false, Some(error)) => write!(f, "has not synced: {error}"),
        }
    }
}

/// What a controller asks of an input of any kind.
pub(crate) trait Probe: Send + Sync {
    fn watches(&self) -> Vec<WatchHealth>;

    /// The set that is watched, if it is known.
    fn clusters(&self) -> Option<Clusters> {
        None
    }

    /// The clusters that are known to be still unlisted.
    fn unsynced(&self) -> Vec<Cluster> {
        Vec::new()
    }
}

/// The record that a watch keeps of itself.
#[derive(Debug, Default)]
pub(crate) struct Vitals {
    failure: Option<Failure>,
    /// When a watch opened since the failure's latest error.
    connected: Option<Instant>,
    lists: u64,
    errors: u64,
    undecodable: u64,
}

#[derive(Debug)]
struct Failure {
    message: String,
    first: Instant,
    latest: Instant,
}

impl Vitals {
    pub(crate) fn record_error(&mut self, error: &watcher::Error, now: Instant) {
        if matches!(error, watcher::Error::Undecodable(_)) {
            self.undecodable += 1;
            return;
        }
        self.errors += 1;
        if self.connected.take().is_some_and(|connected| now - connected >= RELAPSE) {
            self.failure = None;
        }
        let first = self.failure(now).map_or(now, |failure| failure.first);
        self.failure = Some(Failure { message: error.to_string(), first, latest: now });
    }

    pub(crate) fn record_connection(&mut self, now: Instant) {
        self.connected.get_or_insert(now);
    }

    pub(crate) fn record_recovery(&mut self) {
        self.failure = None;
    }

    pub(crate) fn record_list(&mut self) {
        self.lists += 1;
    }

    fn failure(&self, now: Instant) -> Option<&Failure> {
        self.failure
            .as_ref()
            .filter(|failure| self.connected.is_none() && now - failure.latest < ERROR_LIFETIME)
    }

    /// The health of a watch that is synced and caches nothing.
    pub(crate) fn health(&self, cluster: &str, kind: &str, now: Instant) -> WatchHealth {
        let failure = self.failure(now);
        WatchHealth {
            cluster: cluster.to_owned(),
            in_fleet: false,
            kind: kind.to_owned(),
            namespace: None,
            selector: String::new(),
            synced: true,
            error: failure.map(|failure| failure.message.clone()),
            failing_for: failure.map_or(Duration::ZERO, |failure| failure.latest - failure.first),
            objects: 0,
            lists: self.lists,
            errors: self.errors,
            undecodable: self.undecodable,
            source: std::ptr::from_ref(self).addr(),
        }
    }
}
