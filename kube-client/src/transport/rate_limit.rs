//! A token bucket, in which each caller reserves its token and then sleeps until that is due.
//!
//! Waiters do not depend on each other, so one that is never polled again holds up nobody.
//!
//! A token is known by the time at which the bucket will have earned it. These times are an interval apart or more, and
//! no two callers hold the same one: that is why the rate holds. A waiter that gives up frees its own token, and no other.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::RateLimit;

pub(super) struct RateLimiter {
    limit: RateLimit,
    bucket: Mutex<Bucket>,
}

struct Bucket {
    /// The latest token that is reserved or used. From this time on the bucket is full.
    last_token: Instant,
    /// Tokens before `last_token` whose waiters gave up. They are handed out first, so there are never more of them than
    /// there were waiters at one time.
    freed: BTreeSet<Instant>,
}

struct Reservation {
    token: Instant,
    wait: Duration,
}

impl RateLimiter {
    pub(super) fn new(limit: RateLimit) -> Self {
        let bucket = Bucket { last_token: Instant::now(), freed: BTreeSet::new() };
        Self { limit, bucket: Mutex::new(bucket) }
    }

    /// Waits for a token. Dropping the future frees the token for another caller.
    pub(super) async fn acquire(&self) {
        let Reservation { token, wait } = self.reserve(Instant::now());
        if !wait.is_zero() {
            let guard = FreeOnDrop { limiter: self, token };
            tokio::time::sleep(wait).await;
            std::mem::forget(guard);
        }
    }

    fn reserve(&self, now: Instant) -> Reservation {
        // A token may be used this long before it is earned, which is what allows a burst.
        let head_start = self.limit.interval.saturating_mul(self.limit.burst);
        let mut bucket = self.bucket.lock();
        while let Some(token) = bucket.freed.pop_first() {
            // A token that is overdue is discarded. Used now, it would come too close to the next one.
            if let Some(wait) = token.saturating_duration_since(now).checked_sub(head_start) {
                return Reservation { token, wait };
            }
        }
        let token = now.max(bucket.last_token) + self.limit.interval;
        bucket.last_token = token;
        Reservation { token, wait: (token - now).saturating_sub(head_start) }
    }

    fn free(&self, token: Instant) {
        let mut bucket = self.bucket.lock();
        bucket.freed.insert(token);
        // Freed tokens at the end of the line go back into the bucket.
        while bucket.freed.last() == Some(&bucket.last_token) {
            bucket.freed.pop_last();
            bucket.last_token -= self.limit.interval;
        }
    }
}

struct FreeOnDrop<'a> {
    limiter: &'a RateLimiter,
    token: Instant,
}

impl Drop for FreeOnDrop<'_> {
    fn drop(&mut self) {
        self.limiter.free(self.token);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_the_rest_is_spaced() {
        let limiter = RateLimiter::new(RateLimit::per_second(10.0, 3).unwrap());
        for quiet in [0, 60] {
            let now = Instant::now() + Duration::from_secs(quiet);
            assert_eq!([(); 5].map(|()| limiter.reserve(now).wait.as_millis()), [0, 0, 0, 100, 200]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_give_up_cost_nothing() {
        let limiter = RateLimiter::new(RateLimit::per_second(1.0, 1).unwrap());
        let served = (0..100).filter_map(|_| limiter.acquire().now_or_never()).count();
        assert_eq!((served, limiter.reserve(Instant::now()).wait), (1, Duration::from_secs(1)));
    }

    /// Callers arrive and give up at random. Any stretch of time may see the burst, and what is earned within it.
    #[tokio::test(start_paused = true)]
    async fn the_rate_holds_whichever_waiters_give_up() {
        let mut random = fastrand::Rng::with_seed(1);
        for burst in [1, 2, 5].repeat(20) {
            let limiter = RateLimiter::new(RateLimit::per_second(10.0, burst).unwrap());
            let callers = (0..100).map(|_| {
                let arrival = Duration::from_millis(random.u64(..3000));
                let patience = Duration::from_millis(if random.bool() { random.u64(..500) } else { 60_000 });
                let limiter = &limiter;
                async move {
                    tokio::time::sleep(arrival).await;
                    tokio::time::timeout(patience, limiter.acquire()).await.ok().map(|()| Instant::now())
                }
            });
            let mut served: Vec<_> = futures::future::join_all(callers).await.into_iter().flatten().collect();
            served.sort();
            assert!(served.len() > 30);
            for (index, first) in served.iter().enumerate() {
                for (count, last) in (1..).zip(&served[index..]) {
                    let earned = (*last - *first).as_millis() / 100;
                    assert!(count <= u128::from(burst) + earned, "{count} in {:?}", *last - *first);
                }
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_freed_token_is_handed_out_once_and_the_last_ones_refill_the_bucket() {
        let limiter = RateLimiter::new(RateLimit::per_second(1.0, 2).unwrap());
        let now = Instant::now();
        let reservations = [(); 6].map(|()| limiter.reserve(now));
        limiter.free(reservations[3].token);
        let newcomers = [(); 2].map(|()| limiter.reserve(now));
        assert_eq!(newcomers.each_ref().map(|reservation| reservation.wait.as_secs()), [2, 5]);

        for index in [2, 4, 5] {
            limiter.free(reservations[index].token);
        }
        for reservation in newcomers {
            limiter.free(reservation.token);
        }
        let later = now + Duration::from_secs(2);
        assert_eq!([(); 3].map(|()| limiter.reserve(later).wait.as_secs()), [0, 0, 1]);
    }

    #[test]
    fn odd_rates_do_not_panic() {
        let limited =
            [0.0, -1.0, f64::NAN, f64::INFINITY, 1e-300].map(|rate| RateLimit::per_second(rate, 0).is_some());
        assert_eq!(limited, [false, false, false, true, true]);
    }
}
