//! What a pass sees of one watch.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use kube_client::core::{ApiResource, ObjectMeta};

use super::{Error, remembered::Wanted};
use crate::{
    cache::{AnyCache, Progress, WatchScope},
    clusters::Cluster,
    consistency::after_a_list,
    watch::{health::WatchHealth, moment::Moment, presence::Serving},
};

/// How long a pass waits for a cache, or for an answer from another cluster while it prunes.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// One watch of a declared kind.
#[derive(Clone)]
pub(super) struct Watch {
    pub(super) cluster: Cluster,
    pub(super) resource: Arc<ApiResource>,
    pub(super) cache: Arc<dyn AnyCache>,
    pub(super) scope: Arc<WatchScope>,
    /// Whether a predicate may keep an update from reconciling anything.
    pub(super) is_filtered: bool,
    pub(super) is_on_demand: bool,
}

impl Watch {
    /// Is the same for the watches of one cache, and for no other while that cache or a `Weak` of it lives.
    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.cache).addr()
    }

    /// The state of an object of this watch that `metadata` is of.
    pub(super) fn wanting<'a>(&self, metadata: &'a ObjectMeta) -> Wanted<'a> {
        // When a CRD gains a default, its objects change and keep their versions. The server then ends the watches.
        let may_be_custom = self.resource.group.contains('.');
        let asked_after = if may_be_custom { self.cache.progress().restarted() } else { Moment::LONG_AGO };
        Wanted { metadata, asked_after }
    }

    pub(super) fn is_caught_up(&self) -> bool {
        self.cache.progress().is_caught_up()
    }

    /// Whether it serves for objects that are written in a version of its kind. An optional one of another version may be empty
    /// only because its own is no longer served.
    pub(super) fn shows_version(&self, version: &str) -> bool {
        self.resource.version == version || !self.cache.progress().is_optional()
    }

    pub(super) fn serving(&self) -> Serving {
        self.cache.progress().serving
    }

    /// Takes a list's 404 for its end if the kind is optional. The watch will hear the same in a moment.
    pub(super) fn end_if_unserved<T>(
        &self,
        item: kube_client::Result<Option<T>>,
    ) -> kube_client::Result<Option<T>> {
        match item {
            Err(kube_client::Error::Api(status))
                if status.is_not_found() && self.cache.progress().is_optional() =>
            {
                Ok(None)
            }
            item => item,
        }
    }

    /// [`catch_up`](Self::catch_up) then waits for that list.
    pub(super) fn ask_for_list(&self) {
        if let Some(control) = self.cache.progress().control {
            control.want_list_after(Moment::now());
        }
    }

    /// For a watch on demand, fails unless it works. A child that it could not show would never be pruned, and its kind in
    /// the owner's record would make every prune fail.
    pub(super) async fn await_first_list(&self) -> Result<(), Error> {
        if self.is_on_demand && !self.cache.progress().is_synced { self.catch_up().await } else { Ok(()) }
    }

    /// Waits a little for the cache to show all earlier writes, unless its watch is failing.
    pub(super) fn catch_up(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            if self.is_caught_up() {
                return Ok(());
            }
            let is_decided = |progress: &Progress| progress.is_caught_up() || progress.is_failing;
            let decided = tokio::time::timeout(PATIENCE, after_a_list(&*self.cache, is_decided)).await;
            if decided.is_ok() && self.is_caught_up() {
                return Ok(());
            }
            Err(Error::NotSynced(Box::new(WatchHealth {
                synced: false,
                namespace: self.scope.namespace.clone(),
                selector: self.scope.selectors(),
                ..self.cache.watch_health(self.cluster.name(), &self.resource.kind)
            })))
        })
    }
}
