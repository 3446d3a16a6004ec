//! Whose an object is. Every write and every delete of a child depends on this one judgement.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_client::core::ObjectMeta;

use super::marks::{
    MANAGED_BY, MARK, Mark, OWNER_UID, RELEASED, annotation, controller_of, holds_managed_by,
    holds_reference, holds_stamp, label,
};
use crate::{
    clusters::{Cluster, owner::OwnerStamp},
    reconcile::pass::{Error, PassState, kinds::is_same_cluster, location::Location},
};

/// Admission comes between the time of a create's `managedFields` entry and the object's `creationTimestamp`.
const LONGEST_CREATE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ownership {
    /// Its mark names it and this owner.
    Own,
    /// It names this owner, and has no mark. An earlier release or the program made it, or it is a copy of such an object.
    Unmarked,
    /// It is a child of an earlier owner of this name, or one that was let go, and has no controller. Naming it adopts it.
    Inherited,
    /// Its mark was put on another object.
    Copy,
    Released,
    Foreign,
}

impl Ownership {
    /// Whether a pass that names the object may write to it.
    pub(super) fn may_be_named(self) -> bool {
        matches!(self, Self::Own | Self::Unmarked | Self::Inherited)
    }
}

/// How the cluster that a mark names relates to the one where it was found.
enum MarkedCluster {
    Same,
    /// The controller no longer knows that name: the cluster was renamed, or restored under another name.
    Former,
    Other,
}

impl PassState {
    /// `wanted` is what the program names the object with. A label of both that holds the owner's UID is a sign too.
    pub(super) fn ownership(
        &self,
        location: &Location,
        object: &ObjectMeta,
        wanted: Option<&ObjectMeta>,
    ) -> Ownership {
        let (Ok(manager), Ok(owner_uid)) = (self.manager(), self.owner_uid()) else {
            return Ownership::Foreign;
        };
        if annotation(object, RELEASED).is_some() {
            return Ownership::Released;
        }
        let controller = controller_of(object);
        if controller.is_some_and(|uid| uid != owner_uid) {
            return Ownership::Foreign;
        }

        let was_let_go = annotation(object, MARK).is_none();
        if let Some(mark) = Mark::of(object).or_else(|| Mark::former_of(object)) {
            if mark.manager != manager {
                return Ownership::Foreign;
            }
            let is_its_own = mark.kind == location.resource.kind
                && (mark.namespace.as_deref(), &*mark.name) == location.key();
            if !is_its_own {
                return Ownership::Copy;
            }
            let is_of_owner = mark.owner.uid == owner_uid;
            return match self.marked_cluster(&mark, &location.cluster) {
                MarkedCluster::Other => Ownership::Copy,
                MarkedCluster::Same if is_of_owner && !was_let_go => Ownership::Own,
                _ if is_of_owner || controller.is_some() || self.succeeds(&mark.owner) => {
                    Ownership::Inherited
                }
                _ => Ownership::Foreign,
            };
        }

        if label(object, MANAGED_BY).is_some_and(|label| label != manager) {
            return Ownership::Foreign;
        }
        if controller.is_some() {
            return Ownership::Unmarked;
        }
        if let Some(stamp) = OwnerStamp::of(object) {
            return match stamp.uid == owner_uid {
                true => Ownership::Unmarked,
                false if self.succeeds(&stamp) => Ownership::Inherited,
                false => Ownership::Foreign,
            };
        }
        let wanted_labels = wanted.and_then(|wanted| wanted.labels.as_ref()).into_iter().flatten();
        let own_labels = wanted_labels.filter(|(_, value)| *value == owner_uid).map(|(key, _)| key.as_str());
        let has_uid_label = own_labels.chain([OWNER_UID]).any(|key| label(object, key) == Some(owner_uid));
        if has_uid_label { Ownership::Unmarked } else { Ownership::Foreign }
    }

    /// Whether this owner has the kind, cluster, namespace and name of `former`, which must then have gone.
    fn succeeds(&self, former: &OwnerStamp) -> bool {
        let (meta, kind) = (self.owner_meta(), &self.declared.owner_kind);
        (&former.group, &former.kind) == (&kind.group, &kind.kind)
            && former.cluster == self.cluster.name()
            && former.namespace == meta.namespace
            && Some(&former.name) == meta.name.as_ref()
    }

    fn marked_cluster(&self, mark: &Mark, found_in: &Cluster) -> MarkedCluster {
        let Some(name) = &mark.cluster else {
            return if self.is_owners_cluster(found_in) { MarkedCluster::Same } else { MarkedCluster::Other };
        };
        if name == found_in.name() {
            return MarkedCluster::Same;
        }
        match self.managed().cluster(name) {
            Ok(Some(marked)) if is_same_cluster(&marked, found_in) => MarkedCluster::Same,
            Ok(None) => MarkedCluster::Former,
            Ok(Some(_)) | Err(_) => MarkedCluster::Other,
        }
    }

    /// Whether this controller has written an object that has no mark, so that it is no copy.
    ///
    /// The server gives all fields of a new object to its creator, whatever `managedFields` came with it. A tool may put
    /// the original's entries back afterwards, but those are older than the copy.
    pub(super) async fn has_written(&self, location: &Location, object: &ObjectMeta) -> Result<bool, Error> {
        if let Some(known) = self.declared.children.has_written(object) {
            return Ok(known);
        }
        let Some(latest) = location.get_managed_fields().await?.filter(|latest| latest.uid == object.uid)
        else {
            return Ok(false);
        };
        let manager = self.manager()?;
        let earliest =
            latest.creation_timestamp.as_ref().and_then(|time| time.0.checked_sub(LONGEST_CREATE).ok());
        let stamp = OwnerStamp::text_of(&latest);
        let holds_a_sign = |entry: &ManagedFieldsEntry| {
            label(&latest, MANAGED_BY).is_some() && holds_managed_by(entry)
                || controller_of(&latest).is_some_and(|uid| holds_reference(entry, uid))
                || stamp.is_some() && holds_stamp(entry)
        };
        let mut own =
            latest.managed_fields.iter().flatten().filter(|entry| entry.manager.as_deref() == Some(manager));
        let has_written =
            own.any(|entry| holds_a_sign(entry) && entry.time.as_ref().map(|time| time.0) >= earliest);
        self.declared.children.note_has_written(object, has_written);
        Ok(has_written)
    }
}

/// Whether an object says that this library made it. An owner reference alone may be another controller's work.
pub(super) fn looks_like_child(object: &ObjectMeta) -> bool {
    label(object, MANAGED_BY).is_some()
        || label(object, OWNER_UID).is_some()
        || OwnerStamp::text_of(object).is_some()
}
