//! Lets a cache ask its watcher for a new list, and know how recent a list is.
//!
//! A list shows every write that was answered before the list was asked for. That holds whatever the selectors, and on
//! servers whose versions cannot be compared.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    task::Waker,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::watch::{moment::Moment, presence::Presence};

#[derive(Default)]
pub(crate) struct ListControl {
    presence: Presence,
    moments: Mutex<Moments>,
    /// Whether `wanted` has changed since the watcher last looked.
    has_news: AtomicBool,
    watcher: AtomicWaker,
}

#[derive(Default)]
struct Moments {
    /// When the latest list was asked for, which may still be under way.
    asked: Option<Moment>,
    /// Someone needs a list that was asked for after this.
    wanted: Option<Moment>,
    /// Reconciles have gone on without a list that was asked for after this.
    overdue: Option<Moment>,
    /// When a watch last ended before its time.
    interrupted: Option<Moment>,
}

impl ListControl {
    pub(crate) fn new(presence: Presence) -> Self {
        Self { presence, ..Self::default() }
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.presence == Presence::Optional
    }

    pub(crate) fn asked(&self) -> Option<Moment> {
        self.moments.lock().asked
    }

    pub(crate) fn wanted(&self) -> Option<Moment> {
        self.moments.lock().wanted
    }

    pub(crate) fn overdue(&self) -> Option<Moment> {
        self.moments.lock().overdue
    }

    pub(crate) fn note_overdue(&self, since: Moment) {
        let mut moments = self.moments.lock();
        moments.overdue = moments.overdue.max(Some(since));
    }

    /// When the watcher last asked for a list, or had a watch end before its time.
    pub(crate) fn restarted(&self) -> Option<Moment> {
        let moments = self.moments.lock();
        moments.asked.max(moments.interrupted)
    }

    pub(super) fn note_interruption(&self) {
        self.moments.lock().interrupted = Some(Moment::now());
    }

    /// Has the watcher list again, unless its latest list was asked for after `since`.
    pub(crate) fn want_list_after(&self, since: Moment) {
        let mut moments = self.moments.lock();
        if moments.wanted < Some(since) {
            moments.wanted = Some(since);
            self.has_news.store(true, Ordering::SeqCst);
            self.watcher.wake();
        }
    }

    pub(super) fn note_asked(&self, moment: Moment) {
        self.moments.lock().asked = Some(moment);
    }

    /// Whether a new list is wanted. It says so once for each wish, so that a refused list is not repeated at once.
    pub(super) fn take_wish(&self) -> bool {
        if !self.has_news.load(Ordering::SeqCst) {
            return false;
        }
        let moments = self.moments.lock();
        self.has_news.store(false, Ordering::SeqCst);
        moments.asked < moments.wanted
    }

    pub(super) fn wake_on_wish(&self, waker: &Waker) {
        self.watcher.register(waker);
    }
}
