//! Keeps the marks of the children that a pass has not named, and their entries in the owner's record, up to date.

use std::collections::BTreeSet;

use kube_client::core::ObjectMeta;

use super::{marks::Mark, named::Knowledge, record::KeyState, target::Target};
use crate::{
    object::ObjectKey,
    reconcile::pass::{Error, PassState, WarningReason, location::Location, watch::Watch},
};

impl PassState {
    /// One child that cannot be written does not keep the others from it.
    pub(super) async fn keep_up_unnamed(&self) -> Result<(), Error> {
        let recorded = self.recorded_clusters();
        let clusters: BTreeSet<&str> =
            recorded.iter().map(String::as_str).chain([self.cluster.name()]).collect();
        let mut result = Ok(());
        for watch in self.managed().watches_among(&clusters) {
            if !self.should_look_for_strays(&watch) {
                continue;
            }
            let collection = Location::watched_by(&watch, (watch.scope.namespace.as_deref(), "*"));
            match self.within_patience(&collection, self.keep_up_in(&watch)).await {
                Ok(()) => {}
                Err(error) if error.is_forbidden() => {
                    self.warn(WarningReason::PermissionMissing, error.to_string())
                }
                // The program has not asked for anything there, so its pass does not fail for another cluster.
                Err(error) if !self.is_owners_cluster(&watch.cluster) => {
                    tracing::debug!(%error, "cannot look after the children in another cluster");
                }
                Err(error) => result = Err(error),
            }
        }
        result
    }

    async fn keep_up_in(&self, watch: &Watch) -> Result<(), Error> {
        self.find_strays(watch).await?;
        let is_untouched = |key: ObjectKey<'_>| {
            let named = self.named();
            let known = named.get(&watch.cluster, &watch.resource, key);
            known.is_none_or(|known| !known.is_named && matches!(known.knowledge, Knowledge::AsCached))
        };
        let mut result = Ok(());
        for child in self.cached_candidates(watch, &is_untouched) {
            result = result.and(self.keep_up(watch, child).await);
        }
        result
    }

    async fn keep_up(&self, watch: &Watch, mut child: ObjectMeta) -> Result<(), Error> {
        let mut target = Target::found(self, watch, &child)?;
        loop {
            // What the program has only vouched for stays as the program made it.
            if child.deletion_timestamp.is_some()
                || self.named().is_assumed(&target.location)
                || !self.is_proven_child(&target.location, &child).await?
            {
                return Ok(());
            }
            target.marks.carry_over(&child);
            // The first apply to a child without a mark takes over its fields, and has to find it so.
            if Mark::of(&child).is_none() && target.marks.mark.key.is_none() && watch.scope.shows(&child) {
                self.note_place(watch, target.marks.is_stamp());
                return Ok(());
            }
            if target.marks.mark.key.is_some() && !self.record().keys.contains_key(&target.key_id()) {
                // A full record refuses only new children.
                let _ = self.note_key(&target.key_id(), KeyState::Made);
            }
            self.note_place(watch, target.marks.is_stamp());
            let marked =
                target.with_marks(&child, self.before_straying(watch, &child).as_deref().unwrap_or(&child));
            if marked == child {
                return Ok(());
            }
            target.prepare_update(&child, None).await?;
            match target.edit_metadata(&child, &marked).await {
                Ok(_) => return Ok(()),
                Err(error) => target.retry_after(error)?,
            }
            match target.ask_server().await? {
                Some(latest) => child = latest,
                None => break,
            }
        }
        self.note_removed(Some(watch), &target.location, &child);
        Ok(())
    }
}
