//! What one pass has said of its children, and has learnt of them from the server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::HashMap;
use kube_client::core::{ApiResource, ObjectMeta};

use crate::{
    clusters::Cluster,
    object::{ObjectKey, OwnedKey},
    reconcile::pass::{
        kinds::{is_same_cluster, is_same_kind},
        location::Location,
        watch::Watch,
    },
};

/// What a pass knows of a child beyond the cache, which does not show that pass's own writes.
#[derive(Clone)]
pub(super) enum Knowledge {
    /// The pass has not asked the server.
    AsCached,
    /// What the server last answered.
    Answered(Option<Box<ObjectMeta>>),
    /// A write is under way, or its outcome is unknown.
    InDoubt,
    /// The pass has deleted or released it. A finalizer may keep a deleted object in being.
    Removed,
}

pub(super) struct KnownChild {
    pub(super) location: Location,
    /// Whether the program wants it, so that `prune` spares it.
    pub(super) is_named: bool,
    pub(super) knowledge: Knowledge,
}

/// The children that a view's `keep` and `prune` are about.
#[derive(Clone)]
pub(super) enum Reach {
    AllClusters,
    Only(Cluster),
}

impl Reach {
    pub(super) fn covers(&self, cluster: &Cluster, namespace: Option<&str>) -> bool {
        let Self::Only(only) = self else { return true };
        // The namespaces that a provider presents as clusters are all on one server.
        let is_in_namespace =
            only.namespace().is_none() || namespace.is_none() || only.namespace() == namespace;
        is_same_cluster(only, cluster) && is_in_namespace
    }

    /// Whether it covers anything in the cluster of this name, which has these watches.
    pub(super) fn covers_cluster(&self, name: &str, watches: &[Watch]) -> bool {
        let Self::Only(only) = self else { return true };
        only.name() == name
            || watches.iter().any(|watch| self.covers(&watch.cluster, watch.cluster.namespace()))
    }
}

#[derive(Clone)]
pub(super) struct Kept {
    pub(super) reach: Reach,
    /// `None` stands for all kinds.
    pub(super) resource: Option<ApiResource>,
    pub(super) spares: Arc<dyn Fn(&ObjectMeta) -> bool + Send + Sync>,
}

impl Kept {
    pub(super) fn covers(&self, child: &Location) -> bool {
        let is_its_kind = |kind: &ApiResource| is_same_kind(kind, &child.resource);
        self.resource.as_ref().is_none_or(is_its_kind) && self.reach.covers(&child.cluster, child.key().0)
    }
}

/// The program says that objects in some clusters are children, although they have only a stamp.
pub(super) struct Assumed {
    pub(super) clusters: BTreeSet<String>,
    /// `None` stands for all such objects.
    pub(super) only: Option<(ApiResource, OwnedKey)>,
}

#[derive(Default)]
pub(crate) struct Named {
    /// Children of different kinds and clusters may share a name.
    by_name: BTreeMap<OwnedKey, Vec<KnownChild>>,
    pub(super) kept: Vec<Kept>,
    /// The kinds that the program was told are not served. Their plurals may be guesses.
    pub(super) unserved: Vec<(Reach, ApiResource)>,
    pub(super) assumed: Vec<Assumed>,
    /// For each call of `apply_all`, its cluster until its last step has been written.
    unfinished_batches: Vec<Option<Reach>>,
    /// The recorded clusters in which the pass has named a child.
    pub(super) clusters_in_use: BTreeSet<String>,
    /// The IDs of the keys that the pass has named.
    pub(super) keys: BTreeSet<String>,
    /// Whether a call has failed, perhaps before the ID of its key was known.
    pub(super) has_unidentified_key: bool,
    /// The objects that may be children of `create_once`: by the ID of their watch, and then by their key's label.
    pub(super) keyed: HashMap<usize, HashMap<String, Vec<ObjectMeta>>>,
    /// The IDs of the watches whose strays are among `keyed`.
    pub(super) searched: BTreeSet<usize>,
    /// The states in which the strays that the pass has found were last cached: by the ID of the watch, and the name.
    pub(super) before_straying: HashMap<(usize, OwnedKey), Arc<ObjectMeta>>,
}

impl Named {
    pub(super) fn entry(&mut self, location: &Location) -> &mut KnownChild {
        let namesakes = self.by_name.entry(OwnedKey::new(location.key())).or_default();
        let found = namesakes.iter().position(|child| child.is_in(&location.cluster, &location.resource));
        let position = found.unwrap_or_else(|| {
            let location = location.clone();
            namesakes.push(KnownChild { location, is_named: false, knowledge: Knowledge::AsCached });
            namesakes.len() - 1
        });
        &mut namesakes[position]
    }

    pub(super) fn get(
        &self,
        cluster: &Cluster,
        kind: &ApiResource,
        key: ObjectKey<'_>,
    ) -> Option<&KnownChild> {
        self.by_name.get(&OwnedKey::new(key))?.iter().find(|child| child.is_in(cluster, kind))
    }

    pub(super) fn is_named(&self, cluster: &Cluster, kind: &ApiResource, key: ObjectKey<'_>) -> bool {
        self.get(cluster, kind, key).is_some_and(|child| child.is_named)
    }

    /// The children that the pass has written, deleted or asked for. The caches may be behind for them.
    pub(super) fn beyond_caches(&self) -> impl Iterator<Item = &KnownChild> {
        self.by_name.values().flatten().filter(|child| !matches!(child.knowledge, Knowledge::AsCached))
    }

    /// Returns the number of the call.
    pub(super) fn begin_batch(&mut self, cluster: &Cluster) -> usize {
        self.unfinished_batches.push(Some(Reach::Only(cluster.clone())));
        self.unfinished_batches.len() - 1
    }

    pub(super) fn end_batch(&mut self, call: usize) {
        self.unfinished_batches[call] = None;
    }

    pub(super) fn has_unfinished_batch(&self, cluster: &str, watches: &[Watch]) -> bool {
        self.unfinished_batches.iter().flatten().any(|reach| reach.covers_cluster(cluster, watches))
    }

    pub(super) fn assumed_clusters(&self) -> impl Iterator<Item = &String> {
        self.assumed.iter().flat_map(|assumed| &assumed.clusters)
    }

    pub(super) fn is_assumed(&self, location: &Location) -> bool {
        self.assumed.iter().any(|Assumed { clusters, only }| {
            let is_it = |(kind, key): &(ApiResource, OwnedKey)| {
                is_same_kind(kind, &location.resource) && key.as_key() == location.key()
            };
            clusters.contains(location.cluster.name()) && only.as_ref().is_none_or(is_it)
        })
    }
}

impl KnownChild {
    pub(super) fn is_in(&self, cluster: &Cluster, kind: &ApiResource) -> bool {
        is_same_kind(&self.location.resource, kind) && is_same_cluster(&self.location.cluster, cluster)
    }
}
