//! Decides when a cluster's objects may start to run.
//!
//! A cluster starts once its primary cache has synced and nothing [blocks](Blocker) it. It waits only for watches on
//! itself, so no cluster waits for another. Once it has started, a later fault of any watch does not stop it.
//!
//! A waiting cluster is filed under one of its blockers, and is looked at again only when that one is lifted. So the
//! work for each join does not grow with the number of clusters.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use crate::{
    cache::CacheId,
    clusters::{Cluster, ConnectionId},
};

/// Something that keeps clusters from starting.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Blocker {
    /// An unsynced secondary watch that was made from an `Api`. Its triggers may name any cluster.
    UnsyncedEverywhere,
    /// An unsynced secondary watch on a connection, in one namespace of it or in all.
    Unsynced(ConnectionId, Option<String>),
    /// A run over the former connection of the cluster of this name, or the wait for its writes. No object may run
    /// twice at once.
    FormerRun(String),
}

impl Blocker {
    pub(crate) fn unsynced_watch_on(cluster: &Cluster) -> Self {
        match cluster.connection_id().filter(|_| !cluster.is_standalone()) {
            Some(connection) => Self::Unsynced(connection, cluster.namespace().map(str::to_owned)),
            None => Self::UnsyncedEverywhere,
        }
    }

    /// All that could block `cluster`.
    fn all_for(cluster: &Cluster) -> Vec<Self> {
        let mut blockers = vec![Self::UnsyncedEverywhere, Self::FormerRun(cluster.name().to_owned())];
        if let Some(connection) = cluster.connection_id() {
            blockers.push(Self::Unsynced(connection, None));
            blockers
                .extend(cluster.namespace().map(|name| Self::Unsynced(connection, Some(name.to_owned()))));
        }
        blockers
    }
}

#[derive(Default)]
struct Block {
    /// Several watches or runs can block in the same way.
    count: usize,
    waiting: BTreeSet<CacheId>,
}

#[derive(Default)]
pub(crate) struct StartGate {
    blocks: HashMap<Blocker, Block>,
    /// The clusters to look at: they have just synced, or what blocked them is gone.
    candidates: BTreeSet<CacheId>,
}

impl StartGate {
    pub(crate) fn block(&mut self, blocker: Blocker) {
        self.blocks.entry(blocker).or_default().count += 1;
    }

    pub(crate) fn unblock(&mut self, blocker: &Blocker) {
        let Some(block) = self.blocks.get_mut(blocker) else { return };
        block.count -= 1;
        if block.count == 0 {
            self.candidates.extend(std::mem::take(&mut block.waiting));
            self.blocks.remove(blocker);
        }
    }

    /// The cluster's primary cache has synced.
    pub(crate) fn add(&mut self, id: CacheId) {
        self.candidates.insert(id);
    }

    pub(crate) fn remove(&mut self, id: CacheId, cluster: &Cluster) {
        self.candidates.remove(&id);
        for blocker in Blocker::all_for(cluster) {
            if let Some(block) = self.blocks.get_mut(&blocker) {
                block.waiting.remove(&id);
            }
        }
    }

    pub(crate) fn has_candidates(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// The clusters that may start now. Each is returned once.
    pub(crate) fn take_startable<'a>(
        &mut self,
        cluster_of: impl Fn(CacheId) -> Option<&'a Cluster>,
    ) -> Vec<CacheId> {
        let mut startable = Vec::new();
        for id in std::mem::take(&mut self.candidates) {
            let Some(cluster) = cluster_of(id) else { continue };
            let blocker =
                Blocker::all_for(cluster).into_iter().find(|blocker| self.blocks.contains_key(blocker));
            match blocker.and_then(|blocker| self.blocks.get_mut(&blocker)) {
                Some(block) => drop(block.waiting.insert(id)),
                None => startable.push(id),
            }
        }
        startable
    }
}
