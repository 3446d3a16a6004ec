//! The labels, annotations and owner reference by which a child is known. They are a stored format.
//!
//! Tools copy all of them. So the [`Mark`] also names the object that it was put on, and is void on any other.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, OwnerReference};
use kube_client::core::{ApiResource, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    field_set::{Owned, set_of},
    order::is_container,
};
use crate::{
    clusters::{Cluster, owner::OwnerStamp},
    reconcile::pass::{Error, PassState, kinds::is_same_cluster, location::Location},
};

/// Holds the field manager, so that a controller watches only its own children.
pub(crate) const MANAGED_BY: &str = "kube-runtime/managed-by";
/// Holds the owner's UID.
pub(super) const OWNER_UID: &str = "kube-runtime/owner-uid";
/// Holds the hash of the key of `create_once`.
pub(super) const KEY: &str = "kube-runtime/key";
/// The annotation that holds the [`Mark`].
pub(crate) const MARK: &str = "kube-runtime/child";
/// The annotation that holds the last mark of a Namespace or a CRD that was let go in place of being deleted.
pub(super) const FORMER_MARK: &str = "kube-runtime/former-child";
/// The annotation of an object that a program has released. It holds the field manager.
pub(super) const RELEASED: &str = "kube-runtime/released";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) manager: String,
    /// The child's cluster, unless it is the owner's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cluster: Option<String>,
    pub(super) kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    pub(crate) owner: OwnerStamp,
    /// As in the label [`KEY`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<String>,
    /// The hash of what the program asked for. It tells a change of the program's mind from someone else's edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) wish: Option<String>,
    /// The stage of its batch, if it came by `apply_all`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stage: Option<i32>,
    /// Whether it is a Namespace or a CRD that the program allows to be deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) deletable: bool,
}

impl Mark {
    /// Text that someone has spoilt is no mark.
    pub(crate) fn of(object: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(annotation(object, MARK)?).ok()
    }

    pub(super) fn former_of(object: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(annotation(object, FORMER_MARK)?).ok()
    }
}

/// Whether a child is let go where another would be deleted.
pub(super) fn is_never_deleted(kind: &ApiResource, child: &ObjectMeta) -> bool {
    is_container(kind) && !Mark::of(child).is_some_and(|mark| mark.deletable)
}

/// All that one child is marked with.
pub(super) struct Marks {
    pub(super) mark: Mark,
    /// `None` for a stamped child.
    reference: Option<OwnerReference>,
    is_never_deleted: bool,
}

impl PassState {
    pub(super) fn manager(&self) -> Result<&str, Error> {
        match &self.declared.manager {
            Ok(manager) => Ok(manager.as_str()),
            Err(why) => Err(Error::Usage(why.clone())),
        }
    }

    pub(super) fn owner_uid(&self) -> Result<&str, Error> {
        self.owner_meta().uid.as_deref().ok_or_else(|| self.owner_location().problem("it has no UID"))
    }

    pub(super) fn is_owners_cluster(&self, cluster: &Cluster) -> bool {
        cluster.connection_id() == self.cluster.connection_id() || is_same_cluster(cluster, &self.cluster)
    }

    /// How marks and keys name a cluster.
    pub(super) fn cluster_in_marks<'a>(&self, cluster: &'a Cluster) -> Option<&'a str> {
        if self.is_owners_cluster(cluster) { None } else { Some(cluster.name()) }
    }

    /// Whether a child may have an owner reference. Garbage collection takes one from anywhere else for a reference to a
    /// missing owner, and deletes the child.
    pub(super) fn may_refer(&self, cluster: &Cluster, namespace: Option<&str>) -> bool {
        let owners_namespace = self.owner_meta().namespace.as_deref();
        cluster.connection_id() == self.cluster.connection_id()
            && (owners_namespace.is_none() || owners_namespace == namespace)
    }

    /// Whether a child that was found is one that gets an owner reference.
    pub(super) fn gets_reference(&self, location: &Location, child: &ObjectMeta) -> bool {
        self.may_refer(&location.cluster, location.key().0) && !is_never_deleted(&location.resource, child)
    }

    /// The marks of the child at `location`. `named_in` is the cluster as the program named it.
    pub(super) fn marks(
        &self,
        named_in: &Cluster,
        location: &Location,
        deletes_containers: bool,
    ) -> Result<Marks, Error> {
        let (meta, kind) = (self.owner_meta(), &self.declared.owner_kind);
        let owner = OwnerStamp {
            cluster: self.cluster.name().to_owned(),
            group: kind.group.clone(),
            kind: kind.kind.clone(),
            namespace: meta.namespace.clone(),
            name: meta.name.clone().unwrap_or_default(),
            uid: self.owner_uid()?.to_owned(),
        };
        let is_never_deleted = is_container(&location.resource) && !deletes_containers;
        let gets_reference = self.may_refer(named_in, location.key().0) && !is_never_deleted;
        let reference = gets_reference.then(|| OwnerReference {
            api_version: kind.api_version.clone(),
            kind: owner.kind.clone(),
            name: owner.name.clone(),
            uid: owner.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        });
        let mark = Mark {
            manager: self.manager()?.to_owned(),
            cluster: self.cluster_in_marks(&location.cluster).map(str::to_owned),
            kind: location.resource.kind.clone(),
            namespace: location.namespace.clone(),
            name: location.name.clone(),
            owner,
            key: None,
            wish: None,
            stage: None,
            deletable: is_container(&location.resource) && deletes_containers,
        };
        Ok(Marks { mark, reference, is_never_deleted })
    }
}

