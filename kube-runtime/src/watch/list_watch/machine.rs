//! Decides which request a watcher makes next.
//!
//! The version that a watch resumes from is always one up to which every change has been delivered: that of a
//! finished list, of an event or of a bookmark. The versions of listed objects are not.

use std::{ops::RangeInclusive, time::Duration};

use kube_client::api::{ListParams, WatchParams};
use tokio::time::Instant;

use super::{
    Config, InitialListStrategy, ListSemantic,
    check::Depth,
    doubts::{Doubts, RESTART},
    fault::Fault,
    pacing::Pacing,
    replay::{Replay, Seen, Verdict},
};

/// A watch that lasted this long forgives earlier failures.
const HEALTHY_STRETCH: Duration = Duration::from_secs(60);
/// A watch that ends sooner than this, with nothing new, has failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A streaming list that pauses this long has no end marker coming.
const MARKER_PATIENCE: Duration = Duration::from_secs(10);
/// Bookmarks come every minute, so watches that were silent for this long may be ahead of the server.
const SUSPECT_SILENCE: Duration = Duration::from_secs(150);
/// A server that has the events to replay sends them at once. One that is behind them stays silent.
const REPLAY_PATIENCE: Duration = Duration::from_secs(5);
/// When no watch has opened for this long, one list is tried. Something on the way may let only lists through.
const LONGEST_UNWATCHED: Duration = Duration::from_secs(120);
/// How long past the server's own timeout to wait for it.
const GRACE: Duration = Duration::from_secs(5);
const LIST_SECONDS: u32 = 60;
const WATCH_SECONDS: RangeInclusive<u32> = 300..=600;
/// Watches that break at one version before a list skips past it.
const BREAKS_BEFORE_RELIST: u32 = 3;
/// The same for watches that had begun to work when they lost their connection, which is seldom an event's fault.
const CUTS_BEFORE_RELIST: u32 = 8;
/// A connection that has lasted this long was not lost to the next event.
const LONGEST_BREAK: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    /// One page of a list.
    Page(ListParams),
    /// A watch from a version, which may begin with a streaming list.
    Watch(WatchParams, String),
}

/// What the start of a response means.
#[derive(Debug, PartialEq)]
pub(super) enum Start {
    List,
    LaterPage,
    Watch,
    /// The watch took so long to open that the server may have been restored. It gives way to one that replays.
    TooLate,
}

/// What the end of a response means.
#[derive(Debug, PartialEq)]
pub(super) enum End {
    Routine,
    /// The server ended a watch before its time, as it does when a CRD changes.
    Interrupted,
    Listed,
    /// A page named itself as the next one, which would be a list without end.
    RepeatedToken,
    ClosedEarly,
}

#[derive(Debug)]
enum Phase {
    Paging {
        /// Fetches the current page.
        token: Option<String>,
        /// What the current page has said of itself.
        page: PageMetadata,
    },
    Streaming,
    Watching {
        /// `None` if the list had no resourceVersion, as those of some aggregated APIs do not. Such a watch begins
        /// with the existing objects, and cannot be resumed.
        version: Option<String>,
    },
}

#[derive(Debug, Default)]
struct PageMetadata {
    next_token: Option<String>,
    version: Option<String>,
}

/// The request under way, or the latest one.
#[derive(Debug, Default)]
struct RequestState {
    sent: Option<Instant>,
    /// When the response began.
    opened: Option<Instant>,
    /// Whether the response brought anything new.
    progressed: bool,
    /// Whether it brought anything at all.
    heard: bool,
    watch_seconds: u32,
}

#[derive(Debug)]
pub(super) struct Machine {
    config: Config,
    phase: Phase,
    request: RequestState,
    pacing: Pacing,
    doubts: Doubts,
    replay: Replay,
    /// When to list, because someone has asked for that.
    list_due: Option<Instant>,
    /// The version of a watch that could go on, and has given way to a list, until that list begins.
    suspended_watch: Option<String>,
    /// Since when no watch has opened, and no list has been tried in its place.
    unwatched_since: Option<Instant>,
    listed_before: bool,
    streaming_ignored: bool,
    /// A page token expired, so the next list goes without.
    unpaged: bool,
    /// Watches in a row that broke at the current version.
    breaks: u32,
    /// How long the latest watches have lasted without an event or a bookmark.
    silence: Duration,
}

