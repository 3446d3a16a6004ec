//! The objects of one run at one moment.

use std::collections::BTreeSet;

use kube_client::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The kind under which state outside the cluster is compared. No kind of Kubernetes has a space in its name.
const SNAPSHOT_KIND: &str = "outside state";

/// The objects of a run, as an [invariant](super::Check::invariant) sees them: those of every kind that the operator or
/// the scenario writes. Within a cluster they are all from one moment.
#[derive(Clone)]
pub struct Objects {
    pub(super) items: Vec<Object>,
    /// How many clusters the check has.
    pub(super) clusters: usize,
    /// The cluster, group and kind of each collection that was listed.
    pub(super) kinds: BTreeSet<(usize, String, String)>,
}

#[derive(Clone)]
pub(super) struct Object {
    pub(super) cluster: usize,
    /// The path of its collection.
    pub(super) collection: String,
    /// It has `apiVersion` and `kind`.
    pub(super) json: Value,
    /// Whether its status is written by Kubernetes, at times of its own, and not by the run.
    pub(super) has_foreign_status: bool,
}

impl Objects {
    pub(super) fn new(clusters: usize) -> Self {
        Self { items: Vec::new(), clusters, kinds: BTreeSet::new() }
    }

    /// Those of one cluster, by its index in [`Check::across`](super::Check::across).
    ///
    /// # Panics
    ///
    /// If the check has no cluster of that index.
    #[must_use]
    pub fn in_cluster(&self, index: usize) -> Self {
        assert!(
            index < self.clusters,
            "the check has {} clusters, so none has the index {index}",
            self.clusters
        );
        let items = self.items.iter().filter(|object| object.cluster == index).cloned().collect();
        Self { items, clusters: self.clusters, kinds: self.kinds.clone() }
    }

    /// The objects of one kind, from all the check's clusters.
    ///
    /// # Panics
    ///
    /// If one of them does not decode as `K`.
    pub fn all<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Vec<K> {
        let is_wanted =
            |object: &&Object| object.kind() == K::kind(&()) && group_in(&object.json) == K::group(&());
        let decode = |object: &Object| {
            K::deserialize(&object.json)
                .unwrap_or_else(|error| panic!("cannot decode {} {}: {error}", object.kind(), object.name()))
        };
        self.items.iter().filter(is_wanted).map(decode).collect()
    }

    /// What the [snapshot](super::Check::snapshot) of this name returned, just after the objects were read.
    ///
    /// # Panics
    ///
    /// If the check has no such snapshot.
    pub fn snapshot(&self, name: &str) -> &Value {
        let found = self.items.iter().find(|it| it.kind() == SNAPSHOT_KIND && it.name() == name);
        &found.unwrap_or_else(|| panic!("the check has no snapshot {name:?}")).json["state"]
    }
}

impl std::fmt::Debug for Objects {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The objects may be Secrets.
        f.debug_list().entries(self.items.iter().map(|object| (object.kind(), object.name()))).finish()
    }
}

impl Object {
    pub(super) fn of_snapshot(name: &str, state: Value) -> Self {
        let json = json!({ "kind": SNAPSHOT_KIND, "metadata": { "name": name }, "state": state });
        Self { cluster: 0, collection: String::new(), json, has_foreign_status: false }
    }

    pub(super) fn is_namespace(&self) -> bool {
        self.json["apiVersion"] == "v1" && self.kind() == "Namespace"
    }

    pub(super) fn kind(&self) -> &str {
        text(&self.json["kind"])
    }

    pub(super) fn name(&self) -> &str {
        self.metadata("name")
    }

    pub(super) fn uid(&self) -> &str {
        self.metadata("uid")
    }

    pub(super) fn metadata(&self, field: &str) -> &str {
        text(&self.json["metadata"][field])
    }
}

pub(super) fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// The group of an object, a list or an owner reference.
pub(super) fn group_in(typed: &Value) -> &str {
    text(&typed["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
