//! Decides which request a watcher makes next, and when.

use std::{ops::RangeInclusive, time::Duration};

use kube_client::{
    api::{ListParams, VersionMatch, WatchParams},
    core::Status,
};
use tokio::time::Instant;

use super::{Config, InitialListStrategy, ListSemantic, page_size::PageSize};
use crate::backoff::{Backoff, ExponentialBackoff};

/// A watch that lasted this long forgives earlier failures.
const HEALTHY_STRETCH: Duration = Duration::from_secs(60);
/// A watch that ends sooner than this, with nothing new, has failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A streaming list that pauses this long has no end marker coming.
const MARKER_PATIENCE: Duration = Duration::from_secs(10);
/// Bookmarks come every minute, so a watch that was silent for this long may be ahead of the server.
const SUSPECT_SILENCE: Duration = Duration::from_secs(150);
/// A server that is starting refuses requests until it has loaded its roles. It gets this long after an outage.
const START_UP: Duration = Duration::from_secs(60);
/// How long past the server's own timeout to wait for it.
const GRACE: Duration = Duration::from_secs(5);
const LIST_SECONDS: u32 = 60;
const WATCH_SECONDS: RangeInclusive<u32> = 300..=600;
/// Watches that break at one version before a list skips past it.
const BREAKS_BEFORE_RELIST: u32 = 3;
/// Expiries without a healthy stretch, after which the user hears of them.
const ROUTINE_EXPIRIES: u32 = 4;
const REFUSAL: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(800), Duration::from_secs(30));

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    /// One page of a list.
    Page(ListParams),
    /// A watch from a version, which may begin with a streaming list.
    Watch(WatchParams, String),
    /// Asks whether the server has reached our version. A server that was restored from a backup has not, and would
    /// accept a watch from there and stay silent.
    Verify(ListParams),
}

/// What went wrong, as far as it matters for the next step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// Our version or page token is of no use to the server.
    Expired,
    /// The server, or the way to it, is down.
    Unavailable,
    /// The server asks us to slow down.
    Throttled,
    /// Credentials or RBAC.
    Denied,
    /// The server took too long.
    Stalled,
    Other,
}

impl Fault {
    pub(super) fn of_status(status: &Status) -> Self {
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        match status.code {
            410 => Self::Expired,
            _ if causes.any(|cause| cause.reason == "ResourceVersionTooLarge") => Self::Expired,
            502 | 503 => Self::Unavailable,
            429 => Self::Throttled,
            401 | 403 => Self::Denied,
            _ => Self::Other,
        }
    }

    pub(super) fn of(error: &kube_client::Error) -> Self {
        match error {
            kube_client::Error::Api(status) => Self::of_status(status),
            _ => Self::Unavailable,
        }
    }
}

/// What the end of a response means.
#[derive(Debug, PartialEq)]
pub(super) enum End {
    Routine,
    Listed,
    NoVersion,
    ClosedEarly,
}

#[derive(Debug)]
enum Phase {
    /// Listing by pages. `token` fetches the current page, and `next` is what that page said.
    Paging {
        token: Option<String>,
        next: Option<(Option<String>, Option<String>)>,
    },
    Streaming,
    Verifying {
        version: String,
    },
    Watching {
        version: String,
    },
}

#[derive(Debug)]
pub(super) struct Machine {
    config: Config,
    phase: Phase,
    page_size: PageSize,
    not_before: Option<Instant>,
    /// When the current response began.
    opened: Option<Instant>,
    /// Whether the current response brought anything new.
    progressed: bool,
    watch_seconds: u32,
    listed_before: bool,
    streaming_ignored: bool,
    /// A page token expired, so the next list goes without.
    unpaged: bool,
    /// Expiries since the last healthy stretch. One is routine, but each costs the server a whole list.
    expiries: u32,
    breaks: u32,
    last_outage: Option<Instant>,
    /// Asking a server that is down costs it nothing, so this stays short and its return is noticed soon.
    outage: ExponentialBackoff,
    refusal: ExponentialBackoff,
}

impl Machine {
    pub(super) fn new(config: Config, is_metadata: bool) -> Self {
        let mut machine = Self {
            page_size: PageSize::new(config.page_size, is_metadata),
            config,
            phase: Phase::Streaming,
            not_before: None,
            opened: None,
            progressed: false,
            watch_seconds: 0,
            listed_before: false,
            streaming_ignored: false,
            unpaged: false,
            expiries: 0,
            breaks: 0,
            last_outage: None,
            outage: ExponentialBackoff::default(),
            refusal: REFUSAL,
        };
        machine.relist();
        machine
    }

