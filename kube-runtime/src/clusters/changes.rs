use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};

use super::{Cause, Cluster, ClusterStatus, Clusters, Status};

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
        let (set, mut seen) = (self.clone(), Seen::default());
        stream::iter([()])
            .chain(self.ticks(|source| &source.anything_changed))
            .flat_map(move |()| stream::iter(seen.catch_up(set.status())))
    }
}

#[derive(Default)]
struct Seen {
    clusters: BTreeMap<String, ClusterStatus>,
    synced: bool,
}

impl Seen {
    fn catch_up(&mut self, status: Status) -> Vec<Change> {
        let synced = status.check_synced().is_ok();
        let mut before = std::mem::take(&mut self.clusters);
        let (mut departures, mut changes) = (Vec::new(), Vec::new());
        for now in status.clusters {
            let cluster = || now.cluster.clone();
            let mut old = before.remove(now.cluster.name());
            departures.extend(old.take_if(|old| old.joined != now.joined));
            match &old {
                None => changes.push(Change::Joined(cluster())),
                Some(old) => {
                    if old.cluster.id() != now.cluster.id() {
                        changes.push(Change::Rotated(cluster()));
                    }
                    if old.cluster.labels() != now.cluster.labels() {
                        changes.push(Change::Relabelled(cluster()));
                    }
                }
            }
            match (old.is_some_and(|old| old.unreachable.is_some()), &now.unreachable) {
                (false, Some(cause)) => changes.push(Change::Unreachable(cluster(), cause.clone())),
                (true, None) => changes.push(Change::Reachable(cluster())),
                _ => {}
            }
            self.clusters.insert(now.cluster.name().to_owned(), now);
        }
        if synced && !std::mem::replace(&mut self.synced, true) {
            changes.push(Change::Synced);
        }
        let left = departures.into_iter().chain(before.into_values()).map(|old| Change::Left(old.cluster));
        left.chain(changes).collect()
    }
}
