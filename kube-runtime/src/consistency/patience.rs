//! How long a cache is waited for.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    cache::{AnyCache, Progress},
    watch::moment::Moment,
};

/// A watch that brings nothing for this long gives way to a list.
const SILENT_WATCH: Duration = Duration::from_secs(5);
/// So does one that is this far behind. A list would only add to the load on a watch that is merely slow.
const SLOW_WATCH: Duration = Duration::from_secs(30);
/// A list that brings objects is overdue after this long.
const SLOW_LIST: Duration = Duration::from_secs(120);

/// The watch gets this long between two lists that settle writes, so that a run of failures cannot make them endless.
const BETWEEN_LISTS: Duration = Duration::from_secs(5);

/// Where a cache is, as seen from the object that waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distance {
    SameCluster,
    /// A cluster that hangs must not hold up the work of another for long.
    OtherCluster,
}

impl Distance {
    /// How long a list may bring nothing.
    fn silent_list(self) -> Duration {
        Duration::from_secs(if self == Self::SameCluster { 30 } else { 5 })
    }
}

/// What became of a controller's waits so far.
#[derive(Default)]
pub(crate) struct WaitCounts {
    pub(crate) relists: AtomicU64,
    pub(crate) given_up: AtomicU64,
}

impl WaitCounts {
    /// Asks a cache for a list from after `since`. Returns false if it has no watcher to ask.
    fn ask_for_list(&self, cache: &dyn AnyCache, since: Moment) -> bool {
        let Some(control) = cache.progress().control else { return false };
        if control.wanted() < Some(since) {
            // The present moment covers the other objects that wait for this cache too.
            control.want_list_after(Moment::now());
            self.relists.fetch_add(1, Ordering::Relaxed);
        }
        true
    }

    /// Waits for a list from after `since`, for a write that nothing else can settle.
    pub(super) async fn settle_by_list(&self, cache: &dyn AnyCache, since: Moment) {
        let ask_in_turn = async {
            loop {
                let progress = cache.progress();
                let rested = progress.list_ended.map(|ended| ended + BETWEEN_LISTS);
                if progress.is_amid_list && !progress.is_closed {
                    list_ends(cache, progress.list_ended).await;
                } else if let Some(rested) = rested.filter(|rested| *rested > Instant::now()) {
                    sleep_until(rested).await;
                } else if self.ask_for_list(cache, since) {
                    std::future::pending::<()>().await;
                } else {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            () = listed_after(cache, since) => {}
            () = ask_in_turn => {}
        }
    }

    /// Completes when a cache has had all its time to show the writes up to `since`: first its watch, and then a list.
    pub(super) async fn patience_ends(&self, cache: &dyn AnyCache, since: Moment, distance: Distance) {
        let start = Instant::now();
        while start.elapsed() < SLOW_LIST {
            let list_ended = cache.progress().list_ended;
            overdue(cache, SILENT_WATCH, SLOW_WATCH).await;
            // The watch that follows a list has yet to have its turn. To list again now would never let it open.
            let progress = cache.progress();
            if progress.list_ended != list_ended {
                continue;
            }
            if !progress.is_listing() {
                break;
            }
            tokio::select! {
                biased;
                () = list_ends(cache, list_ended) => {}
                () = list_is_overdue(cache, distance) => {
                    self.ask_for_list(cache, since);
                    return;
                }
            }
        }
        tracing::debug!("a write has not reached a cache, which is listed again");
        if self.ask_for_list(cache, since) {
            list_is_overdue(cache, distance).await;
        }
    }

    /// Lets reconciles go on without the writes up to `since`. Until the cache has them, none may create such an object.
    pub(super) fn give_up(&self, cache: &dyn AnyCache, since: Moment, watch: &str) {
        cache.progress().control.iter().for_each(|control| control.note_overdue(since));
        self.given_up.fetch_add(1, Ordering::Relaxed);
        tracing::warn!(watch, "a cache has not caught up in time, so reconciles go on without it");
    }
}

pub(super) async fn list_is_overdue(cache: &dyn AnyCache, distance: Distance) {
    overdue(cache, distance.silent_list(), SLOW_LIST).await;
}

/// Completes when nothing has arrived for a stretch of `silence`, and after `longest` in any case.
async fn overdue(cache: &dyn AnyCache, silence: Duration, longest: Duration) {
    let start = Instant::now();
    loop {
        let arrivals = cache.progress().arrivals;
        sleep(silence).await;
        if cache.progress().arrivals == arrivals || start.elapsed() >= longest {
            return;
        }
    }
}

/// Completes when the cache has finished a list that was asked for after `since`, or has closed.
pub(super) async fn listed_after(cache: &dyn AnyCache, since: Moment) {
    after_a_list(cache, |progress| progress.was_listed_after(since)).await;
}

/// Completes when the cache has finished a later list than the one that ended at `last`, or has closed.
async fn list_ends(cache: &dyn AnyCache, last: Option<Instant>) {
    after_a_list(cache, |progress| progress.list_ended != last).await;
}

/// Completes when `holds` does, which is asked now and at the end of each list, or when the cache has closed.
pub(crate) async fn after_a_list(cache: &dyn AnyCache, holds: impl Fn(&Progress) -> bool) {
    // Every follower hears of the end of a list.
    let follower = cache.follow((None, ""));
    loop {
        let change = follower.next_change();
        let progress = cache.progress();
        if progress.is_closed || holds(&progress) {
            return;
        }
        change.await;
    }
}
