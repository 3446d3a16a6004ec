//! What the benchmark and its worker processes say to each other.

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::operation::{Operation, Size};

pub const RECONCILES: usize = 100_000;
pub const CLUSTERS: usize = 200;
/// Each cluster watches the ConfigMaps of [`FLEET_NAMESPACE`] once for each of these values of [`FLEET_LABEL`].
pub const FLEET_GROUPS: [&str; 3] = ["a", "b", "c"];
pub const FLEET_LABEL: &str = "group";
pub const FLEET_NAMESPACE: &str = "fleet";
pub const OBJECTS_PER_GROUP: usize = 5;
/// Ten times apart, to show how the cost of a join grows.
pub const JOINS: [usize; 2] = [100, 1000];
/// The children of one owner, or the owners that read. Ten times apart, to show how the cost of a pass grows.
pub const PASS_SIZES: [usize; 2] = [200, 2000];
pub const PASS_ROUNDS: usize = 10;
/// By it, each owner that reads selects one Secret.
pub const TEAM_LABEL: &str = "team";
pub const LATENCY_WRITES: usize = 1000;
pub const DATABASES: usize = 1000;
pub const BUNDLES: usize = 200;
/// The Secrets and ConfigMaps that share [`OPERATOR_NAMESPACE`] with the Databases, and concern none of them.
pub const UNRELATED_OBJECTS: usize = 50_000;
/// The ConfigMaps and the pods on which sharding is measured are here.
pub const SHARDS_NAMESPACE: &str = "shards";
pub const SLOW_RECONCILES: usize = 6000;
pub const RECONCILE_WAIT_MS: u64 = 200;
pub const SHARDED_CLUSTERS: usize = 300;
pub const PODS_PER_CLUSTER: usize = 200;
pub const OPERATOR_NAME: &str = "database-operator";
pub const OPERATOR_NAMESPACE: &str = "databases";

/// A library with its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Side {
    /// Ours, with no setting at all.
    Unchanged,
    /// Ours, under the operator that was written for kube-rs.
    Ported,
    Informer,
    InformerJson,
    Reflector,
    ReflectorJson,
    OneReplica,
    ThreeReplicas,
    KubeDefault,
    KubeTuned,
    /// An operator that reads Secrets and ConfigMaps from reflectors, and not from the server.
    KubeCached,
    GoDefault,
    GoList,
    GoStreaming,
    /// The same requests from a bare HTTP/2 client that decodes nothing.
    Hyper,
}

impl Side {
    pub const GO: [Self; 3] = [Self::GoDefault, Self::GoList, Self::GoStreaming];

    pub fn replicas(self) -> usize {
        if self == Self::ThreeReplicas { 3 } else { 1 }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Unchanged => "ours, default",
            Self::Ported => "ours, the kube-rs operator",
            Self::Informer => "ours, informer",
            Self::InformerJson => "ours, informer, JSON",
            Self::Reflector => "ours, reflector",
            Self::ReflectorJson => "ours, reflector, JSON",
            Self::OneReplica => "ours, one replica",
            Self::ThreeReplicas => "ours, three replicas",
            Self::KubeDefault => "kube-rs 5.3, default",
            Self::KubeTuned => "kube-rs 5.3, tuned",
            Self::KubeCached => "kube-rs 5.3, with reflectors",
            Self::GoDefault => "client-go 0.32, default",
            Self::GoList => "client-go 0.32, tuned list",
            Self::GoStreaming => "client-go 0.32, tuned stream",
            Self::Hyper => "bare hyper",
        }
    }
}

/// How much of each pod is cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Depth {
    Metadata,
    Whole,
    /// The [custom resource](crate::custom) that is a copy of it.
    Custom,
}

/// What the reconciles of a controller do with its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum StoreUse {
    None,
    /// Each gets its own pod.
    Get,
    /// Every 100th calls `state`.
    State,
}

/// The call that passes at rest make many times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum PassWork {
    Apply,
    CreateOnce,
    ReadAll,
}

impl PassWork {
    pub const ALL: [Self; 3] = [Self::Apply, Self::CreateOnce, Self::ReadAll];

    pub fn namespace(self, count: usize) -> String {
        format!("{self:?}-{count}").to_lowercase()
    }

    pub fn owners(self, count: usize) -> usize {
        if self == Self::ReadAll { count } else { 1 }
    }
}

