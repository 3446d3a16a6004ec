//! The clusters of a controller's primary input: which are ready, and which one a trigger means.

use std::{any::TypeId, collections::BTreeMap, sync::Weak};

use k8s_openapi::NamespaceResourceScope;
use kube_client::Resource;

use super::queue::Key;
use crate::{
    Cluster,
    health::Probe,
    informer::PartId,
    reflector::{ObjectRef, Store},
};

pub(super) struct Member<K> {
    pub(super) cluster: Cluster,
    pub(super) store: Store<K>,
    pub(super) synced: bool,
    /// Whether its objects may run. Once they may, a later fault of any watch does not stop them.
    pub(super) open: bool,
}

pub(super) struct Members<K> {
    by_id: BTreeMap<PartId, Member<K>>,
    by_name: BTreeMap<String, PartId>,
}

impl<K> Default for Members<K> {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), by_name: BTreeMap::new() }
    }
}

impl<K: Resource + 'static> Members<K> {
    pub(super) fn get(&self, id: PartId) -> Option<&Member<K>> {
        self.by_id.get(&id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PartId, &Member<K>)> {
        self.by_id.iter().map(|(id, member)| (*id, member))
    }

    pub(super) fn upsert(&mut self, id: PartId, cluster: Cluster, store: Store<K>) {
        self.by_name.insert(cluster.name().to_owned(), id);
        let member = Member { cluster: cluster.clone(), store, synced: false, open: false };
        self.by_id.entry(id).or_insert(member).cluster = cluster;
    }

    pub(super) fn remove(&mut self, id: PartId) {
        self.by_id.remove(&id);
        self.by_name.retain(|_, other| *other != id);
    }

    pub(super) fn mark_synced(&mut self, id: PartId) {
        if let Some(member) = self.by_id.get_mut(&id) {
            member.synced = true;
        }
    }

    pub(super) fn holds(&self, key: &Key<PartId>) -> bool {
        let store = self.get(key.cluster).map(|member| &member.store);
        store.is_some_and(|store| store.get_stored(key.names()).is_some())
    }

    /// Opens the clusters whose caches have synced and that are not `busy`, and returns them.
    ///
    /// A cluster waits only for secondary watches on itself, so no cluster waits for another.
    pub(super) fn open_ready(
        &mut self,
        secondaries: &[Weak<dyn Probe>],
        busy: impl Fn(&Cluster) -> bool,
    ) -> Vec<PartId> {
        let mut candidates =
            self.by_id.iter_mut().filter(|(_, member)| member.synced && !member.open).peekable();
        if candidates.peek().is_none() {
            return Vec::new();
        }
        let unsynced: Vec<Cluster> =
            secondaries.iter().filter_map(Weak::upgrade).flat_map(|probe| probe.unsynced()).collect();
        let opened = candidates.filter_map(|(id, member)| {
            let waits = |other: &Cluster| other.is_standalone() || is_same(other, &member.cluster);
            member.open = !busy(&member.cluster) && !unsynced.iter().any(waits);
            member.open.then_some(*id)
        });
        opened.collect()
    }

    /// The keys that a trigger from the cluster `origin` means.
    pub(super) fn resolve(&self, target: ObjectRef<K>, origin: Option<&Cluster>) -> Vec<Key<PartId>> {
        let named = target.extra.cluster.as_deref();
        let only =
            self.by_id.iter().next().filter(|(_, member)| member.cluster.is_standalone()).map(|(id, _)| id);
        if let Some(id) = only.or_else(|| self.by_name.get(named.or(origin.map(Cluster::name))?)) {
            return vec![self.key_in(*id, &target)];
        }
        if named.is_some() {
            // That cluster lists all its objects when it joins.
            return Vec::new();
        }
        let is_meant = |member: &Member<K>| {
            origin.is_none_or(|origin| origin.is_standalone() || shares_connection(origin, &member.cluster))
        };
        let members = self.iter().filter(|(_, member)| is_meant(member));
        let keys = members.map(|(id, _)| self.key_in(id, &target));
        keys.filter(|key| self.holds(key)).collect()
    }

    /// A namespaced child gives its namespace to a cluster-scoped owner too, which must still have one key only.
    fn key_in(&self, cluster: PartId, target: &ObjectRef<K>) -> Key<PartId> {
        let is_namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let bare = (!is_namespaced).then(|| Key::new(cluster, (None, &target.name)));
        bare.filter(|key| self.holds(key))
            .unwrap_or_else(|| Key::new(cluster, (target.namespace.as_deref(), &target.name)))
    }
}

fn shares_connection(a: &Cluster, b: &Cluster) -> bool {
    a.connection().zip(b.connection()).is_some_and(|(a, b)| a.same_connection(&b))
}

fn is_same(a: &Cluster, b: &Cluster) -> bool {
    a.id() == b.id() || (a.namespace().is_none() || a.namespace() == b.namespace()) && shares_connection(a, b)
}
