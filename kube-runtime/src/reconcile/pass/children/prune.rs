//! Removes the children that are no longer wanted, and at the owner's deletion those that garbage collection cannot reach.
//!
//! Children are looked for in the caches of all clusters. A cache that is not up to date is an error only in a cluster
//! that the owner's record names, so an unreachable cluster holds up no owner that never reached it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kube_client::{api::DeleteParams, core::ObjectMeta};

use super::{
    job::is_job,
    marks::{MANAGED_BY, Mark, controller_of, key_of_child, label},
    named::{Knowledge, Reach},
    ownership::{Ownership, looks_like_child},
    propagation::Propagation,
    survey::{Found, Survey},
    target::delete,
};
use crate::reconcile::pass::{
    Error, PassState, WarningReason,
    kinds::{Watch, is_same_kind},
    location::Location,
    owner::{Liveness, MAX_RACES},
};

#[derive(Clone)]
pub(super) enum Purpose {
    /// Removes what the pass has not named.
    Prune(Reach),
    /// Removes all children that garbage collection cannot reach.
    Cleanup(Propagation),
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    NotOurs,
    Stays,
    Due,
    Going,
}

impl PassState {
    pub(super) async fn prune(&self, reach: Reach) -> Result<(), Error> {
        let is_deleted = self.owner_meta().deletion_timestamp.is_some();
        if is_deleted && self.propagation().await?.is_none_or(|it| it == Propagation::Orphan) {
            return Ok(());
        }
        let recorded = self.record().clusters.len();
        let removed = self.remove(&Purpose::Prune(reach)).await;
        // With the last cluster the finalizer goes, which an owner that is about to be deleted is glad of.
        if self.record().clusters.len() < recorded {
            self.save_record_if_permitted().await?;
        }
        removed.map(drop)
    }

    /// Works in all clusters at once. Returns whether any of the children is yet to go.
    pub(super) async fn remove(&self, purpose: &Purpose) -> Result<bool, Error> {
        self.manager()?;
        let recorded = self.recorded_clusters();
        let mut by_cluster: BTreeMap<_, _> = recorded.iter().map(|name| (name.clone(), Vec::new())).collect();
        for watch in self.declared.managed.watches(None) {
            by_cluster.entry(watch.cluster.name().to_owned()).or_default().push(watch);
        }
        if let Purpose::Prune(reach) = purpose {
            by_cluster.retain(|name, watches| reach.covers_cluster(name, watches));
        }
        let visits = by_cluster
            .iter()
            .map(|(name, watches)| self.remove_in(name, watches, recorded.contains(name), purpose));
        let results = join_all(visits.collect::<Vec<_>>()).await;

        let (mut is_any_going, mut failures) = (false, Vec::new());
        for (name, result) in by_cluster.into_keys().zip(results) {
            match result {
                Ok(is_going) => is_any_going |= is_going,
                Err(error) => failures.push((name, error)),
            }
        }
        if failures.is_empty() { Ok(is_any_going) } else { Err(Error::Prune { failures }) }
    }

    /// The clusters in the record, and those that the program has added for this pass.
    pub(super) fn recorded_clusters(&self) -> BTreeSet<String> {
        let mut clusters: BTreeSet<_> = self.record().clusters.keys().cloned().collect();
        clusters.extend(self.named().assumed_clusters().cloned());
        clusters
    }

