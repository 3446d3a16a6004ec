use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::RateLimit;

pub(super) struct Limiter {
    limit: RateLimit,
    /// When every turn handed out so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Limiter {
    pub(super) fn new(limit: RateLimit) -> Self {
        Self { limit, paid_at: Mutex::new(Instant::now()) }
    }

    /// Waits for a turn. A caller that gives up returns it.
    pub(super) async fn acquire(&self) {
        let wait = self.reserve(Instant::now());
        if !wait.is_zero() {
            let refund = Refund(self);
            tokio::time::sleep(wait).await;
            std::mem::forget(refund);
        }
    }

    fn reserve(&self, now: Instant) -> Duration {
        let mut paid_at = self.paid_at.lock();
        *paid_at = now.max(*paid_at) + self.limit.interval;
        (*paid_at - now).saturating_sub(self.limit.interval.saturating_mul(self.limit.burst))
    }
}

struct Refund<'a>(&'a Limiter);

impl Drop for Refund<'_> {
    fn drop(&mut self) {
        *self.0.paid_at.lock() -= self.0.limit.interval;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_the_rest_is_spaced() {
        let limiter = Limiter::new(RateLimit::per_second(10.0, 3).unwrap());
        for quiet in [0, 60] {
            let now = Instant::now() + Duration::from_secs(quiet);
            assert_eq!([(); 5].map(|()| limiter.reserve(now).as_millis()), [0, 0, 0, 100, 200]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_give_up_cost_nothing() {
        let limiter = Limiter::new(RateLimit::per_second(1.0, 1).unwrap());
        let served = (0..100).filter_map(|_| limiter.acquire().now_or_never()).count();
        assert_eq!((served, limiter.reserve(Instant::now())), (1, Duration::from_secs(1)));
    }

    #[test]
    fn odd_rates_do_not_panic() {
        let limited =
            [0.0, -1.0, f64::NAN, f64::INFINITY, 1e-300].map(|rate| RateLimit::per_second(rate, 0).is_some());
        assert_eq!(limited, [false, false, false, true, true]);
    }
}
