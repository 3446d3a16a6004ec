//! Removes the children that are no longer wanted, and at the owner's deletion those that garbage collection cannot reach.
//!
//! Children are looked for in the caches of all clusters. A cache that is not up to date is an error only in a cluster
//! that the owner's record names, so an unreachable cluster holds up no owner that never reached it.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kube_client::{api::DeleteParams, core::ObjectMeta};
use serde_json::json;

use super::{
    job::is_job,
    marks::{MANAGED_BY, Mark, controller_of, is_never_deleted, key_of_child, label},
    named::{Knowledge, Reach},
    order::Position,
    ownership::{Ownership, looks_like_child},
    propagation::Propagation,
    survey::{Found, Survey},
    target::{delete, send_edit},
};
use crate::reconcile::pass::{
    Error, PassState, WarningReason,
    error::ObjectName,
    location::Location,
    owner::{Liveness, MAX_RACES},
    watch::Watch,
};

#[derive(Clone)]
pub(super) enum Purpose {
    /// Removes what the pass has not named.
    Prune(Reach),
    /// Removes all children that garbage collection cannot reach, or would take out of order.
    Cleanup(Propagation),
}

/// What is left to go after a round of removals.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remaining {
    Nothing,
    /// Each has been deleted, and may still exist.
    Deleted,
    /// Some wait until others have gone.
    LaterSteps,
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

    /// Works in all clusters at once.
    pub(super) async fn remove(&self, purpose: &Purpose) -> Result<Remaining, Error> {
        self.manager()?;
        let recorded = self.recorded_clusters();
        let mut by_cluster: BTreeMap<_, _> = recorded.iter().map(|name| (name.clone(), Vec::new())).collect();
        for watch in self.managed().watches(None) {
            by_cluster.entry(watch.cluster.name().to_owned()).or_default().push(watch);
        }
        if let Purpose::Prune(reach) = purpose {
            let named = self.named();
            by_cluster.retain(|name, watches| {
                reach.covers_cluster(name, watches) && !named.has_unfinished_batch(name, watches)
            });
        }
        let visits = by_cluster
            .iter()
            .map(|(name, watches)| self.remove_in(name, watches, recorded.contains(name), purpose));
        let results = join_all(visits.collect::<Vec<_>>()).await;

        let (mut remaining, mut failures) = (Remaining::Nothing, Vec::new());
        for (name, result) in by_cluster.into_keys().zip(results) {
            match result {
                Ok(here) => remaining = remaining.max(here),
                Err(error) => failures.push((name, error)),
            }
        }
        if failures.is_empty() { Ok(remaining) } else { Err(Error::Prune { failures }) }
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
    ) -> Result<Remaining, Error> {
        let is_in_use = matches!(purpose, Purpose::Prune(_)) && self.is_in_use(cluster, watches);
        // A kind that cannot be listed, or a child that may not be deleted, does not spare the others.
        let Survey { found, unwatched, mut failure } =
            self.survey(cluster, watches, is_recorded && !is_in_use, purpose).await?;

        let (mut due, mut going, mut stays) = (Vec::new(), Vec::new(), Vec::new());
        for child in found {
            match self.within_patience(&child.location, self.judge(&child, purpose)).await {
                Ok(Verdict::NotOurs) => {}
                Ok(Verdict::Stays) => stays.push(child),
                Ok(Verdict::Due) => due.push(child),
                Ok(Verdict::Going) => going.push(child),
                Err(error) if error.status().is_some() => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        let later = self.put_off_later_steps(&mut due, &going, failure.is_none());
        if !due.is_empty() {
            self.managed().cluster(cluster).map_err(Error::Cluster)?;
        }
        if matches!(purpose, Purpose::Prune(_)) {
            self.forget_keys_of(due.iter().map(|child| (&child.location, &child.metadata))).await?;
        }
        for child in &due {
            match self.within_patience(&child.location, self.remove_child(child.clone(), purpose)).await {
                Ok(()) => {}
                Err(error) if error.status().is_some() => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }

        going.append(&mut due);
        let remaining = match (going.is_empty(), later.is_empty()) {
            (_, false) => Remaining::LaterSteps,
            (false, true) => Remaining::Deleted,
            (true, true) => Remaining::Nothing,
        };
        if let Some(next) = later.first() {
            self.note_wait(|| {
                format!("{} goes after other children", ObjectName::of(&next.location.to_ref()))
            });
        }
        if remaining == Remaining::LaterSteps && going.iter().any(|child| child.watch.is_none()) {
            self.ask_for_recheck();
        }
        if matches!(purpose, Purpose::Prune(_)) {
            // A watch on demand goes on until it has shown the end of its last child, for which the next step waits.
            going.retain(|child| child.watch.as_ref().is_some_and(|watch| watch.is_on_demand));
            stays.extend(going.into_iter().chain(later));
            self.update_place(cluster, is_in_use, &stays, unwatched);
        }
        Ok(remaining)
    }

    /// Takes from `due` the children of a batch that have to wait for others to go, and returns them. Unless the survey
    /// `is_complete`, all of them do, since a child that should go first may be missing.
    fn put_off_later_steps(&self, due: &mut Vec<Found>, going: &[Found], is_complete: bool) -> Vec<Found> {
        // An owner that has gone gets no further pass.
        if self.is_of_deleted_object {
            return Vec::new();
        }
        let step_of = |child: &Found| {
            let stage = Mark::of(&child.metadata)?.stage?;
            Some(Position::new(stage, &child.location.resource).removal_step())
        };
        let present_step = due.iter().chain(going).filter_map(step_of).max().filter(|_| is_complete);
        let waits = |child: &mut Found| step_of(child).is_some_and(|step| Some(step) != present_step);
        let later: Vec<_> = due.extract_if(.., waits).collect();
        if let Some(first) =
            going.iter().find(|child| step_of(child) == present_step).filter(|_| !later.is_empty())
        {
            tracing::info!(child = %first.location.to_ref(), "other children are removed when this one has gone");
        }
        later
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
        let is_of_batch = || Mark::of(metadata).is_some_and(|mark| mark.stage.is_some());
        let is_prune = match purpose {
            Purpose::Prune(reach) if !reach.covers(&location.cluster, location.key().0) => {
                return Ok(Verdict::Stays);
            }
            Purpose::Prune(_) => true,
            Purpose::Cleanup(_) if is_referenced && !is_of_batch() => return Ok(Verdict::NotOurs),
            Purpose::Cleanup(_) => false,
        };
        let ownership = self.ownership(location, metadata, None);
        if is_prune
            && (self.is_spared(location, metadata) || self.is_of_unserved_kind(child))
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
            && self.gets_reference(location, metadata)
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
            self.warn(
                WarningReason::ChildLeft,
                format!("{} will not be deleted: {why}", ObjectName::of(&location.to_ref())),
            );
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
            named.kept.iter().filter(|kept| kept.covers(location)).map(|kept| kept.spares.clone()).collect()
        };
        // The program's code runs with no lock held.
        kept.iter().any(|spares| spares(child))
    }

    /// Whether the program has heard that the child's kind is not served, and has not turned to the version that it was found in.
    fn is_of_unserved_kind(&self, Found { location, watch, .. }: &Found) -> bool {
        let found_as = &location.resource;
        let is_version_in_use =
            || watch.as_ref().is_some_and(|watch| !watch.is_on_demand || self.has_used(watch));
        self.named().unserved.iter().any(|(reach, kind)| {
            (&kind.group, &kind.kind) == (&found_as.group, &found_as.kind)
                && reach.covers(&location.cluster, location.key().0)
                && (kind.version == found_as.version || !is_version_in_use())
        })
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

    /// Deletes or lets go a child that was judged to be due. If it has changed since, it is judged again.
    async fn remove_child(&self, mut child: Found, purpose: &Purpose) -> Result<(), Error> {
        let params = match purpose {
            Purpose::Cleanup(Propagation::Foreground) => DeleteParams::foreground(),
            _ => DeleteParams::background(),
        };
        let mut races = 0;
        loop {
            let removed = if is_never_deleted(&child.location.resource, &child.metadata) {
                self.let_go(&child).await
            } else {
                delete(&child.location, &child.metadata, params.clone()).await
            };
            match removed {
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

    async fn let_go(&self, Found { location, metadata, .. }: &Found) -> Result<(), Error> {
        let mut unmarked = metadata.clone();
        self.marks(&location.cluster, location, false)?.let_go(&mut unmarked);
        let (before, after) = (json!({ "metadata": metadata }), json!({ "metadata": unmarked }));
        send_edit(location, self.manager()?, (&before, &after), false)
            .await
            .map_err(location.cannot("release"))?;
        tracing::info!(child = %location.to_ref(), "a child is let go, as its deletion would take other objects with it");
        Ok(())
    }

    pub(super) fn note_removed(&self, watch: Option<&Watch>, location: &Location, child: &ObjectMeta) {
        self.named().entry(location).knowledge = Knowledge::Removed;
        if let Some(watch) = watch {
            self.declared.children.strays.dismiss(&self.owner_terms(), watch, child);
        }
    }
}