    async fn remove_in(
        &self,
        cluster: &str,
        watches: &[Watch],
        is_recorded: bool,
        purpose: &Purpose,
    ) -> Result<bool, Error> {
        let is_in_use = matches!(purpose, Purpose::Prune(_)) && self.is_in_use(cluster, watches);
        // A kind that cannot be listed, or a child that may not be deleted, does not spare the others.
        let Survey { found, unwatched, mut failure } =
            self.survey(cluster, watches, is_recorded && !is_in_use, purpose).await?;

        let (mut due, mut is_any_going, mut stays) = (Vec::new(), false, Vec::new());
        for child in found {
            match self.within_patience(&child.location, self.judge(&child, purpose)).await {
                Ok(Verdict::NotOurs) => {}
                Ok(Verdict::Stays) => stays.push(child),
                Ok(Verdict::Due) => due.push(child),
                Ok(Verdict::Going) => is_any_going = true,
                Err(error) if error.status().is_some() => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        if !due.is_empty() {
            self.declared.managed.cluster(cluster).map_err(Error::Cluster)?;
        }
        if matches!(purpose, Purpose::Prune(_)) {
            self.forget_keys_of(due.iter().map(|child| (&child.location, &child.metadata))).await?;
        }
        is_any_going |= !due.is_empty();
        for child in due {
            let location = child.location.clone();
            match self.within_patience(&location, self.remove_child(child, purpose)).await {
                Ok(()) => {}
                Err(error) if error.status().is_some() => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        if matches!(purpose, Purpose::Prune(_)) {
            self.update_place(cluster, is_in_use, &stays, unwatched);
        }
        Ok(is_any_going)
    }

    /// Whether the pass has named a child in the cluster that needs the record, or a view of the cluster has kept some.
    fn is_in_use(&self, cluster: &str, watches: &[Watch]) -> bool {
        let named = self.named();
        let mut reaches = named.kept.iter().map(|kept| &kept.reach);
        named.clusters_in_use.contains(cluster)
            || reaches.any(|reach| matches!(reach, Reach::Only(_)) && reach.covers_cluster(cluster, watches))
    }

    /// Whether an object is known to be the owner's child, without the pass naming it.
    pub(super) async fn is_proven_child(
        &self,
        location: &Location,
        object: &ObjectMeta,
    ) -> Result<bool, Error> {
        match self.ownership(location, object, None) {
            Ownership::Own => Ok(true),
            Ownership::Unmarked if looks_like_child(object) => {
                let is_assumed = label(object, MANAGED_BY).is_none() && self.named().is_assumed(location);
                Ok(is_assumed || self.has_written(location, object).await?)
            }
            _ => Ok(false),
        }
    }

    async fn judge(&self, child: &Found, purpose: &Purpose) -> Result<Verdict, Error> {
        let Found { location, metadata, .. } = child;
        let is_referenced = controller_of(metadata).is_some();
        let is_prune = match purpose {
            Purpose::Prune(reach) if !reach.covers(&location.cluster, location.key().0) => {
                return Ok(Verdict::Stays);
            }
            Purpose::Prune(_) => true,
            Purpose::Cleanup(_) if is_referenced => return Ok(Verdict::NotOurs),
            Purpose::Cleanup(_) => false,
        };
        let ownership = self.ownership(location, metadata, None);
        if is_prune
            && self.is_spared(location, metadata)
            && matches!(ownership, Ownership::Own | Ownership::Unmarked)
        {
            return Ok(Verdict::Stays);
        }
        if !self.is_proven_child(location, metadata).await? {
            self.report_left_alone(location, metadata, ownership);
            return Ok(Verdict::NotOurs);
        }
        if metadata.deletion_timestamp.is_some() {
            return Ok(Verdict::Going);
        }
        // The garbage collector may have orphaned it, for a deletion that the cache does not show yet.
        if is_prune
            && !is_referenced
            && self.owner_meta().deletion_timestamp.is_none()
            && self.may_refer(&location.cluster, location.key().0)
        {
            self.check_owner(Liveness::Now).await?;
        }
        Ok(Verdict::Due)
    }

    fn report_left_alone(&self, location: &Location, object: &ObjectMeta, ownership: Ownership) {
        let why = match ownership {
            Ownership::Inherited => "it is of an earlier owner of this name, and no pass has named it",
            Ownership::Unmarked if looks_like_child(object) => {
                "it has no mark of its own, and may be a copy of a child"
            }
            _ => return,
        };
        if self.declared.children.should_report(object) {
            self.warn(WarningReason::ChildLeft, format!("{} will not be deleted: {why}", location.to_ref()));
        }
    }

    fn is_spared(&self, location: &Location, child: &ObjectMeta) -> bool {
        let key_id = self.key_id_of(location, child);
        let kept: Vec<_> = {
            let named = self.named();
            // A restore can leave two children of one key, and either may hold the data that counts.
            if named.is_named(&location.cluster, &location.resource, location.key())
                || key_id.is_some_and(|id| named.keys.contains(&id))
            {
                return true;
            }
            let kept = named.kept.iter().filter(|kept| is_same_kind(&kept.resource, &location.resource));
            kept.filter(|kept| kept.reach.covers(&location.cluster, location.key().0))
                .map(|kept| kept.spares.clone())
                .collect()
        };
        // The program's code runs with no lock held.
        kept.iter().any(|spares| spares(child))
    }

    /// The program has ordered these children deleted, so it may ask for their keys anew. A Job still runs only once.
    pub(super) async fn forget_keys_of<'a>(
        &self,
        children: impl IntoIterator<Item = (&'a Location, &'a ObjectMeta)>,
    ) -> Result<(), Error> {
        let mut has_forgotten = false;
        for (location, child) in children.into_iter().filter(|(location, _)| !is_job(&location.resource)) {
            if let Some(id) = self.key_id_of(location, child) {
                has_forgotten |= self.record().keys.remove(&id).is_some();
            }
        }
        if has_forgotten { self.save_record_if_permitted().await } else { Ok(()) }
    }

    fn key_id_of(&self, location: &Location, child: &ObjectMeta) -> Option<String> {
        let mark = Mark::of(child);
        let label = key_of_child(child, mark.as_ref())?;
        Some(self.key_id(&location.cluster, &location.resource, location.key().0, label))
    }

    /// Deletes a child that was judged to be due. If it has changed since, it is judged again.
    async fn remove_child(&self, mut child: Found, purpose: &Purpose) -> Result<(), Error> {
        let params = match purpose {
            Purpose::Cleanup(Propagation::Foreground) => DeleteParams::foreground(),
            _ => DeleteParams::background(),
        };
        let mut races = 0;
        loop {
            match delete(&child.location, &child.metadata, params.clone()).await {
                Err(error) if error.status().is_some_and(|status| status.is_not_found()) => break,
                Err(error) if error.is_lost_race() && races < MAX_RACES => races += 1,
                Err(error) => return Err(error),
                Ok(()) => break,
            }
            let Some(latest) = child.location.get_metadata().await? else { break };
            child.metadata = latest;
            if self.judge(&child, purpose).await? != Verdict::Due {
                return Ok(());
            }
        }
        self.note_removed(child.watch.as_ref(), &child.location, &child.metadata);
        Ok(())
    }

    pub(super) fn note_removed(&self, watch: Option<&Watch>, location: &Location, child: &ObjectMeta) {
        self.named().entry(location).knowledge = Knowledge::Removed;
        if let Some(watch) = watch {
            self.declared.children.strays.dismiss(&self.owner_terms(), watch, child);
        }
    }
}
