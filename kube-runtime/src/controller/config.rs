use std::{num::NonZeroU32, time::Duration};

use crate::watch::backoff::ExponentialBackoff;

const DEFAULT_CONCURRENCY: u16 = 64;

/// How a controller runs its reconciles.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) debounce: Duration,
    /// `None` unless the program chose one.
    pub(crate) concurrency: Option<u16>,
    pub(crate) rate_limit: Option<(NonZeroU32, Duration)>,
    pub(crate) reconcile_timeout: Option<Duration>,
    pub(crate) shutdown_timeout: Duration,
    /// `None` unless the program chose one.
    pub(crate) backoff: Option<ExponentialBackoff>,
    pub(crate) waits_for_own_writes: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            debounce: Duration::ZERO,
            concurrency: None,
            rate_limit: None,
            reconcile_timeout: None,
            // Kubernetes kills a pod 30 s after SIGTERM by default, and a lease is still to be released.
            shutdown_timeout: Duration::from_secs(25),
            backoff: None,
            waits_for_own_writes: true,
        }
    }
}

impl Config {
    /// Reconciles an object only after its triggers have paused for this long, or after ten times as long if they
    /// never pause. Off by default.
    #[must_use]
    pub fn debounce(mut self, pause: Duration) -> Self {
        self.debounce = pause;
        self
    }

    /// Sets how many objects are reconciled at once: 64 by default, and 0 for no limit.
    ///
    /// The default lets a cluster of a fleet that has no reconcile start one when others have held their slots for a
    /// second, so that hung clusters cannot keep it out. A limit that is set here is never exceeded.
    #[must_use]
    pub fn concurrency(mut self, limit: u16) -> Self {
        self.concurrency = Some(limit);
        self
    }

    pub(crate) fn concurrency_limit(&self) -> usize {
        self.concurrency.unwrap_or(DEFAULT_CONCURRENCY).into()
    }

    /// Starts at most `runs` reconciles in any `period`, of all objects together. The others wait in the queue, where
    /// their triggers merge. There is no limit by default, or with 0 runs. Each replica counts for itself.
    #[must_use]
    pub fn rate_limit(mut self, runs: u32, period: Duration) -> Self {
        self.rate_limit = NonZeroU32::new(runs).map(|runs| (runs, period));
        self
    }

    /// Cancels a reconcile that takes longer than this, and retries it with backoff. There is no limit by default.
    #[must_use]
    pub fn reconcile_timeout(mut self, limit: Duration) -> Self {
        self.reconcile_timeout = Some(limit);
        self
    }

    /// Sets how long a graceful shutdown waits for running reconciles before it cancels them: 25 s by default.
    #[must_use]
    pub fn shutdown_timeout(mut self, limit: Duration) -> Self {
        self.shutdown_timeout = limit;
        self
    }

    /// Sets each object's delays after an error, a panic or a timeout. By default they double from 50 ms to 5 minutes,
    /// or are those of the [reconciler](super::Reconciler::DEFAULT_BACKOFF).
    #[must_use]
    pub fn backoff(mut self, backoff: ExponentialBackoff) -> Self {
        self.backoff = Some(backoff);
        self
    }

    /// Sets whether an object's next reconcile waits until the caches show what its earlier ones wrote, and whether a
    /// new leader or the new owner of a bucket first catches up with the server. Both are on by default.
    ///
    /// Turn it off for a mock server that shows its writes neither in watches nor in later lists. `prune` then keeps each cluster in the
    /// owner's record of where its children may be.
    #[must_use]
    pub fn wait_for_own_writes(mut self, waits: bool) -> Self {
        self.waits_for_own_writes = waits;
        self
    }
}
