//! The servers of one run, and the record of what its reconciles saw.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube_client::{Client, Resource, ResourceExt};
use kube_runtime::{
    clusters::{ManualProvider, Member},
    owner::OwnerStamp,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{operator::Caches, replica::Controls};
use crate::model::{Backup, CONFIG_MAPS, Server, Streaming};

/// A ConfigMap in each server that nothing ever concerns.
pub(super) const BYSTANDER: &str = "bystander";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    /// `Controller::new` and `owns`.
    Classic,
    Streams,
    SharedStreams,
    /// Parents and children in each of several clusters, which join, leave and rotate.
    Fleet,
    /// Parents in a hub, and stamped children in spokes, which join and rotate.
    HubAndSpokes,
}

impl Shape {
    pub(super) fn has_spokes(self) -> bool {
        matches!(self, Self::Fleet | Self::HubAndSpokes)
    }

    pub(super) fn uses_streams(self) -> bool {
        matches!(self, Self::Streams | Self::SharedStreams)
    }
}

/// What one run's operator uses, and which of the rarer faults it meets.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) shape: Shape,
    /// Updates that leave a parent's spec alone are dropped.
    pub(super) predicate: bool,
    pub(super) finalizer: bool,
    /// Two replicas with an election, in place of one without.
    pub(super) election: bool,
    /// Requests go through the client's retry layer.
    pub(super) retries: bool,
    /// A mapper and the start of each reconcile hold their thread.
    pub(super) costly_work: bool,
    pub(super) restores: bool,
    /// Hundreds of changes come at once, while the controller is stalled.
    pub(super) bursts: bool,
    /// Watches stay refused to the end, so that only lists keep the caches current.
    pub(super) only_lists: bool,
    /// Reconciles write to their object and to a Secret, and watches are late.
    pub(super) writes: bool,
    /// It is off only to show that the check of own writes can fail.
    pub(super) waits_for_own_writes: bool,
}

impl Plan {
    pub(super) fn draw(shape: Shape) -> Self {
        let one_in = |chances| fastrand::u8(..chances) == 0;
        Self {
            shape,
            predicate: one_in(3),
            finalizer: one_in(3),
            election: one_in(4),
            retries: one_in(2),
            costly_work: one_in(4),
            restores: one_in(3),
            bursts: one_in(10),
            only_lists: one_in(20),
            writes: one_in(2),
            waits_for_own_writes: true,
        }
    }
}

/// One state of one object.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version {
    pub(super) uid: String,
    pub(super) resource_version: String,
    /// The numbers of the writes that made the object and its spec. A restore cannot make them ambiguous.
    pub(super) write: String,
    pub(super) spec: String,
}

/// By name.
pub(super) type Versions = BTreeMap<String, Version>;
/// A cluster and a parent.
pub(super) type Key = (String, String);

pub(super) fn cached_versions<K: Resource>(objects: impl IntoIterator<Item = Arc<K>>) -> Versions {
    let version = |object: &K| Version {
        uid: object.uid().unwrap(),
        resource_version: object.resource_version().unwrap(),
        write: object.annotations()["write"].clone(),
        spec: object.annotations()["spec"].clone(),
    };
    objects.into_iter().map(|object| (object.name_any(), version(&object))).collect()
}

pub(super) fn served_versions<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Versions {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let version = |meta: &Value| Version {
        uid: text(&meta["uid"]),
        resource_version: text(&meta["resourceVersion"]),
        write: text(&meta["annotations"]["write"]),
        spec: text(&meta["annotations"]["spec"]),
    };
    objects
        .into_iter()
        .map(|object| (text(&object["metadata"]["name"]), version(&object["metadata"])))
        .collect()
}

pub(super) fn is_undecodable(parent: &Value) -> bool {
    parent["data"].is_string()
}

/// What one successful reconcile saw.
pub(super) struct Seen {
    pub(super) parent: Version,
    /// By cluster.
    pub(super) children: BTreeMap<String, Versions>,
}

#[derive(Default)]
pub(super) struct Record {
    pub(super) calm: bool,
    pub(super) writes: u64,
    /// Each start of the operator is a term, with or without an election.
    pub(super) terms: usize,
    /// The latest term in which a reconcile has acted.
    pub(super) acting_term: usize,
    /// The caches of the latest term.
    pub(super) caches: Option<Arc<Caches>>,
    pub(super) running: BTreeSet<(usize, Key)>,
    pub(super) runs: BTreeMap<Key, usize>,
    pub(super) last_success: BTreeMap<Key, Seen>,
    /// The term in which each object first ran.
    pub(super) first_term: BTreeMap<Key, usize>,
    pub(super) cleaned_uids: BTreeSet<String>,
    /// The errors that the controller has reported, as text.
    pub(super) errors: Vec<String>,
    /// How often each cluster has joined or rotated, by name.
    pub(super) connections: BTreeMap<String, usize>,
    /// The checks that failed while the run went on.
    pub(super) failures: BTreeSet<String>,
}

