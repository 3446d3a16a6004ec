//! Removes the children that are no longer wanted, and at the owner's deletion those that garbage collection cannot reach.
//!
//! Children are looked for in the caches of all clusters. A cache that is not up to date is an error only in a cluster
//! that the owner's record names, so an unreachable cluster holds up no owner that never reached it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kube_client::{
    api::ListParams,
    core::{Expression, ObjectMeta, Selector},
};

use super::{
    MANAGED_BY,
    marks::{OWNER_UID, label, owner_of},
    named::Knowledge,
    target::delete,
};
use crate::{
    clusters::LookupError,
    object_ref::{OwnedKey, key_of},
    owner::OwnerStamp,
    pass::{
        Error, PassState,
        kinds::{PATIENCE, Watch, is_same_cluster},
        location::Location,
        owner::MAX_RACES,
    },
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Removes what the pass has not named.
    Prune,
    /// Removes all children that garbage collection cannot reach.
    Cleanup,
}

#[derive(Default)]
pub(super) struct Removal {
    /// The recorded clusters that now hold no stamped child.
    emptied: BTreeSet<String>,
    failures: Vec<(String, Error)>,
}

impl Removal {
    pub(super) fn into_result(self) -> Result<(), Error> {
        if self.failures.is_empty() { Ok(()) } else { Err(Error::Prune { failures: self.failures }) }
    }
}

impl PassState {
    pub(super) async fn prune(&self) -> Result<(), Error> {
        let removal = self.remove(Purpose::Prune).await?;
        // Without the waits, a cache may lack a child that an earlier pass made. Only the cleanup then clears the record.
        if self.declared.sees_own_writes && !removal.emptied.is_empty() {
            self.forget_clusters(|cluster| removal.emptied.contains(cluster)).await?;
        }
        removal.into_result()
    }

