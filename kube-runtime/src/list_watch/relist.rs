//! When a watcher lists again although the server would let it resume.
//!
//! A server that was restored from a backup hands out the same resourceVersions again, for other changes. It accepts
//! a watch from our version without complaint: it stays silent until it gets there, and never mentions what differs.
//! Only a new list shows that. A restore takes the server down, so every interruption is followed by a list:
//!
//! - after an outage that was long enough for a restart, at once;
//! - after any other, a little later, while the resumed watch keeps the cache current. That delay doubles while
//!   interruptions keep coming, so a flaky network does not turn the watcher into a poller.
//!
//! A server that is merely busy must not be asked for list after list. So a list that it turns away is put off while
//! the watch goes on, and only the first of several slow lists in a row is confirmed by another.

use std::time::Duration;

use tokio::time::Instant;

use crate::backoff::{Backoff, ExponentialBackoff};

/// A server cannot be stopped, restored and started in much less than this.
pub(super) const RESTART: Duration = Duration::from_secs(4);
pub(super) const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// An interruption this long after the one before starts again from the first delay.
const CALM: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct RelistSchedule {
    /// Something was interrupted since the latest list began, and no list is scheduled for it yet.
    interrupted: bool,
    /// Since when the server has not answered.
    down_since: Option<Instant>,
    due: Option<Instant>,
    last_scheduled: Option<Instant>,
    delays: ExponentialBackoff,
    /// Whether a later page of the latest list was slow in coming.
    list_was_slow: bool,
    previous_list_was_slow: bool,
}

impl RelistSchedule {
    pub(super) fn new() -> Self {
        Self {
            interrupted: false,
            down_since: None,
            due: None,
            last_scheduled: None,
            delays: ExponentialBackoff::new(FIRST_DELAY, LONGEST_DELAY),
            list_was_slow: false,
            previous_list_was_slow: false,
        }
    }

    /// When an open watch should give way to a list.
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Whether a list should take the place of the next watch.
    pub(super) fn is_due(&self, now: Instant) -> bool {
        let was_down_for_long = self.down_since.is_some_and(|since| now - since >= RESTART);
        was_down_for_long || self.due.is_some_and(|due| due <= now)
    }

    pub(super) fn make_due(&mut self, now: Instant) {
        self.due = Some(now);
    }

    pub(super) fn handle_interruption(&mut self) {
        self.interrupted = true;
    }

    /// The server has not answered a request that was sent at `since`.
    pub(super) fn handle_outage(&mut self, since: Instant) {
        self.interrupted = true;
        self.down_since.get_or_insert(since);
    }

    /// The server began to answer after this long. The client's own retries can hide a restart in that time.
    pub(super) fn handle_response(&mut self, took: Duration) {
        self.down_since = None;
        self.interrupted |= took >= RESTART;
    }

    /// As [`handle_response`](Self::handle_response), for a page after the first.
    pub(super) fn handle_later_page(&mut self, took: Duration) {
        self.down_since = None;
        if took >= RESTART {
            self.handle_slow_page();
        }
    }

    pub(super) fn handle_slow_page(&mut self) {
        self.list_was_slow = true;
        self.interrupted |= !self.previous_list_was_slow;
    }

    /// A list begins, which answers for all earlier interruptions.
    pub(super) fn handle_list_start(&mut self) {
        self.interrupted = false;
        self.due = None;
        self.previous_list_was_slow = std::mem::take(&mut self.list_was_slow);
    }

    /// The list that was due could not begin. The next watch schedules it again, with a longer delay.
    pub(super) fn postpone(&mut self) {
        self.interrupted = true;
        self.due = None;
    }

    /// The delay counts from the start of a watch, so that lists never follow each other without one.
    pub(super) fn handle_watch_start(&mut self, now: Instant) {
        if !std::mem::take(&mut self.interrupted) || self.due.is_some() {
            return;
        }
        if self.last_scheduled.is_some_and(|last| now - last >= CALM) {
            self.delays.reset();
        }
        self.last_scheduled = Some(now);
        self.due = Some(now + self.delays.next_delay());
    }
}