impl Machine {
    pub(super) fn new(config: Config) -> Self {
        let mut machine = Self {
            config,
            phase: Phase::Streaming,
            request: RequestState::default(),
            pacing: Pacing::new(),
            doubts: Doubts::new(),
            replay: Replay::default(),
            list_due: None,
            suspended_watch: None,
            unwatched_since: None,
            listed_before: false,
            streaming_ignored: false,
            unpaged: false,
            breaks: 0,
            silence: Duration::ZERO,
        };
        machine.relist();
        machine
    }

    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// The earliest time for the next request.
    pub(super) fn not_before(&self) -> Option<Instant> {
        self.pacing.not_before()
    }

    /// When to drop the open watch and make the next request, which is then a list.
    pub(super) fn relist_due(&self) -> Option<Instant> {
        self.list_due.filter(|_| self.has_open_watch())
    }

    fn has_open_watch(&self) -> bool {
        self.is_watching() && self.request.opened.is_some()
    }

    /// The check that is to run beside the open watch, and when.
    pub(super) fn next_check(&self) -> Option<(Instant, Depth)> {
        let may_run = self.has_open_watch() && self.version().is_some() && !self.is_replaying();
        self.doubts.next_check().filter(|_| may_run)
    }

    /// Whether a check is due, now or later.
    pub(super) fn has_doubts(&self) -> bool {
        self.doubts.next_check().is_some()
    }

    pub(super) fn handle_check_start(&mut self, depth: Depth) {
        self.doubts.handle_check_start(depth);
    }

    pub(super) fn handle_failed_check(&mut self, now: Instant) {
        self.doubts.schedule_check(now);
    }

    /// The server does not have the history that was followed.
    pub(super) fn handle_divergence(&mut self) {
        self.request.opened = None;
        self.relist();
    }

    /// Whether the watch has yet to repeat the last events.
    pub(super) fn is_replaying(&self) -> bool {
        self.replay.is_under_way()
    }

    pub(super) fn is_listing(&self) -> bool {
        matches!(self.phase, Phase::Paging { .. } | Phase::Streaming)
    }

    /// Whether the current request is the first of a list.
    pub(super) fn asks_for_new_list(&self) -> bool {
        matches!(self.phase, Phase::Paging { token: None, .. } | Phase::Streaming)
    }

    /// Whether nobody has asked for the current list, so that it is not tried again if it fails.
    pub(super) fn is_trial_list(&self) -> bool {
        self.suspended_watch.is_some() && self.list_due.is_none()
    }

    /// Whether a list may come from the server's cache.
    pub(super) fn may_be_stale(&self) -> bool {
        self.config.list_semantic == ListSemantic::Any && !self.listed_before
    }

    /// Someone needs a new list, so the next request is one.
    pub(super) fn handle_list_wish(&mut self, now: Instant) {
        self.list_due = Some(now);
    }

    fn is_watching(&self) -> bool {
        matches!(self.phase, Phase::Watching { .. })
    }

    fn is_past_first_page(&self) -> bool {
        matches!(self.phase, Phase::Paging { token: Some(_), .. })
    }

    /// The version up to which every change has been delivered, unless a list is under way.
    pub(super) fn version(&self) -> Option<&str> {
        match &self.phase {
            Phase::Watching { version } => version.as_deref(),
            Phase::Paging { .. } | Phase::Streaming => None,
        }
    }

