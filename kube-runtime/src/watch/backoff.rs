//! Delays between attempts.

use std::time::Duration;

/// A source of delays for [`WatchStreamExt::backoff`](crate::WatchStreamExt::backoff).
///
/// Each failure takes one item. `None` gives up and ends the stream.
pub trait Backoff: Iterator<Item = Duration> + Send + Sync + Unpin {
    /// Starts again from the first delay. Called after a success.
    fn reset(&mut self);
}

impl<B: Backoff + ?Sized> Backoff for Box<B> {
    fn reset(&mut self) {
        (**self).reset();
    }
}

/// Delays that double up to a cap, and never give up.
///
/// Each delay is shortened at random by up to a quarter, so that clients that failed together do not return
/// together. The default goes from 0.8 s to 5 s.
#[derive(Clone, Debug)]
pub struct ExponentialBackoff {
    first: Duration,
    cap: Duration,
    failures: u32,
}

impl ExponentialBackoff {
    /// Delays from `first` up to `cap`.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap, failures: 0 }
    }

    /// The delay after one more failure.
    pub(crate) fn next_delay(&mut self) -> Duration {
        let delay = self.delay_after(self.failures);
        self.failures = self.failures.saturating_add(1);
        delay
    }

    /// The delay that follows `earlier` delays.
    #[doc(hidden)]
    pub fn delay_after(&self, earlier: u32) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.cap);
        full - (full / 4).mul_f64(fastrand::f64())
    }
}

impl Default for ExponentialBackoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(800), Duration::from_secs(5))
    }
}

impl Iterator for ExponentialBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.next_delay())
    }
}

impl Backoff for ExponentialBackoff {
    fn reset(&mut self) {
        self.failures = 0;
    }
}

/// The longest wait that is scheduled. `Instant` panics when a sum overflows.
const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The time `delay` after `now`, or a year after it if that is sooner.
pub(crate) fn deadline(now: tokio::time::Instant, delay: Duration) -> tokio::time::Instant {
    now + delay.min(LONGEST_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_reset() {
        let mut backoff = ExponentialBackoff::new(Duration::from_secs(4), Duration::from_secs(20));
        for full in [4, 8, 16, 20, 20].map(Duration::from_secs) {
            assert!((full * 3 / 4..=full).contains(&backoff.next_delay()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= Duration::from_secs(4));
    }

    #[test]
    fn extreme_values_do_not_overflow() {
        let backoff = ExponentialBackoff::new(Duration::MAX, Duration::MAX);
        assert!(backoff.delay_after(u32::MAX) > LONGEST_DELAY);
    }
}
