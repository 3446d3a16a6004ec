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
}

impl<K> Clone for Delta<K> {
    fn clone(&self) -> Self {
        Self { old: self.old.clone(), new: self.new.clone(), initial: self.initial }
    }
}

impl<K> Delta<K> {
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
        if spans.len() < self.changes.len() {
            // In the order of their last changes, so that the last word on a name is also the newest.
            spans.sort_unstable_by_key(|(_, last)| *last);
            let changes = &self.changes;
            let is_fleeting = |(first, last): &(usize, usize)| {
                changes[*first].old.is_none() && changes[*last].new.is_none()
            };
            // Objects that came and went unseen are not bounded by the size of the cache. The newest stay, as deletes.
            let mut excess = spans.iter().filter(|span| is_fleeting(span)).count().saturating_sub(UNMERGED);
            let mut merged = VecDeque::with_capacity(spans.len() - excess);
            for span in &spans {
                let (first, last) = (&changes[span.0], &changes[span.1]);
                if !is_fleeting(span) {
                    let initial = first.initial && last.initial;
                    merged.push_back(Delta { old: first.old.clone(), new: last.new.clone(), initial });
                } else if excess == 0 {
                    merged.push_back(last.clone());
                } else {
                    excess -= 1;
                }
            }
            let length = merged.len();
            self.changes = merged;
            self.until_synced = self.until_synced.map(|left| left.min(length));
            self.until_skipped = Some(self.until_skipped.map_or(length, |left| left.min(length)));
        }
        self.merge_at = UNMERGED.max(2 * self.changes.len());
    }
}