/// What a worker does, on the server in KUBECONFIG. A line on stdin passes each checkpoint.
///
/// Each job begins with a checkpoint, which is the start that memory is counted from.
#[derive(Clone, Copy, Debug, Parser)]
pub enum Job {
    /// Checkpoints: the cache is full; its digest and the cost of a read.
    Fill { side: Side, depth: Depth },
    /// Checkpoints: the cache is full; `updates` have arrived; it has listed again; its digest.
    Follow { side: Side, updates: usize },
    /// Checkpoints: the cache of whole pods is full; `updates` have arrived; its digest.
    FollowWhole { side: Side, updates: usize },
    /// Checkpoints: the cache of whole pods is full; then each change.
    Report { side: Side },
    /// Checkpoint: a `Controller::new` has reconciled this many pods.
    Control { side: Side, store: StoreUse, pods: usize },
    /// Checkpoint: it has repeated the operation [`count`](Operation::count) times.
    Time { side: Side, operation: Operation, size: Size },
    /// Checkpoint: all objects were reconciled.
    Reconcile { side: Side },
    /// Checkpoint: all caches are full.
    Clusters { side: Side },
    /// Checkpoint: all clusters have joined, and the object of each was reconciled.
    Joins { side: Side, clusters: usize },
    /// Checkpoints: all is at rest; each owner has had [`PASS_ROUNDS`] more passes.
    Passes { side: Side, work: PassWork, count: usize },
    /// Checkpoint: the delays from writes to their reconciles.
    Latency { side: Side },
    /// Checkpoints: the replicas have their shares; each object of this one's has had a slow reconcile.
    ShardObjects { side: Side, run: usize },
    /// Checkpoint: the replicas have their shares, and this one has reconciled the pods of its clusters.
    ShardClusters { side: Side, run: usize },
    /// It runs the database operator. A line on stdin asks for each checkpoint, and another passes it.
    Operate { side: Side },
    /// The same for the bundle operator.
    Install { side: Side },
    /// Checkpoint: it has the text of a plan for the Databases.
    Plan { side: Side },
    /// It serves the database operator's webhooks on this port, with checkpoints on demand too.
    Admit { side: Side, port: u16 },
}

impl Job {
    pub fn side(self) -> Side {
        let (Self::Fill { side, .. }
        | Self::Follow { side, .. }
        | Self::FollowWhole { side, .. }
        | Self::Report { side }
        | Self::Control { side, .. }
        | Self::Time { side, .. }
        | Self::Reconcile { side }
        | Self::Clusters { side }
        | Self::Joins { side, .. }
        | Self::Passes { side, .. }
        | Self::Latency { side }
        | Self::ShardObjects { side, .. }
        | Self::ShardClusters { side, .. }
        | Self::Operate { side }
        | Self::Plan { side }
        | Self::Install { side }
        | Self::Admit { side, .. }) = self;
        side
    }

    pub fn arguments(self) -> Vec<String> {
        fn word(value: impl ValueEnum) -> String {
            value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
        }
        let (name, last) = match self {
            Self::Fill { depth, .. } => ("fill", Some(word(depth))),
            Self::Follow { updates, .. } => ("follow", Some(updates.to_string())),
            Self::FollowWhole { updates, .. } => ("follow-whole", Some(updates.to_string())),
            Self::Report { .. } => ("report", None),
            Self::Control { side, store, pods } => {
                return vec!["control".to_owned(), word(side), word(store), pods.to_string()];
            }
            Self::Time { side, operation, size } => {
                return vec!["time".to_owned(), word(side), word(operation), word(size)];
            }
            Self::Reconcile { .. } => ("reconcile", None),
            Self::Clusters { .. } => ("clusters", None),
            Self::Joins { clusters, .. } => ("joins", Some(clusters.to_string())),
            Self::Passes { side, work, count } => {
                return vec!["passes".to_owned(), word(side), word(work), count.to_string()];
            }
            Self::Latency { .. } => ("latency", None),
            Self::ShardObjects { run, .. } => ("shard-objects", Some(run.to_string())),
            Self::ShardClusters { run, .. } => ("shard-clusters", Some(run.to_string())),
            Self::Operate { .. } => ("operate", None),
            Self::Install { .. } => ("install", None),
            Self::Plan { .. } => ("plan", None),
            Self::Admit { port, .. } => ("admit", Some(port.to_string())),
        };
        [name.to_owned(), word(self.side())].into_iter().chain(last).collect()
    }
}

/// One line of a worker's output. It then waits for a line of input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    /// Seconds of user and system time on all threads, since the last checkpoint was passed.
    pub cpu: f64,
    pub wall: f64,
    pub digest: Option<Digest>,
    /// Single operations, in seconds.
    pub timings: Vec<f64>,
}

/// Sums of hashes, so that the order of objects does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub objects: usize,
    /// Over chosen fields, in a form that Go can give too.
    pub fields: u64,
    /// Over all JSON but managedFields. Go writes other JSON, and leaves this out.
    pub json: Option<u64>,
}
