//! What one subscriber has not read yet. Writing to it never waits.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use hashbrown::{HashMap, hash_map::Entry};
use kube_client::Resource;

use super::stored::Stored;
use crate::watcher;

/// Up to this many changes wait one by one. Past it, and past twice the changed objects, they are merged by object.
const UNMERGED: usize = 256;
/// Errors that wait. Older ones give way.
const ERRORS: usize = 16;

/// One change to one object. Both sides have the same UID, and at least one is there.
pub(crate) struct Delta<K> {
    pub(crate) old: Option<Stored<K>>,
    pub(crate) new: Option<Stored<K>>,
    /// The object was there before the subscriber looked, so this is start-up work.
    pub(crate) initial: bool,
    /// A delete of an object that the subscriber never heard of.
    fleeting: bool,
}

impl<K> Clone for Delta<K> {
    fn clone(&self) -> Self {
        Self { old: self.old.clone(), new: self.new.clone(), ..*self }
    }
}

impl<K> Delta<K> {
    pub(super) fn written(old: Option<Stored<K>>, new: Stored<K>, initial: bool) -> Self {
        Self { old, new: Some(new), initial, fleeting: false }
    }

    pub(super) fn deleted(old: Stored<K>, was_cached: bool) -> Self {
        Self { old: Some(old), new: None, initial: false, fleeting: !was_cached }
    }

    /// One change that leads from before this one to after `last`.
    fn followed_by(&self, last: &Self) -> Self {
        let old = self.old.clone().filter(|_| !self.fleeting);
        if old.is_none() && last.new.is_none() {
            return Self { fleeting: true, ..last.clone() };
        }
        Self { old, new: last.new.clone(), initial: self.initial && last.initial, fleeting: false }
    }

    pub(crate) fn latest(&self) -> Option<&Stored<K>> {
        self.new.as_ref().or(self.old.as_ref())
    }
}

pub(crate) enum Mail<K> {
    Change(Delta<K>),
    /// Changes were merged, so some states of objects were passed over.
    Skipped,
    /// The first list is complete.
    Synced,
    Error(Arc<watcher::Error>),
}

pub(crate) struct Mailbox<K> {
    changes: VecDeque<Delta<K>>,
    merge_at: usize,
    /// The changes to read before `Synced`, and before `Skipped`.
    until_synced: Option<usize>,
    until_skipped: Option<usize>,
    errors: VecDeque<Arc<watcher::Error>>,
    closed: bool,
    waker: Option<Waker>,
}

impl<K> Mailbox<K> {
    pub(super) fn new(changes: VecDeque<Delta<K>>) -> Self {
        Self {
            merge_at: UNMERGED.max(2 * changes.len()),
            changes,
            until_synced: None,
            until_skipped: None,
            errors: VecDeque::new(),
            closed: false,
            waker: None,
        }
    }

    pub(super) fn push_synced(&mut self) {
        self.until_synced = Some(self.changes.len());
        self.wake();
    }

    pub(super) fn push_error(&mut self, error: Arc<watcher::Error>) {
        if self.errors.len() == ERRORS {
            self.errors.pop_front();
        }
        self.errors.push_back(error);
        self.wake();
    }

    /// No more mail comes. What waits can still be read.
    pub(super) fn close(&mut self) {
        self.closed = true;
        self.wake();
    }

    /// Closes, and drops what waits.
    pub(crate) fn discard(&mut self) {
        let waker = self.waker.take();
        *self = Self { waker, ..Self::new(VecDeque::new()) };
        self.close();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(crate) fn poll_next(&mut self, cx: &Context<'_>) -> Poll<Option<Mail<K>>> {
        if let Some(error) = self.errors.pop_front() {
            return Poll::Ready(Some(Mail::Error(error)));
        }
        if self.until_synced.take_if(|left| *left == 0).is_some() {
            return Poll::Ready(Some(Mail::Synced));
        }
        if self.until_skipped.take_if(|left| *left == 0).is_some() {
            return Poll::Ready(Some(Mail::Skipped));
        }
        if let Some(change) = self.changes.pop_front() {
            for left in [&mut self.until_synced, &mut self.until_skipped].into_iter().flatten() {
                *left -= 1;
            }
            return Poll::Ready(Some(Mail::Change(change)));
        }
        if self.closed {
            return Poll::Ready(None);
        }
        self.changes.shrink_to(16);
        self.merge_at = UNMERGED;
        self.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl<K: Resource> Mailbox<K> {
    pub(super) fn push(&mut self, change: Delta<K>) {
        if self.closed {
            return;
        }
        self.changes.push_back(change);
        if self.changes.len() > self.merge_at {
            self.merge();
        }
        self.wake();
    }

    /// Leaves one change per object, from the state that the subscriber last saw to the newest.
    fn merge(&mut self) {
        let mut positions: HashMap<_, usize> = HashMap::new();
        // For each object: the places of its first and last change.
        let mut spans: Vec<(usize, usize)> = Vec::new();
        for (place, change) in self.changes.iter().enumerate() {
            match positions.entry(change.latest().map(|stored| (stored.key(), stored.uid()))) {
                Entry::Occupied(span) => spans[*span.get()].1 = place,
                Entry::Vacant(span) => {
                    span.insert(spans.len());
                    spans.push((place, place));
                }
            }
        }
        drop(positions);
        // In the order of their last changes, so that the last word on a name is also the newest.
        spans.sort_unstable_by_key(|(_, last)| *last);
        let join = |(first, last): (usize, usize)| self.changes[first].followed_by(&self.changes[last]);
        let mut merged: VecDeque<Delta<K>> = spans.into_iter().map(join).collect();
        // Objects that came and went unseen are not bounded by the size of the cache, so only the newest stay.
        let mut excess = merged.iter().filter(|change| change.fleeting).count().saturating_sub(UNMERGED);
        merged.retain(|change| {
            let drop = change.fleeting && excess > 0;
            excess -= usize::from(drop);
            !drop
        });
        let length = merged.len();
        if length < self.changes.len() {
            self.changes = merged;
            self.until_synced = self.until_synced.map(|left| left.min(length));
            self.until_skipped = Some(self.until_skipped.map_or(length, |left| left.min(length)));
        }
        self.merge_at = UNMERGED.max(2 * self.changes.len());
    }
}