    pub(super) fn next_request(&mut self, now: Instant) -> Request {
        if !self.is_listing() && self.list_due.is_some_and(|due| due <= now) {
            let watch_is_open = self.has_open_watch();
            self.suspended_watch = self.version().filter(|_| watch_is_open).map(str::to_owned);
            self.relist();
        }
        self.pacing.handle_request();
        let configured_seconds = self.config.timeout.filter(|seconds| *seconds > 0);
        self.request = RequestState {
            sent: Some(now),
            watch_seconds: configured_seconds.unwrap_or_else(|| fastrand::u32(WATCH_SECONDS)),
            ..RequestState::default()
        };

        let may_be_stale = self.may_be_stale();
        self.replay.break_off();
        match &self.phase {
            Phase::Paging { token: None, .. } if may_be_stale => {
                Request::Page(ListParams { resource_version: Some("0".into()), ..self.config.list_params() })
            }
            Phase::Paging { token, .. } => Request::Page(ListParams {
                limit: self.config.page_size.filter(|size| *size > 0 && !self.unpaged),
                continue_token: token.clone(),
                ..self.config.list_params()
            }),
            Phase::Streaming => {
                Request::Watch(self.watch_params(true), if may_be_stale { "0" } else { "" }.into())
            }
            Phase::Watching { version: Some(version) } => {
                let replayed_from = if self.doubts.is_open() { self.replay.begin() } else { None };
                let start = replayed_from.map_or_else(|| version.clone(), |start| start.to_string());
                Request::Watch(self.watch_params(false), start)
            }
            Phase::Watching { version: None } => {
                Request::Watch(WatchParams { bookmarks: false, ..self.watch_params(false) }, String::new())
            }
        }
    }

