//! Removes the children that are no longer wanted, and at the owner's deletion those that garbage collection cannot reach.
//!
//! Children are looked for in the caches of all clusters. A cache that is not up to date is an error only in a cluster
//! that the owner's record names, so an unreachable cluster holds up no owner that never reached it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::future::join_all;
use kube_client::core::ObjectMeta;

use super::{
    MANAGED_BY,
    marks::{label, owner_of},
    named::Knowledge,
    record::{PREFIX, has_finalizer},
    target::delete,
};
use crate::{
    clusters::LookupError,
    controller::Action,
    moment::Moment,
    object_ref::key_of,
    owner::OwnerStamp,
    pass::{
        Error, Pass, PassState,
        kinds::{PATIENCE, Watch, is_same_cluster},
        location::Location,
        owner::MAX_RACES,
    },
};

/// How often an owner looks whether others' finalizers have gone, in case a predicate hides that change.
const FINALIZER_RECHECK: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Removes what the pass has not named.
    Prune,
    /// Removes all stamped children.
    Cleanup,
}

impl Pass {
    /// Removes the children that garbage collection cannot reach, and then the record of them.
    #[doc(hidden)]
    pub async fn remove_children(&self) -> Result<(), Error> {
        let state = self.state()?;
        if state.declared.managed.is_empty() || state.declared.manager.is_err() {
            return Ok(());
        }
        state.journal.clone().scope(Box::pin(state.clean_up())).await
    }

    /// Whether the object is being deleted, and the library's finalizer holds that up.
    #[doc(hidden)]
    pub fn holds_deletion(&self) -> bool {
        self.state.as_deref().is_some_and(|state| {
            let owner = state.owner_meta();
            owner.deletion_timestamp.is_some()
                && !state.declared.managed.is_empty()
                && state.record_name().is_ok_and(|name| has_finalizer(owner, &name))
        })
    }

    /// Whether only the library's finalizers are left on the object that the pass was handed.
    pub(crate) fn has_only_children_left(&self) -> bool {
        self.state.as_deref().is_some_and(|state| has_only_library_finalizers(state.owner_meta()))
    }

    /// For an object whose deletion the library [holds up](Self::holds_deletion). Like garbage collection, it removes the
    /// children only when all other finalizers have gone. Returns what follows the pass, in place of `action`.
    #[doc(hidden)]
    pub async fn finish_deletion(&self, action: Action) -> Result<Action, Error> {
        if has_only_library_finalizers(&self.state()?.latest_owner_meta().await) {
            return self.remove_children().await.map(|()| Action::await_change());
        }
        Ok(Action::requeue(
            action.requeue_after().map_or(FINALIZER_RECHECK, |delay| delay.min(FINALIZER_RECHECK)),
        ))
    }
}

fn has_only_library_finalizers(owner: &ObjectMeta) -> bool {
    owner.finalizers.iter().flatten().all(|finalizer| finalizer.starts_with(PREFIX))
}

impl PassState {
    pub(super) async fn prune(&self) -> Result<(), Error> {
        let (emptied, result) = self.remove(Purpose::Prune).await?;
        // Without the waits, a cache may lack a child that an earlier pass made. Only the cleanup then clears the record.
        if self.declared.sees_own_writes && !emptied.is_empty() {
            self.forget_clusters(|cluster| emptied.contains(cluster)).await?;
        }
        result
    }

    async fn clean_up(&self) -> Result<(), Error> {
        self.remove(Purpose::Cleanup).await?.1?;
        // Under the program's own finalizer, the record goes with the owner.
        let owner = self.latest_owner_meta().await;
        if has_finalizer(&owner, &self.record_name()?) {
            self.forget_clusters(|_| true).await?;
        }
        Ok(())
    }

    /// Works in all clusters at once. Returns the recorded ones that now hold no stamped child, and the failures.
    async fn remove(&self, purpose: Purpose) -> Result<(BTreeSet<String>, Result<(), Error>), Error> {
        self.manager()?;
        let recorded = self.recorded_clusters().await;
        let mut by_cluster: BTreeMap<_, _> = recorded.iter().map(|name| (name.clone(), Vec::new())).collect();
        for watch in self.declared.managed.watches(None) {
            by_cluster.entry(watch.cluster.name().to_owned()).or_default().push(watch);
        }
        let visits = by_cluster.iter().map(|(name, watches)| {
            let is_recorded = recorded.contains(name);
            self.remove_in(name, watches, is_recorded, purpose)
        });
        let results = join_all(visits.collect::<Vec<_>>()).await;

        let (mut emptied, mut failures) = (BTreeSet::new(), Vec::new());
        for (name, result) in by_cluster.into_keys().zip(results) {
            match result {
                Ok(true) if recorded.contains(&name) => drop(emptied.insert(name)),
                Ok(_) => {}
                Err(error) => failures.push((name, error)),
            }
        }
        Ok((emptied, if failures.is_empty() { Ok(()) } else { Err(Error::Prune(failures)) }))
    }

