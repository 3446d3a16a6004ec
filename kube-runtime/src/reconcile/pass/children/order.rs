//! The order in which the children of a batch are applied, and in reverse removed.

use kube_client::core::ApiResource;

/// Kubernetes' own groups that have a dot in their names. Some CRDs' groups end in `k8s.io` too.
const DOTTED_BUILTIN_GROUPS: [&str; 14] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

/// The kinds within one stage, in the order of their writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// CRDs and Namespaces.
    Containers,
    /// What admission or authorization looks at when other objects are made.
    Preconditions,
    OtherBuiltin,
    Workloads,
    Custom,
    /// What makes the server call a workload, or refuse other objects.
    Interceptors,
}

/// Where a child stands in its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) stage: i32,
    rank: Rank,
}

impl Position {
    pub(super) fn new(stage: i32, kind: &ApiResource) -> Self {
        Self { stage, rank: rank_of(kind) }
    }

    pub(super) fn is_of_custom_resource(self) -> bool {
        self.rank == Rank::Custom
    }

    /// The same for children that are applied without a wait between them. A custom resource does not wait for the
    /// workloads, since one of them may need it to become ready.
    pub(super) fn apply_step(self) -> Self {
        match self.rank {
            Rank::Custom => Self { rank: Rank::OtherBuiltin, ..self },
            _ => self.removal_step(),
        }
    }

    /// The same for children that are removed at once. Custom resources go before the workloads, one of which may have to
    /// remove their finalizers.
    pub(super) fn removal_step(self) -> Self {
        match self.rank {
            Rank::Preconditions | Rank::Workloads => Self { rank: Rank::OtherBuiltin, ..self },
            _ => self,
        }
    }
}

/// Whether deleting an object of the kind deletes objects that may be other people's.
pub(super) fn is_container(kind: &ApiResource) -> bool {
    is_definition(kind) || kind.group.is_empty() && kind.plural == "namespaces"
}

pub(super) fn is_definition(kind: &ApiResource) -> bool {
    kind.group == "apiextensions.k8s.io" && kind.plural == "customresourcedefinitions"
}

fn rank_of(kind: &ApiResource) -> Rank {
    match (&*kind.group, &*kind.kind) {
        _ if is_container(kind) => Rank::Containers,
        ("", "ServiceAccount" | "ResourceQuota" | "LimitRange")
        | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
        | ("networking.k8s.io", "NetworkPolicy" | "IngressClass")
        | ("node.k8s.io", "RuntimeClass")
        | ("scheduling.k8s.io", "PriorityClass")
        | ("storage.k8s.io", "StorageClass") => Rank::Preconditions,
        ("", "Pod" | "ReplicationController") | ("apps" | "batch", _) => Rank::Workloads,
        ("admissionregistration.k8s.io", name) if !name.ends_with("Policy") => Rank::Interceptors,
        ("apiregistration.k8s.io", _) => Rank::Interceptors,
        (group, _) if group.contains('.') && !DOTTED_BUILTIN_GROUPS.contains(&group) => Rank::Custom,
        _ => Rank::OtherBuiltin,
    }
}
