//! How long a request may wait for the server.
//!
//! Only waiting counts. The clock stops when data is ready, however long the caller then takes to fetch it.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use futures::task::AtomicWaker;
use http::Uri;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};

use crate::{Config, Error, Result};

/// How long after its `timeoutSeconds` a silent watch is given up.
const WATCH_GRACE: Duration = Duration::from_secs(15);
/// The longest that an API server with default settings keeps a watch that states no timeout.
const LONGEST_WATCH: Duration = Duration::from_secs(3600);

/// What a request is, as far as deadlines and the rate limit care.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RequestKind {
    /// Any request with a bounded response.
    Call,
    /// A log that ends, but may be of any length.
    Log,
    /// A followed log, which may be silent for any time.
    Follow,
    Watch {
        lifetime: Duration,
    },
}

impl RequestKind {
    pub(super) fn of(uri: &Uri) -> Self {
        let parameter =
            |name: &str| uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let is_set = |name| matches!(parameter(name), Some("true" | "1"));
        if is_set("watch") {
            let seconds = parameter("timeoutSeconds").and_then(|text| text.parse().ok()).filter(|&n| n > 0);
            Self::Watch { lifetime: seconds.map_or(LONGEST_WATCH, Duration::from_secs) }
        } else if is_set("follow") {
            Self::Follow
        } else if is_pod_log(uri.path()) {
            Self::Log
        } else {
            Self::Call
        }
    }
}

/// Whether a path ends in `/pods/<name>/log`.
fn is_pod_log(path: &str) -> bool {
    let mut from_the_end = path.rsplit('/');
    from_the_end.next() == Some("log") && from_the_end.nth(1) == Some("pods")
}

/// The configured timeouts, with `Duration::MAX` for none.
#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    call: Duration,
    read: Duration,
    watch_idle: Option<Duration>,
}

impl Timeouts {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            call: config.call_timeout.unwrap_or(Duration::MAX),
            read: config.read_timeout.unwrap_or(Duration::MAX),
            watch_idle: config.watch_idle_timeout,
        }
    }

    /// The deadline for getting a response's headers.
    pub(super) fn start(self) -> Deadline {
        Deadline {
            total: Budget::new(self.call),
            silence: Budget::new(self.read),
            waiting_since: None,
            timer: Box::pin(tokio::time::sleep(Duration::MAX)),
            timing_waker: Arc::default(),
        }
    }

    /// Adapts a deadline to the body that follows the headers.
    pub(super) fn enter_body(self, deadline: &mut Deadline, kind: RequestKind) {
        let silence = match kind {
            RequestKind::Call => return,
            RequestKind::Log => self.call,
            RequestKind::Follow => Duration::MAX,
            RequestKind::Watch { lifetime } => {
                self.watch_idle.unwrap_or(lifetime.saturating_add(WATCH_GRACE))
            }
        };
        deadline.total = Budget::new(Duration::MAX);
        deadline.silence = Budget::new(silence.min(self.read));
    }
}

#[derive(Clone, Copy)]
struct Budget {
    limit: Duration,
    left: Duration,
}

impl Budget {
    fn new(limit: Duration) -> Self {
        Self { limit, left: limit }
    }
}

pub(super) struct Deadline {
    /// For all waits together.
    total: Budget,
    /// For one wait. It is refilled whenever data arrives.
    silence: Budget,
    waiting_since: Option<Instant>,
    timer: Pin<Box<Sleep>>,
    timing_waker: Arc<TimingWaker>,
}

impl Deadline {
    pub(super) async fn wait<F: Future>(&mut self, future: F) -> Result<F::Output> {
        let mut future = pin!(future);
        poll_fn(|cx| self.poll(cx, |cx| future.as_mut().poll(cx))).await
    }