pub(super) struct World {
    pub(super) plan: Plan,
    /// The first is the hub, or the only one.
    pub(super) servers: Vec<Server>,
    pub(super) backups: Mutex<Vec<Backup>>,
    /// The Lease is in a cluster of its own, since no election survives a restore of its Lease.
    pub(super) lease_server: Server,
    pub(super) provider: ManualProvider,
    pub(super) engaged: Mutex<BTreeSet<usize>>,
    pub(super) replicas: Vec<Controls>,
    pub(super) record: Mutex<Record>,
}

impl World {
    pub(super) fn new(plan: Plan) -> Self {
        let world = Self {
            plan,
            servers: std::iter::repeat_with(Server::default)
                .take(if plan.shape.has_spokes() { 3 } else { 1 })
                .collect(),
            backups: Mutex::default(),
            lease_server: Server::default(),
            provider: ManualProvider::new(),
            engaged: Mutex::default(),
            replicas: std::iter::repeat_with(Controls::default)
                .take(if plan.election { 2 } else { 1 })
                .collect(),
            record: Mutex::default(),
        };
        for server in &world.servers {
            let mut server = server.state();
            server.streaming =
                fastrand::choice([Streaming::Served, Streaming::Refused, Streaming::Ignored]).unwrap();
            server.latency = Duration::from_millis(fastrand::u64(..800));
            if plan.writes {
                server.lag = Duration::from_millis(fastrand::u64(..2000));
            }
            server.put(CONFIG_MAPS, BYSTANDER, world.new_spec(json!({})));
            world.backups.lock().push(server.backup());
        }
        world.lease_server.state().latency = Duration::from_millis(fastrand::u64(..800));
        if plan.shape.has_spokes() {
            world.connect(1);
        }
        world
    }

    pub(super) fn client_of(&self, server: &Server) -> Client {
        if self.plan.retries { server.retrying_client() } else { server.client() }
    }

    /// A cluster joins, or its connection rotates.
    pub(super) fn connect(&self, server: usize) {
        self.engaged.lock().insert(server);
        *self.record.lock().connections.entry(self.name_of(server)).or_default() += 1;
        self.provider.add(Member::new(server.to_string(), self.client_of(&self.servers[server])));
    }

    pub(super) fn name_of(&self, server: usize) -> String {
        match (self.plan.shape, server) {
            (Shape::HubAndSpokes, 0) => "hub".to_owned(),
            (Shape::Fleet | Shape::HubAndSpokes, _) => format!("spokes/{server}"),
            _ => "default".to_owned(),
        }
    }

    pub(super) fn servers_of_parents(&self) -> Vec<usize> {
        if self.plan.shape == Shape::Fleet { Vec::from_iter(self.engaged.lock().clone()) } else { vec![0] }
    }

    /// The servers that hold the children of a parent in the named cluster.
    pub(super) fn servers_of_children(&self, parent_cluster: &str) -> Vec<usize> {
        match self.plan.shape {
            Shape::HubAndSpokes => Vec::from_iter(self.engaged.lock().clone()),
            _ => (0..self.servers.len()).filter(|server| self.name_of(*server) == parent_cluster).collect(),
        }
    }

    /// Numbers a write that leaves the spec alone.
    pub(super) fn new_status(&self, mut fields: Value) -> Value {
        let mut record = self.record.lock();
        record.writes += 1;
        fields["metadata"]["annotations"]["write"] = record.writes.to_string().into();
        fields
    }

    pub(super) fn new_spec(&self, fields: Value) -> Value {
        let mut fields = self.new_status(fields);
        let annotations = &mut fields["metadata"]["annotations"];
        annotations["spec"] = annotations["write"].clone();
        fields
    }

    /// A parent's children are those that name it, whatever its UID, as for a controller.
    pub(super) fn child_of(&self, parent: &str) -> Value {
        let mut metadata = json!({ "generateName": parent });
        if self.plan.shape == Shape::HubAndSpokes {
            let stamp = json!({
                "cluster": "hub", "group": "", "kind": "ConfigMap", "namespace": "default", "name": parent, "uid": parent,
            });
            metadata["annotations"][OwnerStamp::ANNOTATION] = stamp.to_string().into();
        } else {
            metadata["ownerReferences"] =
                json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": parent, "uid": parent }]);
        }
        self.new_spec(json!({ "metadata": metadata }))
    }

    pub(super) fn fail(&self, check: &str) {
        self.record.lock().failures.insert(check.to_owned());
    }
}
