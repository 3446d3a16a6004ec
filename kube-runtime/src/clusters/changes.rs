use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    task::{Poll, Waker},
};

use futures::{Stream, stream};
use parking_lot::Mutex;

use super::{Cause, Cluster, ClusterStatus, Clusters, SetChange};

/// A difference between a set and what the reader of [`Clusters::changes`] last saw of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// The cluster entered the set. It counts as reachable unless `Unreachable` follows.
    Joined(Cluster),
    /// The cluster was removed by its provider, or no longer passes the set's filters.
    Left(Cluster),
    /// The cluster has a new connection. Earlier handles are disengaged.
    Rotated(Cluster),
    /// The cluster's labels changed.
    Relabelled(Cluster),
    /// The cluster failed a probe, or has no valid connection.
    Unreachable(Cluster, Cause),
    /// The cluster is no longer unreachable.
    Reachable(Cluster),
    /// Every provider's first inventory is complete, and has been reported. Comes once.
    Synced,
}

impl Clusters {
    /// The present clusters as [`Change::Joined`], then what changes. The stream never ends.
    ///
    /// Nothing queues up for a slow reader: it gets the difference between what it last saw and the
    /// present, so it may never hear of a cluster that came and went in between.
    pub fn changes(&self) -> impl Stream<Item = Change> + Send + Sync + Unpin + use<> {
        let news = Arc::new(Mutex::new(ReplicaLog::default()));
        let listening = self.listen({
            let news = Arc::clone(&news);
            move |change| news.lock().record(change)
        });
        // The stream keeps the providers running.
        let followed = (self.clone(), listening);
        let mut ready = VecDeque::new();
        stream::poll_fn(move |cx| {
            let _followed = &followed;
            if ready.is_empty() {
                let mut news = news.lock();
                ready.extend(news.take_changes());
                news.waker = Some(cx.waker().clone());
            }
            ready.pop_front().map_or(Poll::Pending, |change| Poll::Ready(Some(change)))
        })
    }
}

/// What one reader has been told, and what has happened since.
#[derive(Default)]
struct ReplicaLog {
    seen: BTreeMap<String, ClusterStatus>,
    /// The latest state of each cluster that has changed. `None` for one that the reader has seen, and that has left.
    unread: BTreeMap<String, Option<ClusterStatus>>,
    unread_synced: bool,
    waker: Option<Waker>,
}

impl ReplicaLog {
    fn record(&mut self, change: SetChange<'_>) {
        match change {
            SetChange::Present(status) => {
                self.unread.insert(status.cluster.name().to_owned(), Some(status.clone()));
            }
            SetChange::Absent(name) if self.seen.contains_key(name) => {
                self.unread.insert(name.to_owned(), None);
            }
            SetChange::Absent(name) => {
                self.unread.remove(name);
            }
            SetChange::Synced => self.unread_synced = true,
        }
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Departures first, then the other changes by cluster, then `Synced`.
    fn take_changes(&mut self) -> Vec<Change> {
        let mut departures = Vec::new();
        let mut changes = Vec::new();
        for (name, present) in std::mem::take(&mut self.unread) {
            let mut seen = self.seen.remove(&name);
            // A cluster that left and returned in between is another cluster.
            let left =
                seen.take_if(|seen| present.as_ref().is_none_or(|present| present.joined != seen.joined));
            departures.extend(left.map(|left| Change::Left(left.cluster)));
            if let Some(present) = present {
                changes.extend(differences(seen.as_ref(), &present));
                self.seen.insert(name, present);
            }
        }
        if std::mem::take(&mut self.unread_synced) {
            changes.push(Change::Synced);
        }
        departures.append(&mut changes);
        departures
    }
}

fn differences(seen: Option<&ClusterStatus>, present: &ClusterStatus) -> Vec<Change> {
    let cluster = || present.cluster.clone();
    let mut changes = Vec::new();
    match seen {
        None => changes.push(Change::Joined(cluster())),
        Some(seen) => {
            if seen.cluster.id() != present.cluster.id() {
                changes.push(Change::Rotated(cluster()));
            }
            if seen.cluster.labels() != present.cluster.labels() {
                changes.push(Change::Relabelled(cluster()));
            }
        }
    }
    let was_unreachable = seen.is_some_and(|seen| seen.unreachable.is_some());
    match &present.unreachable {
        Some(cause) if !was_unreachable => changes.push(Change::Unreachable(cluster(), cause.clone())),
        None if was_unreachable => changes.push(Change::Reachable(cluster())),
        _ => {}
    }
    changes
}