    /// Polls something that waits for the server, and fails once that has used up a budget.
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T>> {
        if self.total.limit == Duration::MAX {
            return self.poll_for_silence(cx, poll);
        }
        let now = Instant::now();
        let woken_at = self.timing_waker.woken_at.lock().take();
        if let Some(since) = self.waiting_since.take() {
            let waited = woken_at.unwrap_or(now).saturating_duration_since(since);
            self.total.left = self.total.left.saturating_sub(waited);
            self.silence.left = self.silence.left.saturating_sub(waited);
        }

        self.timing_waker.task.register(cx.waker());
        let waker = Waker::from(self.timing_waker.clone());
        if let Poll::Ready(value) = poll(&mut Context::from_waker(&waker)) {
            self.silence.left = self.silence.limit;
            return Poll::Ready(Ok(value));
        }

        self.waiting_since = Some(now);
        let nearest = if self.total.left <= self.silence.left { self.total } else { self.silence };
        if nearest.left.is_zero() {
            return Poll::Ready(Err(Error::timed_out(nearest.limit)));
        }
        self.set_timer(now, nearest.left);
        self.timer.as_mut().poll(cx).map(|()| Err(Error::timed_out(nearest.limit)))
    }

    /// The cheap path, which each watch event takes. Without a total budget, the time at which data arrived is not needed.
    fn poll_for_silence<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T>> {
        if let Poll::Ready(value) = poll(cx) {
            self.waiting_since = None;
            return Poll::Ready(Ok(value));
        }
        if self.waiting_since.is_none() {
            let now = Instant::now();
            self.waiting_since = Some(now);
            self.set_timer(now, self.silence.limit);
        }
        self.timer.as_mut().poll(cx).map(|()| Err(Error::timed_out(self.silence.limit)))
    }

    fn set_timer(&mut self, now: Instant, delay: Duration) {
        // The timer cannot count to `Duration::MAX`.
        self.timer.as_mut().reset(now + delay.min(Duration::from_secs(u32::MAX.into())));
    }
}

/// A waker that notes when it was first woken. That is when the wait for the server ended, however late the next poll is.
#[derive(Default)]
struct TimingWaker {
    woken_at: Mutex<Option<Instant>>,
    task: AtomicWaker,
}

impl Wake for TimingWaker {
    fn wake(self: Arc<Self>) {
        self.woken_at.lock().get_or_insert_with(Instant::now);
        self.task.wake();
    }
}

#[cfg(test)]
mod tests {
    use tokio::{sync::oneshot, time::sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn deadline_for(uri: &'static str) -> Deadline {
        let timeouts = Timeouts::new(&Config::new(Uri::default()));
        let mut deadline = timeouts.start();
        timeouts.enter_body(&mut deadline, RequestKind::of(&Uri::from_static(uri)));
        deadline
    }

    #[tokio::test(start_paused = true)]
    async fn each_kind_of_request_has_its_own_patience() {
        for (uri, seconds) in [
            ("/api/v1/pods", Some(70)),
            ("/api/v1/pods?watch=false&timeoutSeconds=500", Some(70)),
            ("/api/v1/pods?labelSelector=watch%3Dtrue&xwatch=true", Some(70)),
            ("/api/v1/pods?watch=true&timeoutSeconds=500", Some(515)),
            ("/api/v1/pods?watch=1", Some(3615)),
            ("/api/v1/pods?watch=true&timeoutSeconds=18446744073709551615", None),
            ("/api/v1/namespaces/a/pods/b/log", Some(70)),
            ("/api/v1/namespaces/a/pods/b/log?follow=true", None),
        ] {
            let start = Instant::now();
            let outcome = deadline_for(uri).wait(sleep(86_400 * SECOND)).await;
            assert_eq!(outcome.err().map(|_| start.elapsed().as_secs()), seconds, "{uri}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_uses_up_a_call_but_not_a_watch_or_a_log() {
        for (uri, chunks) in [("/pods", 2), ("/pods?watch=true&timeoutSeconds=20", 10), ("/pods/b/log", 10)] {
            let mut deadline = deadline_for(uri);
            let mut read = 0;
            while read < 10 && deadline.wait(sleep(30 * SECOND)).await.is_ok() {
                read += 1;
            }
            assert_eq!(read, chunks, "{uri}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn time_in_which_data_waits_for_the_caller_is_free() {
        let mut deadline = deadline_for("/pods");
        let (data, received) = oneshot::channel();
        {
            let mut reading = pin!(deadline.wait(received));
            assert!(futures::poll!(&mut reading).is_pending());
            sleep(10 * SECOND).await;
            data.send(()).unwrap();
            sleep(1000 * SECOND).await;
            reading.await.unwrap().unwrap();
        }
        sleep(1000 * SECOND).await;
        assert!(deadline.wait(sleep(59 * SECOND)).await.is_ok());
        assert!(deadline.wait(sleep(2 * SECOND)).await.is_err());
    }
}