    /// The earliest time for the next request.
    pub(super) fn not_before(&self) -> Option<Instant> {
        self.not_before
    }

    pub(super) fn is_listing(&self) -> bool {
        matches!(self.phase, Phase::Paging { .. } | Phase::Streaming)
    }

    pub(super) fn next_request(&mut self, now: Instant) -> Request {
        self.not_before = None;
        self.progressed = false;
        self.watch_seconds = self
            .config
            .timeout
            .filter(|seconds| *seconds > 0)
            .unwrap_or_else(|| fastrand::u32(WATCH_SECONDS));
        let may_be_stale = self.config.list_semantic == ListSemantic::Any && !self.listed_before;
        let list = || ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            ..ListParams::default()
        };
        let watch = |send_initial_events| WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            timeout: Some(self.watch_seconds),
            bookmarks: self.config.bookmarks || send_initial_events,
            send_initial_events,
        };
        match &self.phase {
            Phase::Paging { token: None, .. } if may_be_stale => {
                Request::Page(ListParams { resource_version: Some("0".into()), ..list() })
            }
            Phase::Paging { token, .. } => Request::Page(ListParams {
                limit: self.page_size.next(token.is_none(), now).filter(|_| !self.unpaged),
                continue_token: token.clone(),
                ..list()
            }),
            Phase::Streaming => Request::Watch(watch(true), if may_be_stale { "0" } else { "" }.into()),
            Phase::Verifying { version } => Request::Verify(ListParams {
                limit: Some(1),
                resource_version: Some(version.clone()),
                version_match: Some(VersionMatch::NotOlderThan),
                ..list()
            }),
            Phase::Watching { version } => Request::Watch(watch(false), version.clone()),
        }
    }

    /// How long to wait for the next thing from the server.
    pub(super) fn patience(&self) -> Duration {
        let seconds = match (&self.phase, self.opened) {
            (Phase::Streaming, Some(_)) => return MARKER_PATIENCE,
            (Phase::Watching { .. }, Some(_)) => self.watch_seconds,
            _ => self.watch_seconds.min(LIST_SECONDS),
        };
        Duration::from_secs(seconds.into()) + GRACE
    }

    /// The server accepted the request. Returns whether a new list begins.
    pub(super) fn handle_open(&mut self, now: Instant) -> bool {
        self.opened = Some(now);
        self.outage.reset();
        matches!(self.phase, Phase::Paging { token: None, .. } | Phase::Streaming)
    }

    pub(super) fn handle_page_metadata(&mut self, token: Option<String>, version: Option<String>) {
        if let Phase::Paging { next, .. } = &mut self.phase {
            *next = Some((
                token.filter(|token| !token.is_empty()),
                version.filter(|version| !version.is_empty()),
            ));
        }
    }

    /// An object or a bookmark arrived. The versions of listed objects are no points to resume from.
    pub(super) fn handle_version(&mut self, seen: Option<&str>) {
        match (&mut self.phase, seen) {
            (Phase::Watching { version }, Some(seen)) if !seen.is_empty() && seen != version => {
                seen.clone_into(version);
                self.progressed = true;
                self.breaks = 0;
            }
            (Phase::Watching { .. }, _) => {}
            _ => self.progressed = true,
        }
    }

    /// A streaming list reached its end marker, and goes on as a watch.
    pub(super) fn handle_marker(&mut self, version: String) {
        self.progressed = true;
        self.listed(version);
    }

    /// What should have been a streaming list turned out to be an ordinary watch.
    pub(super) fn handle_streaming_ignored(&mut self) {
        self.opened = None;
        self.streaming_ignored = true;
        self.relist();
    }

    /// The response ended without an error.
    pub(super) fn handle_end(&mut self, now: Instant) -> End {
        let lasted = self.close(now);
        match &mut self.phase {
            Phase::Paging { token, next } => match next.take() {
                // The same token again would be a list without end.
                Some((Some(next), _)) if token.as_ref() != Some(&next) => *token = Some(next),
                Some((None, Some(version))) => {
                    self.listed(version);
                    return End::Listed;
                }
                _ => {
                    self.relist();
                    self.not_before = Some(now + self.refusal.next_delay());
                    return End::NoVersion;
                }
            },
            Phase::Streaming => self.page_from_the_start(),
            Phase::Verifying { .. } => self.resume(),
            Phase::Watching { .. } if self.progressed => {}
            Phase::Watching { .. } if lasted < SHORTEST_WATCH => {
                self.not_before = Some(now + self.refusal.next_delay());
                return End::ClosedEarly;
            }
            Phase::Watching { .. } if lasted >= SUSPECT_SILENCE => self.verify(),
            Phase::Watching { .. } => {}
        }
        End::Routine
    }

    /// The request or its response failed. Returns whether the user should hear of it.
    pub(super) fn handle_fault(&mut self, fault: Fault, now: Instant) -> bool {
        let was_open = self.opened.is_some();
        let lasted = self.close(now);
        if fault == Fault::Expired {
            self.unpaged |= matches!(self.phase, Phase::Paging { token: Some(_), .. });
            self.relist();
            self.not_before = self.expiries.checked_sub(1).map(|waits| now + REFUSAL.delay_after(waits));
            self.expiries = self.expiries.saturating_add(1);
            return self.expiries > ROUTINE_EXPIRIES;
        }
        let outage = matches!(fault, Fault::Unavailable | Fault::Stalled) && !was_open;
        if outage {
            // A server that restarts forgets its history, so the next expiry is routine again.
            self.expiries = 0;
            self.last_outage = Some(now);
        }
        // A server that is down may have run out of memory on our page.
        if matches!(self.phase, Phase::Paging { .. }) && fault != Fault::Denied {
            self.page_size.reset();
        }
        // Nobody refused a watch that worked until its connection went, however often that happens.
        let was_cut = fault == Fault::Unavailable && !self.is_listing() && lasted >= SHORTEST_WATCH;
        match (&mut self.phase, fault) {
            (Phase::Streaming, Fault::Unavailable | Fault::Throttled) => {}
            (Phase::Streaming, _) => {
                self.page_from_the_start();
                return false;
            }
            // A page that brought nothing can be asked for again. Otherwise its objects would come twice.
            (Phase::Paging { next, .. }, _) if !self.progressed && fault != Fault::Other => *next = None,
            (Phase::Paging { .. }, _) => self.page_from_the_start(),
            (Phase::Verifying { .. }, _) if outage => {}
            (Phase::Verifying { .. }, _) => {
                self.resume();
                return false;
            }
            (Phase::Watching { .. }, Fault::Other) => self.relist(),
            (Phase::Watching { .. }, _) if outage => self.verify(),
            (Phase::Watching { .. }, _) => {
                self.breaks += u32::from(was_open);
                if self.breaks >= BREAKS_BEFORE_RELIST {
                    self.relist();
                }
            }
        }
        let backoff = if outage { &mut self.outage } else { &mut self.refusal };
        let mut delay = backoff.next_delay();
        if was_cut || self.last_outage.is_some_and(|outage| now - outage < START_UP) {
            delay = delay.min(self.outage.delay_after(u32::MAX));
        }
        self.not_before = Some(now + delay);
        true
    }

    /// Ends the current response, and returns how long it was open.
    fn close(&mut self, now: Instant) -> Duration {
        let lasted = self.opened.take().map_or(Duration::ZERO, |opened| now - opened);
        let full_term = Duration::from_secs(self.watch_seconds.into()).max(SHORTEST_WATCH);
        if matches!(self.phase, Phase::Watching { .. }) && lasted >= HEALTHY_STRETCH.min(full_term) {
            self.refusal.reset();
            self.expiries = 0;
            self.breaks = 0;
        }
        lasted
    }

    fn listed(&mut self, version: String) {
        self.phase = Phase::Watching { version };
        self.listed_before = true;
        self.unpaged = false;
        self.breaks = 0;
    }

    fn relist(&mut self) {
        let streaming = self.config.initial_list_strategy == InitialListStrategy::StreamingList;
        if streaming && !self.streaming_ignored && !self.unpaged {
            self.phase = Phase::Streaming;
        } else {
            self.page_from_the_start();
        }
    }

    fn page_from_the_start(&mut self) {
        self.phase = Phase::Paging { token: None, next: None };
    }

    fn verify(&mut self) {
        if let Phase::Watching { version } = &mut self.phase {
            self.phase = Phase::Verifying { version: std::mem::take(version) };
        }
    }

    fn resume(&mut self) {
        if let Phase::Verifying { version } = &mut self.phase {
            self.phase = Phase::Watching { version: std::mem::take(version) };
        }
    }
}

#[cfg(test)]
mod tests;
