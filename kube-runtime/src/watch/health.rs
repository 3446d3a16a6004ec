//! How watches are doing.

use std::{fmt, time::Duration};

use tokio::time::Instant;

use super::list_watch::Error;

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
    /// Whether the kind is optional, or is watched on demand. Such a watch's faults do not make a controller unready.
    pub optional: bool,
    /// False while the server does not serve an optional kind. The watch then counts as synced, and is empty.
    pub served: bool,
    /// Why the watch fails now.
    pub error: Option<String>,
    /// How long the current failure has lasted. Where a stream would not show its end, this counts only up to its
    /// latest error.
    pub failing_for: Duration,
    /// Objects in the cache.
    pub objects: usize,
    /// Lists completed so far.
    pub lists: u64,
    /// Failed lists and watches so far.
    pub errors: u64,
    /// Versions of objects that did not decode, so far.
    pub undecodable: u64,
    /// Objects that exist, and whose present state does not decode.
    pub undecodable_objects: usize,
    /// Whether it is the list that fails, or the server that does not answer, so that the cache learns of nothing.
    pub(crate) cannot_list: bool,
    /// Tells the watch from others that look the same.
    pub(crate) id: usize,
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
            (true, None) if !self.served => write!(f, "waits for the server to serve that kind"),
            (true, None) => write!(f, "is healthy"),
            (true, Some(error)) => write!(f, "is failing: {error}"),
            (false, None) => write!(f, "has not synced yet"),
            (false, Some(error)) => write!(f, "has not synced: {error}"),
        }
    }
}

/// How much of a watch can be seen, which decides whether the end of a failure can.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Visibility {
    /// Every step, also the opening of a watch.
    Steps,
    /// A watcher's events, which show lists but no watch that opens and stays quiet.
    Events,
    /// Only objects and errors.
    Objects,
}

/// Follows the failures and recoveries of one watch.
///
/// A failure lasts until there is a sign that the request that failed now works. So a list does not end the failure
/// of a watch: a client that may list but not watch stays failing.
#[derive(Debug, Default)]
pub(crate) struct HealthTracker {
    failure: Option<Failure>,
    lists: u64,
    errors: u64,
    undecodable: u64,
}

#[derive(Debug)]
struct Failure {
    message: String,
    first: Instant,
    latest: Instant,
    /// Whether the latest error was that of a list.
    in_list: bool,
    /// Whether the latest error was a request that the server did not serve, and no list has succeeded since.
    stalled: bool,
    /// Whether the latest error was the refusal of a watch.
    refused: bool,
    /// Whether its end would be seen. If not, it is known to have lasted only until `latest`.
    ends_visibly: bool,
    recovery: Option<Recovery>,
}

/// A sign that a failure is over. An error within [`RELAPSE`] of it continues the same failure.
#[derive(Clone, Copy, Debug)]
enum Recovery {
    /// A watch opened.
    Seen(Instant),
    /// A watch should have opened. That counts only once no error has followed.
    Presumed(Instant),
}

impl Failure {
    fn is_over(&self, now: Instant) -> bool {
        match self.recovery {
            Some(Recovery::Seen(since) | Recovery::Presumed(since)) => now - since >= RELAPSE,
            None => !self.ends_visibly && now - self.latest >= ERROR_LIFETIME,
        }
    }

    fn is_shown(&self, now: Instant) -> bool {
        !self.is_over(now) && !matches!(self.recovery, Some(Recovery::Seen(_)))
    }

    fn duration(&self, now: Instant) -> Duration {
        if self.ends_visibly { now - self.first } else { self.latest - self.first }
    }
}

impl HealthTracker {
    pub(crate) fn record_error(&mut self, error: &Error, visibility: Visibility, now: Instant) {
        if matches!(error, Error::Undecodable(_)) {
            self.undecodable += 1;
            return;
        }
        self.errors += 1;
        let in_list = matches!(error, Error::InitialListFailed(_));
        let refused = error.is_refused_watch();
        let ends_visibly = match visibility {
            Visibility::Steps => true,
            // A list follows both.
            Visibility::Events => in_list || refused,
            Visibility::Objects => false,
        };
        let ongoing = self.failure.take().filter(|failure| !failure.is_over(now));
        self.failure = Some(Failure {
            message: error.to_string(),
            first: ongoing.map_or(now, |failure| failure.first),
            latest: now,
            in_list,
            stalled: error.is_unserved(),
            refused,
            ends_visibly,
            recovery: None,
        });
    }

    pub(crate) fn record_connection(&mut self, now: Instant) {
        self.record_recovery(Recovery::Seen(now));
    }

    /// A change arrived, which only an open watch brings.
    pub(crate) fn record_change(&mut self) {
        self.failure = None;
    }

    /// The server has said that it does not serve an optional kind, so there is nothing to watch.
    pub(crate) fn record_unserved(&mut self) {
        self.failure = None;
    }

    /// An object arrived, and it is not known whether by a list or by a watch.
    pub(crate) fn record_object(&mut self, now: Instant) {
        self.failure.take_if(|failure| !failure.refused);
        self.record_recovery(Recovery::Presumed(now));
    }

    pub(crate) fn record_list(&mut self, visibility: Visibility, now: Instant) {
        self.lists += 1;
        self.failure.take_if(|failure| failure.in_list);
        if let Some(failure) = &mut self.failure {
            failure.stalled = false;
        }
        if visibility != Visibility::Steps {
            self.record_recovery(Recovery::Presumed(now));
        }
    }

    fn record_recovery(&mut self, recovery: Recovery) {
        if let Some(failure) = &mut self.failure {
            failure.recovery.get_or_insert(recovery);
        }
    }

    pub(crate) fn is_failing(&self, now: Instant) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.is_shown(now))
    }

    /// The health of a watch that is synced and caches nothing.
    pub(crate) fn health(&self, cluster: &str, kind: &str, now: Instant) -> WatchHealth {
        let failure = self.failure.as_ref().filter(|failure| failure.is_shown(now));
        WatchHealth {
            cluster: cluster.to_owned(),
            in_fleet: false,
            kind: kind.to_owned(),
            namespace: None,
            selector: String::new(),
            synced: true,
            optional: false,
            served: true,
            error: failure.map(|failure| failure.message.clone()),
            failing_for: failure.map_or(Duration::ZERO, |failure| failure.duration(now)),
            objects: 0,
            lists: self.lists,
            errors: self.errors,
            undecodable: self.undecodable,
            undecodable_objects: 0,
            cannot_list: failure.is_some_and(|failure| failure.in_list || failure.stalled),
            id: std::ptr::from_ref(self).addr(),
        }
    }
}
