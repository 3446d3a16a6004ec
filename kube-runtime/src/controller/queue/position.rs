//! Where an object is in the queue, for someone who asks why it does not run.

use std::hash::Hash;

use tokio::time::Instant;

use super::{Alarm, Key, Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    /// Nothing is planned.
    Idle,
    Running,
    Debounce(Instant),
    Requeue(Instant),
    Retry(Instant),
    Held,
    /// It is ready, and its cluster is closed.
    Closed,
    Ready,
}

impl<C: Copy + Ord + Hash> Queue<C> {
    /// Also gives since when a run has been wanted.
    pub(crate) fn position(&self, key: &Key<C>) -> (Position, Option<Instant>) {
        let Some(id) = self.find(self.by_key.hash(key), key) else { return (Position::Idle, None) };
        let entry = &self.entries[id];
        let position = match entry.alarm {
            _ if entry.running.is_some() => Position::Running,
            Some((due, Alarm::Debounce)) => Position::Debounce(due),
            Some((due, Alarm::Requeue(_))) => Position::Requeue(due),
            Some((due, Alarm::Retry(_))) => Position::Retry(due),
            None if entry.wanted.is_none() => Position::Idle,
            None if entry.holds > 0 => Position::Held,
            None if self.lanes.is_open(key.cluster) => Position::Ready,
            None => Position::Closed,
        };
        (position, entry.wanted.as_ref().map(|wanted| wanted.since))
    }

    /// Up to `count` objects that have been wanted for longest, the longest first.
    pub(crate) fn longest_wanted(&self, count: usize) -> Vec<Key<C>> {
        let wanted = self.entries.iter().filter_map(|(id, entry)| Some((entry.wanted.as_ref()?.since, id)));
        let mut wanted: Vec<_> = wanted.collect();
        wanted.sort_unstable();
        wanted.iter().take(count).map(|(_, id)| self.entries[*id].key.clone()).collect()
    }
}
