//! When a watcher doubts that the server still has the history which it has followed.
//!
//! A server that was restored from a backup hands out the same resourceVersions again, for other changes. It accepts
//! a watch from our version without complaint: it stays silent until it gets there, and never mentions what differs.
//! A restore takes the server down, so every interruption raises a doubt. One of two things lays it to rest:
//!
//! - a [replay](super::replay) of the last event, which costs no request;
//! - where that is impossible, a [check](super::check) beside the open watch. It comes after a random delay, so that
//!   many watchers do not make theirs at once. The delay doubles while interruptions keep coming.

use std::time::Duration;

use tokio::time::Instant;

use super::check::Depth;
use crate::watch::backoff::{Backoff, ExponentialBackoff};

/// A server cannot be stopped, restored and started in much less than this.
pub(super) const RESTART: Duration = Duration::from_secs(4);
pub(super) const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// An interruption this long after the one before starts again from the first delay.
const CALM: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Doubts {
    /// Something was interrupted since the latest list began, and neither a replay nor a check has taken that up.
    is_open: bool,
    /// Since when the server has not answered.
    down_since: Option<Instant>,
    /// Whether it was down for long enough to have been restored.
    was_down_for_long: bool,
    glance_due: Option<Instant>,
    check_due: Option<Instant>,
    last_scheduled: Option<Instant>,
    delays: ExponentialBackoff,
}

impl Doubts {
    pub(super) fn new() -> Self {
        Self {
            is_open: false,
            down_since: None,
            was_down_for_long: false,
            glance_due: None,
            check_due: None,
            last_scheduled: None,
            delays: ExponentialBackoff::new(FIRST_DELAY, LONGEST_DELAY),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(super) fn next_check(&self) -> Option<(Instant, Depth)> {
        let glance = self.glance_due.map(|due| (due, Depth::Glance));
        glance.or(self.check_due.map(|due| (due, Depth::Whole)))
    }

    pub(super) fn handle_interruption(&mut self) {
        self.is_open = true;
    }

    /// The server has not answered a request that was sent at `since`.
    pub(super) fn handle_outage(&mut self, since: Instant) {
        self.is_open = true;
        self.down_since.get_or_insert(since);
    }

    /// The server began to answer a request that was `sent` then. The client's own retries can hide a restart.
    pub(super) fn handle_response(&mut self, sent: Instant, now: Instant) {
        self.was_down_for_long |= now - self.down_since.take().unwrap_or(sent) >= RESTART;
        self.is_open |= self.was_down_for_long;
    }

    /// Watches have been silent for so long that they may be ahead of the server.
    pub(super) fn handle_silence(&mut self, now: Instant) {
        self.glance_due = Some(now);
    }

    /// The server has shown that it has the history up to our last event. A check that is due stays so, as that event
    /// may be from after a restore.
    pub(super) fn handle_replay(&mut self) {
        (self.is_open, self.was_down_for_long) = (false, false);
    }

    /// A list begins, which answers for all earlier interruptions.
    pub(super) fn handle_list_start(&mut self) {
        self.handle_replay();
        (self.glance_due, self.check_due) = (None, None);
    }

    /// A watch has opened that replays nothing.
    pub(super) fn handle_watch_start(&mut self, now: Instant) {
        if self.was_down_for_long {
            self.glance_due = Some(now);
        }
        if self.is_open {
            self.schedule_check(now);
        }
        self.handle_replay();
    }

    pub(super) fn handle_check_start(&mut self, depth: Depth) {
        match depth {
            Depth::Glance => self.glance_due = None,
            Depth::Whole => self.check_due = None,
        }
    }

    pub(super) fn schedule_check(&mut self, now: Instant) {
        if self.check_due.is_none() {
            self.check_due = Some(self.after_delay(now));
        }
    }

    /// A random time, later with each call until things have calmed down.
    pub(super) fn after_delay(&mut self, now: Instant) -> Instant {
        if self.last_scheduled.is_some_and(|last| now - last >= CALM) {
            self.delays.reset();
        }
        self.last_scheduled = Some(now);
        now + self.delays.next_delay().mul_f64(0.3 + 0.7 * fastrand::f64())
    }
}
