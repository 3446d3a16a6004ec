//! Shows that a server has the history which a watcher has followed, by having it send the last events again.
//!
//! The watch resumes from just before them. An unchanged server repeats them. A restored one sends others, or none.

use std::collections::VecDeque;

/// Of more deletions in a row than this, the earliest are not replayed.
const MAX_EVENTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Seen {
    pub(super) version: u128,
    pub(super) is_deletion: bool,
    /// A hash of the object.
    pub(super) content: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// No replay is under way.
    New,
    Repeated,
    /// It was the last that had to come again.
    Confirmed,
    Diverged,
}

#[derive(Debug, Default)]
pub(super) struct Replay {
    /// The latest addition or change, and the deletions since. A deletion alone proves less, since it shows only the
    /// object's former state, and a restored server may make the same one at the same version.
    recent: VecDeque<Seen>,
    /// How many of them have yet to come again.
    awaited: usize,
}

impl Replay {
    pub(super) fn is_possible(&self) -> bool {
        !self.recent.is_empty()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.awaited > 0
    }

    /// The version to watch from. `None` if there is no event to replay.
    pub(super) fn begin(&mut self) -> Option<u128> {
        // To a server, the version 0 means any.
        let start = self.recent.front()?.version.checked_sub(1).filter(|start| *start > 0)?;
        self.awaited = self.recent.len();
        Some(start)
    }

    pub(super) fn break_off(&mut self) {
        self.awaited = 0;
    }

    /// The server's history does not reach back that far. It may still hold the very last event.
    pub(super) fn handle_expiry(&mut self) {
        let too_old = self.recent.len().saturating_sub(1).max(1);
        self.recent.drain(..too_old.min(self.recent.len()));
    }

    /// `None` stands for an event whose version is no number.
    pub(super) fn handle_event(&mut self, event: Option<Seen>) -> Verdict {
        if self.is_under_way() {
            if event != Some(self.recent[self.recent.len() - self.awaited]) {
                return Verdict::Diverged;
            }
            self.awaited -= 1;
            return if self.is_under_way() { Verdict::Repeated } else { Verdict::Confirmed };
        }
        if !event.is_some_and(|event| event.is_deletion) {
            self.recent.clear();
        } else if self.recent.len() == MAX_EVENTS {
            self.recent.pop_front();
        }
        self.recent.extend(event);
        Verdict::New
    }
}
