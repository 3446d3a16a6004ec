//! How long a watcher waits after a fault.
//!
//! Asking a server that is down costs it nothing, so those delays stay short and its return is noticed soon. A server
//! that refuses has had to read the request, and one that makes us list again has had to serve a whole list, so those
//! delays grow longer.

use std::time::Duration;

use tokio::time::Instant;

use crate::watch::backoff::{Backoff, ExponentialBackoff};

/// A server that is starting refuses requests until it has loaded its roles. It gets this long after an outage.
pub(super) const START_UP: Duration = Duration::from_secs(60);
/// A watch that is cut again within this time waits before it resumes.
const BETWEEN_CUTS: Duration = Duration::from_secs(10);
/// Expiries without a healthy watch in between, after which the user hears of them.
const ROUTINE_EXPIRIES: u32 = 4;
const REFUSAL_DELAYS: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(800), Duration::from_secs(30));
/// How often a server is asked for an optional kind that it does not serve. That costs it no more than a 404.
const UNSERVED_POLL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Pacing {
    not_before: Option<Instant>,
    outage_delays: ExponentialBackoff,
    refusal_delays: ExponentialBackoff,
    last_outage: Option<Instant>,
    last_cut: Option<Instant>,
    /// Expired versions since the last healthy watch.
    expiries: u32,
}

impl Pacing {
    pub(super) fn new() -> Self {
        Self {
            not_before: None,
            outage_delays: ExponentialBackoff::default(),
            refusal_delays: REFUSAL_DELAYS,
            last_outage: None,
            last_cut: None,
            expiries: 0,
        }
    }

    /// The earliest time for the next request.
    pub(super) fn not_before(&self) -> Option<Instant> {
        self.not_before
    }

    pub(super) fn handle_request(&mut self) {
        self.not_before = None;
    }

    pub(super) fn handle_response(&mut self) {
        self.outage_delays.reset();
    }

    /// A watch has worked for long enough to forgive earlier faults.
    pub(super) fn handle_healthy_watch(&mut self) {
        self.refusal_delays.reset();
        self.expiries = 0;
    }

    /// The server could not be reached.
    pub(super) fn handle_outage(&mut self, now: Instant) {
        // A server that restarts forgets its history, so the next expiry is routine again.
        self.expiries = 0;
        self.last_outage = Some(now);
        self.not_before = Some(now + self.outage_delays.next_delay());
    }

    /// The server answered, but not with what was asked for.
    pub(super) fn handle_refusal(&mut self, now: Instant) {
        let may_be_starting = self.last_outage.is_some_and(|outage| now - outage < START_UP);
        if may_be_starting {
            self.wait_briefly(now);
        } else {
            self.not_before = Some(now + self.refusal_delays.next_delay());
        }
    }

    /// The server does not serve an optional kind.
    pub(super) fn handle_unserved(&mut self, now: Instant) {
        self.handle_healthy_watch();
        self.not_before = Some(now + UNSERVED_POLL);
    }

    /// A watch worked until its connection went. Nobody refused it, so it resumes at once, unless that keeps happening.
    pub(super) fn handle_cut(&mut self, now: Instant) {
        if self.last_cut.replace(now).is_some_and(|last| now - last < BETWEEN_CUTS) {
            self.wait_briefly(now);
        }
    }

    /// The delay grows, but stays as short as in an outage.
    fn wait_briefly(&mut self, now: Instant) {
        let longest = self.outage_delays.delay_after(u32::MAX);
        self.not_before = Some(now + self.refusal_delays.next_delay().min(longest));
    }

    /// A version or a continue token has expired. Returns whether that has stopped being routine.
    pub(super) fn handle_expiry(&mut self, now: Instant) -> bool {
        // The first expiry is followed by a list at once.
        let earlier_waits = self.expiries.checked_sub(1);
        self.not_before = earlier_waits.map(|waits| now + REFUSAL_DELAYS.delay_after(waits));
        self.expiries = self.expiries.saturating_add(1);
        self.expiries > ROUTINE_EXPIRIES
    }
}