impl Marks {
    pub(super) fn is_stamp(&self) -> bool {
        self.reference.is_none()
    }

    /// The key, the stage and the wish that an object was marked with stay, unless these marks have their own.
    pub(super) fn carry_over(&mut self, present: &ObjectMeta) {
        let former = Mark::of(present);
        if self.mark.key.is_none() {
            self.mark.key = key_of_child(present, former.as_ref()).map(str::to_owned);
        }
        self.mark.stage = self.mark.stage.or(former.as_ref().and_then(|former| former.stage));
        if self.mark.wish.is_none() {
            self.mark.wish = former.and_then(|former| former.wish);
        }
    }

    pub(super) fn put_labels_on(&self, child: &mut ObjectMeta) {
        let labels = child.labels.get_or_insert_default();
        labels.insert(MANAGED_BY.to_owned(), self.mark.manager.clone());
        labels.insert(OWNER_UID.to_owned(), self.mark.owner.uid.clone());
        if let Some(key) = &self.mark.key {
            labels.insert(KEY.to_owned(), key.clone());
        }
    }

    /// With `blocks_deletion`, a foreground deletion of the owner waits for the child.
    pub(super) fn put_on(&self, child: &mut ObjectMeta, blocks_deletion: bool) {
        let Self { mark, reference, .. } = self;
        self.put_labels_on(child);
        if Mark::of(child).as_ref() != Some(mark) {
            let text = serde_json::to_string(mark).unwrap_or_default();
            child.annotations.get_or_insert_default().insert(MARK.to_owned(), text);
        }

        let Some(reference) = reference else {
            if OwnerStamp::of(child).as_ref() != Some(&mark.owner) {
                mark.owner.apply_to(child);
            }
            if self.is_never_deleted {
                self.remove_reference(child);
            }
            return;
        };
        let references = child.owner_references.get_or_insert_default();
        let position = references.iter().position(|present| present.uid == reference.uid);
        let chosen = position.and_then(|position| references[position].block_owner_deletion);
        let block_owner_deletion = chosen.or(blocks_deletion.then_some(true));
        let reference = OwnerReference { block_owner_deletion, ..reference.clone() };
        match position {
            Some(position) => references[position] = reference,
            None => references.push(reference),
        }
    }

    /// Leaves nothing on `child` by which a controller or the garbage collector would touch it.
    pub(super) fn release(&self, child: &mut ObjectMeta) {
        self.take_off(child);
        child.annotations.get_or_insert_default().insert(RELEASED.to_owned(), self.mark.manager.clone());
    }

    /// The same, except that an owner of this name may adopt it.
    pub(super) fn let_go(&self, child: &mut ObjectMeta) {
        self.take_off(child);
        let text = serde_json::to_string(&self.mark).unwrap_or_default();
        child.annotations.get_or_insert_default().insert(FORMER_MARK.to_owned(), text);
    }

    fn take_off(&self, child: &mut ObjectMeta) {
        let labels = child.labels.get_or_insert_default();
        labels.retain(|key, _| ![MANAGED_BY, OWNER_UID, KEY].contains(&key.as_str()));
        let annotations = child.annotations.get_or_insert_default();
        annotations.retain(|key, _| ![MARK, OwnerStamp::ANNOTATION].contains(&key.as_str()));
        self.remove_reference(child);
    }

    fn remove_reference(&self, child: &mut ObjectMeta) {
        if let Some(references) = &mut child.owner_references {
            references.retain(|reference| reference.uid != self.mark.owner.uid);
        }
    }
}

/// Whether an entry is of the write that marked an object, or of one that copied or restored it with its labels.
pub(super) fn holds_managed_by(entry: &ManagedFieldsEntry) -> bool {
    holds_label(entry, MANAGED_BY)
}

pub(super) fn holds_label(entry: &ManagedFieldsEntry, key: &str) -> bool {
    !held_metadata(entry).field("labels").field(key).is_nothing()
}

pub(super) fn holds_reference(entry: &ManagedFieldsEntry, owner_uid: &str) -> bool {
    !held_metadata(entry).field("ownerReferences").item(&json!({ "uid": owner_uid })).is_nothing()
}

pub(super) fn holds_stamp(entry: &ManagedFieldsEntry) -> bool {
    !held_metadata(entry).field("annotations").field(OwnerStamp::ANNOTATION).is_nothing()
}

fn held_metadata(entry: &ManagedFieldsEntry) -> Owned<'_> {
    Owned::in_set(set_of(entry)).field("metadata")
}

/// The UID in an object's controller reference.
pub(super) fn controller_of(object: &ObjectMeta) -> Option<&str> {
    let mut references = object.owner_references.iter().flatten();
    references.find(|reference| reference.controller == Some(true)).map(|reference| &*reference.uid)
}

/// The hash of the key under which a child was made once. `mark` is that of `child`.
pub(super) fn key_of_child<'a>(child: &'a ObjectMeta, mark: Option<&'a Mark>) -> Option<&'a str> {
    match mark {
        Some(mark) => mark.key.as_deref(),
        None => label(child, KEY),
    }
}

pub(super) fn label<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.labels.as_ref()?.get(key).map(String::as_str)
}

pub(super) fn annotation<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    object.annotations.as_ref()?.get(key).map(String::as_str)
}
