//! The library's writes to the reconciled object: its status, and the record of where its children are.
//!
//! Each is a merge patch that names the version it was planned from. So it overwrites nobody, and its event is known to
//! hold nothing new, and triggers no further pass.

use kube_client::{
    api::{Patch, PatchParams},
    core::{DynamicObject, ObjectMeta},
};
use serde_json::{Value, json};

use super::{Error, PassState, location::Location};
use crate::object_ref::key_of;

/// How often a write that lost a race is planned again.
pub(super) const MAX_RACES: usize = 5;

#[derive(Default)]
pub(super) struct OwnerState {
    /// What the server last said of the object in this pass.
    latest: Option<Box<DynamicObject>>,
    /// Whether it has said that the object is not being deleted.
    was_seen_live: bool,
    /// Whether a write has failed in a way that does not tell if it was made.
    is_uncertain: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Metadata,
    /// The metadata with its `managedFields`, which no cache holds, so the object is read first.
    ManagedFields,
    Status,
}

/// How sure a pass must be that its object is not being deleted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Liveness {
    Now,
    /// The server has said so at some time in this pass.
    InThisPass,
    /// The same, unless the controller may not `get` the object.
    IfPermitted,
}

pub(super) enum Plan {
    Nothing,
    Patch(Value),
    /// The patch depends on the [status](Basis::status) that the server holds.
    ReadFirst,
}

impl From<Option<Value>> for Plan {
    fn from(patch: Option<Value>) -> Self {
        patch.map_or(Self::Nothing, Self::Patch)
    }
}

/// The object, as a write to it is planned.
pub(super) struct Basis<'a> {
    pub(super) meta: &'a ObjectMeta,
    /// `None` while the status is still that of the object that was handed in.
    pub(super) status: Option<&'a Value>,
}

impl PassState {
    pub(super) fn owner_location(&self) -> Location {
        Location::new(&self.cluster, &self.declared.owner_kind, key_of(self.owner_meta()))
    }

    /// The object's metadata after this pass's own writes so far.
    pub(super) async fn latest_owner_meta(&self) -> ObjectMeta {
        self.meta_after_edits(&*self.owner().lock().await, self.owner_meta())
    }

    fn meta_after_edits(&self, owner: &OwnerState, handed_in: &ObjectMeta) -> ObjectMeta {
        let known = owner.latest.as_ref().map_or(handed_in, |latest| &latest.metadata);
        // The pass may have added or removed a finalizer since.
        self.journal.after_edits(known).unwrap_or_else(|| known.clone())
    }

    /// Asks the server whether the object still exists, and is not being deleted.
    pub(super) async fn check_owner(&self, liveness: Liveness) -> Result<(), Error> {
        if liveness != Liveness::Now && self.owner().lock().await.was_seen_live {
            return Ok(());
        }
        let latest = match self.owner_location().get_metadata().await {
            Err(error) if liveness == Liveness::IfPermitted && error.is_forbidden() => return Ok(()),
            latest => latest?,
        };
        if !latest.is_some_and(|it| it.uid == self.owner_meta().uid && it.deletion_timestamp.is_none()) {
            return Err(self.owner_deleted());
        }
        self.owner().lock().await.was_seen_live = true;
        Ok(())
    }

    /// Sends the patch that `plan` gives, if any, and plans again after a conflict.
    ///
    /// Returns the object's metadata afterwards, or `None` if it has gone or been recreated.
    pub(super) async fn edit_owner(
        &self,
        handed_in: &ObjectMeta,
        part: Part,
        mut plan: impl FnMut(Basis<'_>) -> Result<Plan, Error>,
    ) -> Result<Option<ObjectMeta>, Error> {
        let mut owner = self.owner().lock().await;
        let location = self.owner_location();
        if (part == Part::ManagedFields || owner.is_uncertain)
            && !owner.read(&location, handed_in, part).await?
        {
            return Ok(None);
        }
        let mut races = 0;
        loop {
            let meta = self.meta_after_edits(&owner, handed_in);
            let status = owner.latest.as_ref().map(|latest| &latest.data["status"]);
            let mut patch = match plan(Basis { meta: &meta, status })? {
                Plan::Nothing => return Ok(Some(meta)),
                Plan::Patch(patch) => patch,
                Plan::ReadFirst if owner.read(&location, &meta, part).await? => continue,
                Plan::ReadFirst => return Ok(None),
            };
            patch["metadata"]["resourceVersion"] = json!(meta.resource_version);

            let error = match self.journal.clone().scope(send(&location, part, patch)).await {
                Ok(stored) => {
                    self.journal.note_edit(&meta, &stored.metadata);
                    return Ok(Some(owner.latest.insert(Box::new(stored)).metadata.clone()));
                }
                Err(error) if error.is_lost_race() && races < MAX_RACES => error,
                Err(error) => {
                    owner.is_uncertain = error.status().is_none_or(|status| status.code >= 500);
                    return Err(error);
                }
            };
            races += 1;
            if !owner.read(&location, &meta, part).await? {
                return Ok(None);
            }
            if part == Part::Status && error.status().is_some_and(|status| status.is_not_found()) {
                let kind = &location.resource.kind;
                return Err(Error::Usage(format!("the definition of {kind} has no status subresource")));
            }
        }
    }
}

impl OwnerState {
    /// Returns whether the server still has the object that `known` is of.
    async fn read(&mut self, location: &Location, known: &ObjectMeta, part: Part) -> Result<bool, Error> {
        let api =
            if part == Part::ManagedFields { location.api_with_managed_fields() } else { location.api() };
        let latest = api.get_opt(&location.name).await.map_err(location.cannot("get"))?;
        let Some(latest) = latest.filter(|latest| latest.metadata.uid == known.uid) else { return Ok(false) };
        (self.latest, self.is_uncertain) = (Some(Box::new(latest)), false);
        Ok(true)
    }
}

async fn send(location: &Location, part: Part, patch: Value) -> Result<DynamicObject, Error> {
    let (api, params, patch) = (location.api(), PatchParams::default(), Patch::Merge(patch));
    match part {
        Part::Metadata | Part::ManagedFields => {
            api.patch(&location.name, &params, &patch).await.map_err(location.cannot("patch"))
        }
        Part::Status => {
            let stored = api.patch_status(&location.name, &params, &patch).await;
            stored.map_err(location.cannot("write the status of"))
        }
    }
}
