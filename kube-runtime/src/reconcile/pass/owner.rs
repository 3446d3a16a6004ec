//! The library's writes to the reconciled object: its status, and the record of where its children are.

use kube_client::core::{DynamicObject, ObjectMeta, Status};
use serde_json::Value;

use super::{Error, PassState, location::Location};
use crate::{
    object::key_of,
    reconcile::guarded_write::{Ending, Fault, GuardedWrite, Plan},
};

/// How often a write that lost a race is planned again.
pub(super) const MAX_RACES: usize = 5;

#[derive(Default)]
pub(super) struct OwnerState {
    /// What the server last said of the object in this pass.
    latest: Option<DynamicObject>,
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
        let owner = self.owner().lock().await;
        let known = owner.latest.as_ref().map_or(self.owner_meta(), |latest| &latest.metadata);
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
        let OwnerState { latest, is_uncertain, .. } = &mut *self.owner().lock().await;
        let location = self.owner_location();
        let api =
            if part == Part::ManagedFields { location.api_with_managed_fields() } else { location.api() };
        let mut write = GuardedWrite {
            api: &api,
            is_of_status: part == Part::Status,
            max_races: MAX_RACES,
            journal: Some(&self.journal),
            is_echo: |_| true,
            handed_in,
            latest,
        };
        if part == Part::ManagedFields || *is_uncertain {
            if !write.read().await.map_err(location.cannot("get"))? {
                return Ok(None);
            }
            *is_uncertain = false;
        }
        let run = write
            .run(|meta, latest| plan(Basis { meta, status: latest.map(|latest| &latest.data["status"]) }));
        match self.journal.clone().scope(run).await {
            Ok(Ending::Gone) => Ok(None),
            Ok(Ending::Unchanged | Ending::Written) => Ok(Some(write.metadata().into_owned())),
            Err(Fault::Plan(error)) => Err(error),
            Err(Fault::Read { error, .. }) => Err(location.cannot("get")(error)),
            Err(Fault::Write(error))
                if part == Part::Status && error.status().is_some_and(Status::is_not_found) =>
            {
                let kind = &location.resource.kind;
                Err(Error::Usage(format!("the definition of {kind} has no status subresource")))
            }
            Err(Fault::Write(error)) => {
                *is_uncertain = error.status().is_none_or(|status| status.code >= 500);
                Err(location.cannot(if part == Part::Status { "write the status of" } else { "patch" })(
                    error,
                ))
            }
        }
    }
}