    fn watch_params(&self, send_initial_events: bool) -> WatchParams {
        WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            timeout: Some(self.request.watch_seconds),
            bookmarks: self.config.bookmarks || send_initial_events,
            send_initial_events,
        }
    }

    /// How long to wait for the next thing from the server.
    pub(super) fn patience(&self) -> Duration {
        let seconds = match (&self.phase, self.request.opened) {
            (Phase::Streaming, Some(_)) => return MARKER_PATIENCE,
            (Phase::Watching { .. }, Some(_)) if self.is_replaying() => return REPLAY_PATIENCE,
            (Phase::Watching { .. }, Some(_)) => self.request.watch_seconds,
            _ => self.request.watch_seconds.min(LIST_SECONDS),
        };
        Duration::from_secs(seconds.into()) + GRACE
    }

    /// The server accepted the request.
    pub(super) fn handle_open(&mut self, now: Instant) -> Start {
        self.request.opened = Some(now);
        self.unwatched_since = None;
        self.pacing.handle_response();
        let could_replay = !self.doubts.is_open() && self.replay.is_possible();
        self.doubts.handle_response(self.request.sent.unwrap_or(now), now);
        if self.asks_for_new_list() {
            (self.suspended_watch, self.list_due, self.replay) = (None, None, Replay::default());
            self.doubts.handle_list_start();
            return Start::List;
        }
        if !self.is_watching() {
            return Start::LaterPage;
        }
        if could_replay && self.doubts.is_open() {
            self.request.opened = None;
            return Start::TooLate;
        }
        if !self.is_replaying() {
            self.doubts.handle_watch_start(now);
        }
        Start::Watch
    }

    /// An object arrived in a watch. Unless it is new, it is not to be delivered.
    pub(super) fn handle_event(&mut self, version: Option<&str>, event: Option<Seen>) -> Verdict {
        let verdict = self.replay.handle_event(event.filter(|_| self.version().is_some()));
        match verdict {
            Verdict::New => self.handle_version(version),
            Verdict::Repeated | Verdict::Diverged => {}
            Verdict::Confirmed => {
                // A restore may have undone what lay between this event and a later bookmark.
                self.phase = Phase::Watching { version: version.map(str::to_owned) };
                self.request.heard = true;
                self.doubts.handle_replay();
            }
        }
        verdict
    }

    pub(super) fn handle_page_metadata(&mut self, token: Option<String>, version: Option<String>) {
        if let Phase::Paging { page, .. } = &mut self.phase {
            page.next_token = token.filter(|token| !token.is_empty());
            page.version = version.filter(|version| !version.is_empty());
        }
    }

    /// An object or a bookmark arrived.
    pub(super) fn handle_version(&mut self, seen: Option<&str>) {
        self.request.heard = true;
        match (&mut self.phase, seen) {
            (Phase::Watching { version: Some(version) }, Some(seen))
                if !seen.is_empty() && seen != version =>
            {
                seen.clone_into(version);
                self.request.progressed = true;
                self.breaks = 0;
            }
            (Phase::Watching { .. }, _) => {}
            _ => self.request.progressed = true,
        }
    }

    /// A streaming list reached its end marker, and goes on as a watch.
    pub(super) fn handle_marker(&mut self, version: String) {
        self.handle_version(None);
        self.finish_list(Some(version));
    }

    /// What should have been a streaming list turned out to be an ordinary watch.
    pub(super) fn handle_streaming_ignored(&mut self) {
        self.request.opened = None;
        self.streaming_ignored = true;
        self.relist();
    }

    /// The response ended without an error.
    pub(super) fn handle_end(&mut self, now: Instant) -> End {
        let lasted = self.close(now);
        match &mut self.phase {
            Phase::Paging { token, page } => match std::mem::take(page) {
                PageMetadata { next_token: None, version } => {
                    self.finish_list(version);
                    return End::Listed;
                }
                PageMetadata { next_token, .. } if next_token == *token => {
                    self.relist();
                    self.pacing.handle_refusal(now);
                    return End::RepeatedToken;
                }
                PageMetadata { next_token, .. } => *token = next_token,
            },
            Phase::Streaming => self.page_from_the_start(),
            Phase::Watching { .. } => return self.handle_watch_end(lasted, now),
        }
        End::Routine
    }

    fn handle_watch_end(&mut self, lasted: Duration, now: Instant) -> End {
        // The server's timer starts between the request and the response. The hundredth allows for its clock's pace.
        let timeout = Duration::from_secs(self.request.watch_seconds.into());
        let timed_out = self.since_request(now) >= timeout - timeout / 100 && lasted < timeout + RESTART;
        if !timed_out {
            self.doubts.handle_interruption();
        }
        self.silence = if self.request.heard { Duration::ZERO } else { self.silence + lasted };

        let closed_early = !self.request.progressed && !timed_out && lasted < SHORTEST_WATCH;
        let is_resumable = self.version().is_some();
        if closed_early || (!is_resumable && !timed_out) {
            self.pacing.handle_refusal(now);
        }
        self.breaks += u32::from(self.is_replaying());
        let replay_has_failed = self.is_replaying() && (!closed_early || self.breaks >= BREAKS_BEFORE_RELIST);
        if !is_resumable || replay_has_failed {
            self.relist();
        } else if self.silence >= SUSPECT_SILENCE {
            self.silence = Duration::ZERO;
            self.doubts.handle_silence(now);
        }
        if closed_early {
            End::ClosedEarly
        } else if timed_out {
            End::Routine
        } else {
            End::Interrupted
        }
    }

    /// If the failed request was a list that a watch gave way to, goes back to that watch and returns true.
    pub(super) fn resume_suspended_watch(&mut self, fault: Fault, now: Instant) -> bool {
        let falls_back_to_pages =
            matches!(self.phase, Phase::Streaming) && !matches!(fault, Fault::Unavailable | Fault::Throttled);
        let Some(version) = self.suspended_watch.take_if(|_| !falls_back_to_pages) else { return false };
        self.phase = Phase::Watching { version: Some(version) };
        self.doubts.handle_interruption();
        self.list_due = self.list_due.map(|_| self.doubts.after_delay(now));
        true
    }

    /// The server does not serve the kind, which is optional. Only a list may say so to a cache, so a watch that hears it is
    /// followed by one at once.
    pub(super) fn handle_unserved(&mut self, now: Instant) {
        if self.is_listing() {
            self.pacing.handle_unserved(now);
        }
        self.close(now);
        self.suspended_watch = None;
        self.relist();
    }

    /// The request or its response failed. Returns whether the user should hear of it.
    pub(super) fn handle_fault(&mut self, fault: Fault, now: Instant) -> bool {
        let was_open = self.request.opened.is_some();
        let lasted = self.close(now);
        let was_replaying = self.is_replaying();
        if fault == Fault::Expired && was_replaying {
            self.replay.handle_expiry();
            return false;
        }
        if fault == Fault::Expired {
            self.unpaged |= self.is_past_first_page();
            self.relist();
            return self.pacing.handle_expiry(now);
        }

        let is_outage = matches!(fault, Fault::Unavailable | Fault::Stalled) && !was_open;
        let was_cut = fault == Fault::Unavailable && self.is_watching() && lasted >= SHORTEST_WATCH;
        if is_outage || fault == Fault::Stalled {
            self.doubts.handle_outage(self.request.sent.unwrap_or(now));
        } else {
            self.doubts.handle_interruption();
        }

        match (&mut self.phase, fault) {
            (Phase::Streaming, Fault::Unavailable | Fault::Unreadable | Fault::Throttled) => {}
            // Pages are another way to the same end, and their own faults are reported.
            (Phase::Streaming, _) => {
                self.page_from_the_start();
                return false;
            }
            // A page that brought nothing can be asked for again. Otherwise its objects would come twice.
            (Phase::Paging { page, .. }, _)
                if !self.request.progressed && !matches!(fault, Fault::Internal | Fault::Other) =>
            {
                *page = PageMetadata::default();
            }
            (Phase::Paging { .. }, _) => self.page_from_the_start(),
            // Where only lists are allowed, they keep the cache as current as it can be.
            (Phase::Watching { .. }, Fault::Denied | Fault::Other) => self.relist(),
            (Phase::Watching { version: None }, _) => self.relist(),
            (Phase::Watching { .. }, _) => {
                let is_cut = fault == Fault::Unavailable;
                let is_harmless =
                    fault != Fault::Internal && (!was_open || (is_cut && lasted >= LONGEST_BREAK));
                self.breaks += u32::from(!is_harmless);
                let had_begun = self.request.heard || (lasted >= SHORTEST_WATCH && !was_replaying);
                let limit = if is_cut && had_begun { CUTS_BEFORE_RELIST } else { BREAKS_BEFORE_RELIST };
                if !is_harmless && self.breaks >= limit {
                    self.relist();
                } else if now - *self.unwatched_since.get_or_insert(now) >= LONGEST_UNWATCHED {
                    (self.suspended_watch, self.unwatched_since) = (self.version().map(str::to_owned), None);
                    self.relist();
                }
            }
        }

        if is_outage {
            self.pacing.handle_outage(now);
        } else if was_cut {
            self.pacing.handle_cut(now);
        } else {
            self.pacing.handle_refusal(now);
        }
        true
    }

    fn since_request(&self, now: Instant) -> Duration {
        self.request.sent.map_or(Duration::ZERO, |sent| now - sent)
    }

    /// Ends the current response, and returns how long it was open.
    fn close(&mut self, now: Instant) -> Duration {
        let lasted = self.request.opened.take().map_or(Duration::ZERO, |opened| now - opened);
        let timeout = Duration::from_secs(self.request.watch_seconds.into()).max(SHORTEST_WATCH);
        if self.is_watching() && lasted >= HEALTHY_STRETCH.min(timeout) {
            self.pacing.handle_healthy_watch();
            self.breaks = 0;
        }
        lasted
    }

    fn finish_list(&mut self, version: Option<String>) {
        self.phase = Phase::Watching { version };
        self.listed_before = true;
        self.unpaged = false;
        self.breaks = 0;
        self.silence = Duration::ZERO;
    }

    fn relist(&mut self) {
        self.replay.break_off();
        let streaming = self.config.initial_list_strategy == InitialListStrategy::StreamingList;
        if streaming && !self.streaming_ignored && !self.unpaged {
            self.phase = Phase::Streaming;
        } else {
            self.page_from_the_start();
        }
    }

    fn page_from_the_start(&mut self) {
        self.phase = Phase::Paging { token: None, page: PageMetadata::default() };
    }
}

#[cfg(test)]
mod tests;
