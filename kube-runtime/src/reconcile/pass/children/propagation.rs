//! With which propagation policy an owner was deleted.
//!
//! The server shows the policy by a finalizer, `orphan` or `foregroundDeletion`, which the garbage collector removes
//! without waiting for anyone. A controller that is stopped, or merely slower, never sees it. So an owner of stamped
//! children gets a witness: an entry in its `managedFields` that claims both finalizers, although neither is there. When
//! a write removes a field, the server takes it from every entry. So a claim that is missing shows, for good, that its
//! finalizer has come and gone. The witness is a stored format.
//!
//! An object beside the owner could show the same by losing its owner reference. That would cost a write for each owner,
//! permissions on one more kind, and a namespace for the objects of cluster-scoped owners.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube_client::core::{ApiResource, ObjectMeta};
use serde_json::json;

use super::marks::{OWNER_UID, controller_of, label};
use crate::{
    object::key_of,
    reconcile::{
        finalizer,
        pass::{Error, PassState, location::Location},
    },
};

const WITNESS: &str = "kube-runtime-deletion-witness";
const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// The `managedFields` of `owner`, with a new witness.
pub(super) fn with_witness(owner: &ObjectMeta, kind: &ApiResource) -> Vec<ManagedFieldsEntry> {
    let claims = json!({ claim(ORPHAN): {}, claim(FOREGROUND): {} });
    let witness = ManagedFieldsEntry {
        manager: Some(WITNESS.to_owned()),
        // The server merges the oldest entries of updates.
        operation: Some("Apply".to_owned()),
        api_version: Some(kind.api_version.clone()),
        fields_type: Some("FieldsV1".to_owned()),
        fields_v1: Some(FieldsV1(json!({ "f:metadata": { "f:finalizers": claims } }))),
        ..ManagedFieldsEntry::default()
    };
    let others = owner.managed_fields.iter().flatten().filter(|entry| !is_witness(entry));
    others.cloned().chain([witness]).collect()
}

fn claim(finalizer: &str) -> String {
    format!("v:\"{finalizer}\"")
}

fn is_witness(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(WITNESS)
}

/// Whether the garbage collector is at work on the dependents of `owner`.
pub(super) fn is_being_collected(owner: &ObjectMeta) -> bool {
    finalizer::has(owner, ORPHAN) || finalizer::has(owner, FOREGROUND)
}

/// What the finalizers and the witness of an owner that is being deleted say, if anything.
fn shown_by(owner: &ObjectMeta) -> Option<Propagation> {
    let witness = owner.managed_fields.iter().flatten().find(|entry| is_witness(entry));
    let claims =
        witness.and_then(|entry| entry.fields_v1.as_ref()).map(|set| &set.0["f:metadata"]["f:finalizers"]);
    let has_had =
        |name| finalizer::has(owner, name) || claims.is_some_and(|claims| claims.get(claim(name)).is_none());
    if has_had(ORPHAN) {
        Some(Propagation::Orphan)
    } else if has_had(FOREGROUND) {
        Some(Propagation::Foreground)
    } else {
        claims.map(|_| Propagation::Background)
    }
}

impl PassState {
    /// How the owner was deleted. `None` if nothing proves that.
    pub(super) async fn propagation(&self) -> Result<Option<Propagation>, Error> {
        let latest = self.owner_location().get_managed_fields().await?;
        let Some(owner) = latest.filter(|latest| latest.uid == self.owner_meta().uid) else {
            return Err(self.owner_deleted());
        };
        if owner.deletion_timestamp.is_none() {
            return Err(self.owner_location().problem("the server no longer shows it as being deleted"));
        }
        match shown_by(&owner) {
            Some(propagation) => Ok(Some(propagation)),
            None => self.shown_by_child(&owner).await,
        }
    }

    /// The finalizer `orphan` goes only when every child beside the owner has lost its reference. So any of them tells.
    async fn shown_by_child(&self, owner: &ObjectMeta) -> Result<Option<Propagation>, Error> {
        let watches = self.managed().watches(None);
        for watch in watches.iter().filter(|watch| self.is_owners_cluster(&watch.cluster)) {
            for child in self.cached_candidates(watch, &|_| true) {
                let location = Location::watched_by(watch, key_of(&child));
                let had_reference = self.gets_reference(&location, &child)
                    && child.creation_timestamp < owner.deletion_timestamp
                    && label(&child, OWNER_UID).is_some()
                    && self.is_proven_child(&location, &child).await?;
                // The cache may not show the garbage collector's write yet.
                if had_reference && let Some(latest) = location.get_metadata().await? {
                    let is_orphan = controller_of(&latest).is_none();
                    return Ok(Some(if is_orphan { Propagation::Orphan } else { Propagation::Background }));
                }
            }
        }
        Ok(None)
    }
}
