//! Which of a sharded controller's objects are this replica's to run.
//!
//! An object runs only in a term of its bucket that began before its cluster's caches last caught up with the server.
//! All other triggers are dropped. That loses none that all replicas get, since each catch-up ends by triggering every
//! object whose term it is the first to cover. Those that only this replica may get are relayed to the others.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::{StreamExt, stream::BoxStream};
use hashbrown::HashMap;

use crate::{
    cache::CacheId,
    clusters::Cluster,
    controller::backlog::primary_clusters::{PrimaryCluster, PrimaryClusters},
    leadership::{
        fence::Permit,
        sharding::{BucketState, Buckets, Relayed},
    },
    object::ObjectKey,
    watch::moment::Moment,
};

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The caches show what was written before the terms up to this one.
    covered: Option<Moment>,
    /// Terms that begin meanwhile wait for one more catch-up together, since each lists all caches again.
    is_catching_up: bool,
}

/// Why an object is not run here.
pub(crate) enum Refusal {
    NotOwned(u16),
    CatchingUp,
}

pub(crate) struct Shard {
    pub(crate) buckets: Arc<Buckets>,
    changes: BoxStream<'static, Arc<[BucketState]>>,
    /// The triggers that other replicas have passed on.
    pub(crate) relayed: BoxStream<'static, Relayed>,
    states: Arc<[BucketState]>,
    /// When the latest of the present terms began.
    latest_term: Option<Moment>,
    progress: HashMap<CacheId, Progress>,
    to_review: Vec<CacheId>,
}

impl Shard {
    pub(crate) fn new(buckets: Arc<Buckets>) -> Self {
        let changes = buckets.states().boxed();
        Self {
            relayed: buckets.relay.received().boxed(),
            buckets,
            changes,
            states: Arc::default(),
            latest_term: None,
            progress: HashMap::new(),
            to_review: Vec::new(),
        }
    }

    /// Returns whether a term has begun or ended.
    pub(crate) fn poll_terms(&mut self, cx: &mut Context<'_>) -> bool {
        let mut has_changed = false;
        while let Poll::Ready(Some(states)) = self.changes.poll_next_unpin(cx) {
            self.latest_term = states.iter().filter_map(|state| state.term).max();
            self.states = states;
            has_changed = true;
        }
        has_changed
    }

    fn term_of(&self, bucket: u16) -> Option<Moment> {
        self.states.get(usize::from(bucket))?.term
    }

    fn covered(&self, id: CacheId) -> Option<Moment> {
        self.progress.get(&id)?.covered
    }

    /// Gives the object's bucket, if the object may run here.
    pub(crate) fn check(&self, id: CacheId, cluster: &Cluster, names: ObjectKey<'_>) -> Result<u16, Refusal> {
        let bucket = self.buckets.layout.bucket_of(cluster, names);
        let term = self.term_of(bucket).ok_or(Refusal::NotOwned(bucket))?;
        if Some(term) <= self.covered(id) { Ok(bucket) } else { Err(Refusal::CatchingUp) }
    }

    pub(crate) fn may_run<K>(
        &self,
        clusters: &PrimaryClusters<K>,
        id: CacheId,
        names: ObjectKey<'_>,
    ) -> bool {
        clusters.get(id).is_some_and(|primary| self.check(id, &primary.cluster, names).is_ok())
    }

    /// The fence has the last word, since this view of the terms may be out of date.
    pub(crate) fn permit(&self, id: CacheId, cluster: &Cluster, names: ObjectKey<'_>) -> Option<Permit> {
        let permit = self.buckets.fence_of(self.check(id, cluster, names).ok()?).try_permit()?;
        (Some(permit.term_began) <= self.covered(id)).then_some(permit)
    }

    /// Has the next call of [`begin_catch_ups`](Self::begin_catch_ups) look at these clusters.
    pub(crate) fn review(&mut self, ids: impl IntoIterator<Item = CacheId>) {
        self.to_review.extend(ids);
    }

    pub(crate) fn has_reviews(&self) -> bool {
        !self.to_review.is_empty()
    }

    /// The clusters that must now wait for their caches, each with the moment to catch up with.
    ///
    /// `note_outdated` hears of every cluster that is behind a term, also if its wait has to follow another.
    pub(crate) fn begin_catch_ups<K>(
        &mut self,
        clusters: &PrimaryClusters<K>,
        note_outdated: impl Fn(&PrimaryCluster<K>, Moment),
    ) -> Vec<(CacheId, Moment)> {
        let ids = std::mem::take(&mut self.to_review);
        let begin = |id| {
            let primary = clusters.get(id)?;
            let since = self.uncovered_term(id, &primary.cluster)?;
            note_outdated(primary, since);
            let progress = self.progress.entry(id).or_default();
            let begins = primary.started && !progress.is_catching_up;
            progress.is_catching_up |= begins;
            begins.then_some((id, since))
        };
        ids.into_iter().filter_map(begin).collect()
    }

    /// When the latest term began that concerns the cluster, if its caches have not caught up with that.
    fn uncovered_term(&self, id: CacheId, cluster: &Cluster) -> Option<Moment> {
        let term = match self.buckets.layout.bucket_of_cluster(cluster.unqualified_name()) {
            Some(bucket) => self.term_of(bucket),
            None => self.latest_term,
        };
        term.filter(|_| term > self.covered(id))
    }

    /// Gives a test for the cluster's objects that may run from now on, and could not before.
    pub(crate) fn end_catch_up(
        &mut self,
        id: CacheId,
        cluster: &Cluster,
        since: Moment,
    ) -> impl Fn(ObjectKey<'_>) -> bool {
        self.review([id]);
        let progress = Progress { covered: Some(since), is_catching_up: false };
        let covered_before = self.progress.insert(id, progress).and_then(|former| former.covered);
        move |names| {
            let term = self.term_of(self.buckets.layout.bucket_of(cluster, names));
            covered_before < term && term <= Some(since)
        }
    }

    pub(crate) fn cluster_left(&mut self, id: CacheId) {
        self.progress.remove(&id);
    }
}
