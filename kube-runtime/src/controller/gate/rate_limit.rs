//! Keeps a controller from starting more than a number of runs in any stretch of time.

use std::{collections::VecDeque, num::NonZeroU32, time::Duration};

use tokio::time::Instant;

use crate::watch::backoff::deadline;

/// A token bucket would allow twice the runs in a period that begins with a full bucket, and so exceed a quota.
pub(crate) struct RateLimit {
    runs: NonZeroU32,
    period: Duration,
    /// When each run of the last period stops counting, the earliest first.
    expiries: VecDeque<Instant>,
}

impl RateLimit {
    pub(crate) fn new(runs: NonZeroU32, period: Duration) -> Self {
        Self { runs, period, expiries: VecDeque::new() }
    }

    /// When the next run may start, unless that is now.
    pub(crate) fn exhausted_until(&self, now: Instant) -> Option<Instant> {
        let is_full = self.expiries.len() >= self.runs.get() as usize;
        self.expiries.front().copied().filter(|expiry| is_full && *expiry > now)
    }

    pub(crate) fn note_run(&mut self, now: Instant) {
        while self.expiries.pop_front_if(|expiry| *expiry <= now).is_some() {}
        self.expiries.push_back(deadline(now, self.period));
    }
}