    /// Works in all clusters at once.
    pub(super) async fn remove(&self, purpose: Purpose) -> Result<Removal, Error> {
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

        let mut removal = Removal::default();
        for (name, result) in by_cluster.into_keys().zip(results) {
            match result {
                Ok(true) if recorded.contains(&name) => drop(removal.emptied.insert(name)),
                Ok(_) => {}
                Err(error) => removal.failures.push((name, error)),
            }
        }
        Ok(removal)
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
        let must_find_all = is_recorded && !is_in_use;
        if must_find_all {
            self.await_inventory(cluster, watches).await?;
        }
        // A kind that cannot be listed, or a child that may not be deleted, does not spare the others.
        let mut failure = None;
        let mut unwanted = Vec::new();
        for watch in watches {
            let found = match must_find_all {
                true => self.find_all(watch).await,
                false => Ok(watch.cache.owned_by(self.owner_uid()?)),
            };
            for child in found.map_err(|error| failure = Some(error)).unwrap_or_default() {
                let location = Location::watched_by(watch, key_of(&child));
                let is_spared = || purpose == Purpose::Prune && self.is_spared(watch, &child);
                if self.is_removed(&location, &child, purpose) && !is_spared() {
                    unwanted.push((location, Some(child)));
                }
            }
        }
        if purpose == Purpose::Cleanup {
            // No cache shows yet what this pass has written.
            let named = self.named();
            let stamped =
                named.iter().filter(|child| child.is_stamped && child.location.cluster.name() == cluster);
            let written = stamped.filter(|child| !matches!(child.knowledge, Knowledge::AsCached));
            unwanted.extend(written.map(|child| (child.location.clone(), None)));
        }
        if !unwanted.is_empty() {
            self.check_reachable(cluster)?;
        }

        for (location, seen) in unwanted {
            match self.within_patience(&location, self.remove_child(&location, seen, purpose)).await {
                Ok(()) => {}
                Err(error) if error.status().is_some() => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        failure.map_or(Ok(!is_in_use), Err)
    }

    /// All of the owner's children in a watch, also those that have lost their stamp, or an error if that is not certain.
    async fn find_all(&self, watch: &Watch) -> Result<Vec<ObjectMeta>, Error> {
        let owner_uid = self.owner_uid()?;
        let labelled = Selector::from(Expression::Equal(OWNER_UID.to_owned(), owner_uid.to_owned()));
        let collection = Location::watched_by(watch, (watch.scope.namespace.as_deref(), "*"));
        let ask_server = self.within_patience(&collection, async {
            let listed = collection.api().list_metadata(&ListParams::default().labels_from(&labelled)).await;
            listed.map_err(collection.cannot("list"))
        });

        if let Err(not_synced) = watch.catch_up().await {
            // A cluster that lacks the kind's definition holds no such child, and its cache never syncs.
            let is_missing = |error: Error| error.status().is_some_and(|status| status.is_not_found());
            let is_unserved = watch.cache.progress().is_failing && ask_server.await.is_err_and(is_missing);
            return if is_unserved { Ok(Vec::new()) } else { Err(not_synced) };
        }
        let mut found = watch.cache.owned_by(owner_uid);
        found.extend(match self.declared.sees_own_writes {
            true => watch.cache.select(None, &labelled),
            false => ask_server.await?.into_iter().map(|child| child.metadata).collect(),
        });
        let by_name: BTreeMap<_, _> =
            found.into_iter().map(|child| (OwnedKey::new(key_of(&child)), child)).collect();
        Ok(by_name.into_values().collect())
    }

    /// Whether the pass has named a stamped child in the cluster, or has kept children that may be stamped.
    fn is_in_use(&self, cluster: &str, watches: &[Watch]) -> bool {
        let named = self.named();
        named.iter().any(|child| child.is_stamped && child.location.cluster.name() == cluster)
            || named
                .kept
                .iter()
                .any(|kept| kept.cluster.name() == cluster || watches.iter().any(|it| kept.concerns(it)))
    }

    /// Waits until it is known that `watches` are all that a cluster has. One that has left the set has none.
    async fn await_inventory(&self, cluster: &str, watches: &[Watch]) -> Result<(), Error> {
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
        Ok(())
    }

    fn check_reachable(&self, cluster: &str) -> Result<(), Error> {
        self.declared.managed.cluster_sets().try_for_each(|clusters| match clusters.get(cluster) {
            Ok(_) | Err(LookupError::Gone { .. }) => Ok(()),
            Err(error) => Err(Error::Cluster(error)),
        })
    }

    /// Whether an object is a child that this purpose removes, unless it is spared.
    fn is_removed(&self, location: &Location, child: &ObjectMeta, purpose: Purpose) -> bool {
        let (Ok(manager), Ok(owner_uid)) = (self.manager(), self.owner_uid()) else { return false };
        let has_stamp = OwnerStamp::of(child).is_some_and(|stamp| stamp.uid == owner_uid);
        // One without the label was made by other means. With an owner reference, it may be another controller's.
        let is_managed = label(child, MANAGED_BY).map_or(has_stamp, |label| label == manager);
        let is_due = match owner_of(child) {
            Some(uid) => uid == owner_uid && (has_stamp || purpose == Purpose::Prune),
            // It has lost its stamp. Had it lost an owner reference, it might have been orphaned on purpose.
            None => {
                let is_in_owners_cluster = is_same_cluster(&location.cluster, &self.cluster);
                label(child, OWNER_UID) == Some(owner_uid)
                    && !self.may_refer(is_in_owners_cluster, location.key().0)
            }
        };
        is_managed && is_due && child.deletion_timestamp.is_none()
    }

    fn is_spared(&self, watch: &Watch, child: &ObjectMeta) -> bool {
        let kept: Vec<_> = {
            let named = self.named();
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
        let mut races = 0;
        loop {
            let child = match seen.take() {
                Some(child) => child,
                None => match location.get_metadata().await? {
                    Some(child) if self.is_removed(location, &child, purpose) => child,
                    _ => return Ok(()),
                },
            };
            match delete(location, &child).await {
                Err(error) if error.status().is_some_and(|status| status.is_not_found()) => return Ok(()),
                Err(error) if error.is_lost_race() && races < MAX_RACES => races += 1,
                result => return result.inspect(|()| self.named().removed.push(location.clone())),
            }
        }
    }

    /// Limits the wait for another cluster, which must not hold up the owner for long.
    async fn within_patience<T>(
        &self,
        location: &Location,
        requests: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if is_same_cluster(&location.cluster, &self.cluster) {
            return requests.await;
        }
        let silence = kube_client::Error::Service(format!("no answer within {PATIENCE:?}").into());
        tokio::time::timeout(PATIENCE, requests).await.map_err(|_| location.cannot("remove")(silence))?
    }
}
