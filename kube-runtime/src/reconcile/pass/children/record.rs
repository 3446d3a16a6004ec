//! What an owner remembers because its children cannot tell it: where they may be, and which keys have been fulfilled.
//! It is a stored format, in the annotation `children.kube-runtime/MANAGER`.

use std::collections::{BTreeMap, BTreeSet};

use kube_client::core::{ApiResource, GroupVersionKind, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::marks::annotation;
use crate::reconcile::pass::{
    kinds::is_same_kind, location::Location, merge_patch::merge_patch, watch::Watch,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// By the cluster's name. Children of a declared kind beside the owner need no entry, as they can always be found.
    pub(super) clusters: BTreeMap<String, Place>,
    /// By the [key's ID](super::names::key_id).
    pub(super) keys: BTreeMap<String, KeyState>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Place {
    /// Whether it may hold children that garbage collection does not reach.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) stamped: bool,
    /// Whether it may hold children that have to be removed in order, which garbage collection would not keep to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) ordered: bool,
    /// Whether the owner's own client reaches it, also after it has left its set.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) local: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) kinds: BTreeSet<Collection>,
}

/// What one watch covered: the apiVersion, the kind, the plural, and the namespace or else an empty text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Collection(String, String, String, String);

impl Collection {
    pub(super) fn of(watch: &Watch) -> Self {
        let ApiResource { api_version, kind, plural, .. } = &*watch.resource;
        let namespace = watch.scope.namespace.clone().unwrap_or_default();
        Self(api_version.clone(), kind.clone(), plural.clone(), namespace)
    }

    pub(super) fn resource(&self) -> ApiResource {
        let Self(api_version, kind, plural, _) = self;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
    }

    pub(super) fn holds(&self, location: &Location) -> bool {
        is_same_kind(&self.resource(), &location.resource)
            && self.namespace().is_none_or(|it| Some(it) == location.key().0)
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        let Self(.., namespace) = self;
        Some(namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum KeyState {
    /// The child was made. A Job was last seen running.
    Made,
    Succeeded,
    Failed,
    /// A Job has gone, and its end is unknown.
    Unseen,
}

impl Record {
    /// Whether the owner's deletion has to wait for the library.
    pub(super) fn needs_cleanup(&self) -> bool {
        self.clusters.values().any(|place| place.stamped || place.ordered)
    }

    /// The changes that lead from this record to `other`. They can be made to a third, which someone else has edited.
    pub(super) fn changes_to(&self, other: &Self) -> Option<Value> {
        if self == other {
            return None;
        }
        merge_patch(&json!(self), &json!(other))
    }

    pub(super) fn with_changes(self, changes: Option<&Value>) -> Self {
        let Some(changes) = changes else { return self };
        let mut changed = json!(self);
        json_patch::merge(&mut changed, changes);
        serde_json::from_value(changed).unwrap_or(self)
    }
}

/// A record as it stands on an owner.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredRecord {
    /// With `name`, it ties the record to its owner. Owners are copied too, and a restore gives them a new UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    /// The UID and apiVersion under which the owner got its [witness](super::propagation).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) witness: Option<String>,
    #[serde(flatten)]
    pub(super) record: Record,
}

impl StoredRecord {
    pub(super) fn new(owner: &ObjectMeta, witness: Option<String>, record: Record) -> Self {
        Self {
            namespace: owner.namespace.clone(),
            name: owner.name.clone().unwrap_or_default(),
            witness,
            record,
        }
    }

    /// Another owner's record, or text that someone has spoilt, counts as an empty one.
    pub(super) fn of(owner: &ObjectMeta, annotation_name: &str) -> Self {
        let Some(text) = annotation(owner, annotation_name) else { return Self::default() };
        // Format version 2 has only the names of the clusters with stamped children.
        if let Ok(names) = serde_json::from_str::<Vec<String>>(text) {
            let place = Place { stamped: true, ..Place::default() };
            let clusters = names.into_iter().map(|name| (name, place.clone())).collect();
            return Self::new(owner, None, Record { clusters, keys: BTreeMap::new() });
        }
        match serde_json::from_str::<Self>(text) {
            Ok(stored)
                if stored.namespace == owner.namespace && Some(&stored.name) == owner.name.as_ref() =>
            {
                stored
            }
            _ => Self::default(),
        }
    }

    /// An empty record needs no annotation.
    pub(super) fn to_text(&self) -> Option<String> {
        if self.record == Record::default() {
            return None;
        }
        serde_json::to_string(self).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This text is in users' clusters. It must keep its meaning.
    const STORED: &str = r#"{"namespace":"shop","name":"cart","witness":"u-1 example.com/v1","clusters":{"spokes/east":{"stamped":true,"kinds":[["apps/v1","Deployment","deployments",""]]}},"keys":{"0123456789ab":"succeeded"}}"#;

    fn owner(name: &str, record: &str) -> ObjectMeta {
        serde_json::from_value(json!({ "namespace": "shop", "name": name, "annotations": { "r": record } }))
            .unwrap()
    }

    #[test]
    fn the_stored_form_is_read_and_written() {
        let stored = StoredRecord::of(&owner("cart", STORED), "r");
        let collection = stored.record.clusters["spokes/east"].kinds.first().unwrap();
        assert_eq!((&*collection.resource().group, collection.namespace()), ("apps", None));
        assert_eq!(stored.record.keys["0123456789ab"], KeyState::Succeeded);
        assert_eq!(stored.to_text().as_deref(), Some(STORED));
    }

    #[test]
    fn the_record_of_a_copied_owner_is_void() {
        assert_eq!(StoredRecord::of(&owner("till", STORED), "r").record, Record::default());
    }
}
