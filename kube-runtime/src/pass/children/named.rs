//! The children that one pass has named or kept. They are what `prune` spares.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube_client::core::{ApiResource, ObjectMeta};

use crate::{
    Cluster,
    object_ref::{ObjectKey, OwnedKey, key_of},
    pass::{
        kinds::{Watch, is_same_cluster, is_same_kind},
        location::Location,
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
}

#[derive(Clone)]
pub(super) struct NamedChild {
    pub(super) location: Location,
    pub(super) is_stamped: bool,
    pub(super) knowledge: Knowledge,
}

#[derive(Clone)]
pub(super) struct Kept {
    pub(super) cluster: Cluster,
    pub(super) resource: ApiResource,
    pub(super) spares: Arc<dyn Fn(&ObjectMeta) -> bool + Send + Sync>,
}

impl Kept {
    pub(super) fn concerns(&self, watch: &Watch) -> bool {
        is_same_kind(&self.resource, &watch.resource) && is_same_cluster(&self.cluster, &watch.cluster)
    }
}

#[derive(Default)]
pub(in crate::pass) struct Named {
    /// Children of different kinds and clusters may share a name.
    by_name: BTreeMap<OwnedKey, Vec<NamedChild>>,
    pub(super) kept: Vec<Kept>,
    /// What `prune` has deleted, and the caches may still show.
    pub(super) removed: Vec<Location>,
    /// The clusters that the program says may hold stamped children.
    pub(super) assumed_clusters: BTreeSet<String>,
    /// The clusters that are to be recorded on the owner.
    pub(super) to_record: BTreeSet<String>,
}

impl Named {
    /// Names a child, unless it is named already.
    pub(super) fn entry(&mut self, location: &Location, is_stamped: bool) -> &mut NamedChild {
        let namesakes = self.by_name.entry(OwnedKey::new(location.key())).or_default();
        let found = namesakes.iter().position(|child| child.is_in(&location.cluster, &location.resource));
        let position = found.unwrap_or_else(|| {
            let mut child =
                NamedChild { location: location.clone(), is_stamped, knowledge: Knowledge::AsCached };
            let is_it = |removed: &Location| {
                removed.key() == location.key() && child.is_in(&removed.cluster, &removed.resource)
            };
            if self.removed.iter().any(is_it) {
                child.knowledge = Knowledge::InDoubt;
            }
            namesakes.push(child);
            namesakes.len() - 1
        });
        &mut namesakes[position]
    }

    pub(super) fn contains(&self, watch: &Watch, key: ObjectKey<'_>) -> bool {
        let mut namesakes = self.by_name.get(&OwnedKey::new(key)).into_iter().flatten();
        namesakes.any(|child| child.is_in(&watch.cluster, &watch.resource))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &NamedChild> {
        self.by_name.values().flatten()
    }

    /// The children of a watch that the server has said exist.
    pub(super) fn answered_in(&self, watch: &Watch) -> Vec<ObjectMeta> {
        let children = self.iter().filter(|child| child.is_in(&watch.cluster, &watch.resource));
        let answered = children.filter_map(|child| match &child.knowledge {
            Knowledge::Answered(meta) => meta.as_deref(),
            Knowledge::AsCached | Knowledge::InDoubt => None,
        });
        answered.filter(|meta| watch.scope.covers_namespace(key_of(meta).0)).cloned().collect()
    }
}

impl NamedChild {
    fn is_in(&self, cluster: &Cluster, kind: &ApiResource) -> bool {
        is_same_kind(&self.location.resource, kind) && is_same_cluster(&self.location.cluster, cluster)
    }
}