    /// Returns whether the cluster is sure to hold no stamped child afterwards.
    async fn remove_in(
        &self,
        cluster: &str,
        watches: &[Watch],
        is_recorded: bool,
        purpose: Purpose,
    ) -> Result<bool, Error> {
        let is_in_use = purpose == Purpose::Prune && self.is_in_use(cluster, watches);
        if is_recorded && !is_in_use {
            self.await_caches(cluster, watches, purpose).await?;
        }
        let mut unwanted = Vec::new();
        for watch in watches {
            let children = watch.cache.owned_by(self.owner_uid()?).into_iter();
            let children = children.filter(|child| self.is_removed(child, purpose));
            let children =
                children.filter(|child| purpose == Purpose::Cleanup || !self.is_spared(watch, child));
            unwanted.extend(children.map(|child| (Location::watched_by(watch, key_of(&child)), Some(child))));
        }
        if purpose == Purpose::Cleanup {
            // No cache shows yet what this pass has written.
            let named = self.named.lock();
            let stamped =
                named.iter().filter(|child| child.is_stamped && child.location.cluster.name() == cluster);
            let written = stamped.filter(|child| !matches!(child.knowledge, Knowledge::AsCached));
            unwanted.extend(written.map(|child| (child.location.clone(), None)));
        }
        if !unwanted.is_empty() {
            self.check_reachable(cluster)?;
        }

        let mut refusal = None;
        for (location, seen) in unwanted {
            match self.remove_child(&location, seen, purpose).await {
                Ok(()) => {}
                // A child that may not be deleted does not spare the others.
                Err(error) if error.status().is_some() => refusal = refusal.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        refusal.map_or(Ok(!is_in_use), Err)
    }

    /// Whether the pass has named a stamped child in the cluster, or has kept children that may be stamped.
    fn is_in_use(&self, cluster: &str, watches: &[Watch]) -> bool {
        let named = self.named.lock();
        named.iter().any(|child| child.is_stamped && child.location.cluster.name() == cluster)
            || named
                .kept
                .iter()
                .any(|kept| kept.cluster.name() == cluster || watches.iter().any(|it| kept.concerns(it)))
    }

    /// Waits until the caches of a cluster can be trusted to show all children. One that has left the set needs none.
    async fn await_caches(&self, cluster: &str, watches: &[Watch], purpose: Purpose) -> Result<(), Error> {
        if purpose == Purpose::Cleanup && !self.declared.sees_own_writes {
            let controls = watches.iter().filter_map(|watch| watch.cache.progress().control);
            controls.for_each(|control| control.want_list_after(Moment::now()));
        }
        for clusters in self.declared.managed.cluster_sets().filter(|clusters| !clusters.is_synced()) {
            // After a timeout, the lookup below says why.
            let _ =
                tokio::time::timeout(PATIENCE, clusters.filter_names([cluster]).wait_until_synced()).await;
        }
        self.check_reachable(cluster)?;
        // The cluster may have joined since `watches` were taken, and its children would then be missed.
        if self.declared.managed.watches(Some(cluster)).len() != watches.len()
            || watches.iter().any(|watch| !watch.cluster.is_engaged())
        {
            return Err(self
                .owner_location()
                .problem(format!("the connection to cluster {cluster} has just changed")));
        }
        for watch in watches {
            watch.catch_up().await?;
        }
        Ok(())
    }

    fn check_reachable(&self, cluster: &str) -> Result<(), Error> {
        self.declared.managed.cluster_sets().try_for_each(|clusters| match clusters.get(cluster) {
            Ok(_) | Err(LookupError::Gone { .. }) => Ok(()),
            Err(error) => Err(Error::Cluster(error)),
        })
    }

    /// Whether an object is a child that this purpose removes, unless it is spared.
    ///
    /// One without the label was made by other means. With an owner reference it is left to garbage collection, as it
    /// may be another controller's.
    fn is_removed(&self, child: &ObjectMeta, purpose: Purpose) -> bool {
        let (Ok(manager), Ok(owner_uid)) = (self.manager(), self.owner_uid()) else { return false };
        let is_stamped = OwnerStamp::of(child).is_some_and(|stamp| stamp.uid == owner_uid);
        owner_of(child).is_some_and(|uid| uid == owner_uid)
            && label(child, MANAGED_BY).map_or(is_stamped, |label| label == manager)
            && (is_stamped || purpose == Purpose::Prune)
            && child.deletion_timestamp.is_none()
    }

    fn is_spared(&self, watch: &Watch, child: &ObjectMeta) -> bool {
        let kept: Vec<_> = {
            let named = self.named.lock();
            if named.contains(watch, key_of(child)) {
                return true;
            }
            named.kept.iter().filter(|kept| kept.concerns(watch)).cloned().collect()
        };
        // The program's code runs with no lock held.
        kept.iter().any(|kept| (kept.spares)(child))
    }

    /// Deletes a child that was `seen` to be the owner's. If it was not seen, or has changed, it is checked first.
    async fn remove_child(
        &self,
        location: &Location,
        mut seen: Option<ObjectMeta>,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let removal = async {
            let mut races = 0;
            loop {
                let child = match seen.take() {
                    Some(child) => child,
                    None => match location.get_metadata().await? {
                        Some(child) if self.is_removed(&child, purpose) => child,
                        _ => return Ok(()),
                    },
                };
                match delete(location, &child).await {
                    Err(error) if error.status().is_some_and(|status| status.is_not_found()) => return Ok(()),
                    Err(error) if error.is_lost_race() && races < MAX_RACES => races += 1,
                    result => return result.inspect(|()| self.named.lock().removed.push(location.clone())),
                }
            }
        };
        if is_same_cluster(&location.cluster, &self.cluster) {
            return removal.await;
        }
        let timed_out = |_| {
            location.cannot("delete")(kube_client::Error::Service(
                format!("no answer within {PATIENCE:?}").into(),
            ))
        };
        tokio::time::timeout(PATIENCE, removal).await.map_err(timed_out)?
    }
}
