//! What one provider has announced and what probes have found. No I/O and no clock.

use std::{collections::BTreeMap, sync::Arc};

use kube_client::Client;

use super::{Announcement, Cause, Cluster, ClusterId, ClusterStatus, Member, ProviderStatus};

/// Work for the driver, in order.
#[derive(Debug)]
pub(super) enum Command {
    /// Probe this cluster until it is retired. `name` is the inventory's key.
    Probe { name: String, cluster: Cluster },
    /// Stop probing this cluster and disengage it.
    Retire(Cluster),
}

#[derive(Debug, Default)]
pub(super) struct Effects {
    pub(super) commands: Vec<Command>,
    /// The cluster joined or left, or has a new connection or new labels.
    pub(super) members_changed: bool,
    /// The inventory became complete.
    pub(super) synced: bool,
    /// A cluster became reachable or unreachable.
    pub(super) health_changed: bool,
}

struct Entry {
    cluster: Cluster,
    /// The id under which the name joined. Rotations keep it.
    joined: ClusterId,
    unreachable: Option<Cause>,
    /// A new connection that has yet to pass a probe.
    candidate: Option<Cluster>,
    /// Why the latest announcement is not the connection in use.
    rejected: Option<Cause>,
}

impl Entry {
    fn new(cluster: Cluster) -> Self {
        Self { joined: cluster.id(), cluster, unreachable: None, candidate: None, rejected: None }
    }

    fn relabel(&mut self, labels: BTreeMap<String, String>, effects: &mut Effects) {
        if *self.cluster.labels() != labels {
            self.cluster = self.cluster.with_labels(Arc::new(labels));
            effects.members_changed = true;
        }
    }

    fn abandon_rotation(&mut self, effects: &mut Effects) {
        effects.commands.extend(self.candidate.take().map(Command::Retire));
        self.rejected = None;
    }

    fn replace(&mut self, cluster: Cluster, effects: &mut Effects) {
        let cluster = cluster.with_labels(Arc::new(self.cluster.labels().clone()));
        effects.commands.push(Command::Retire(std::mem::replace(&mut self.cluster, cluster)));
        self.unreachable = None;
        self.rejected = None;
        effects.members_changed = true;
    }

    fn retire(self) -> impl Iterator<Item = Command> {
        self.candidate.into_iter().chain([self.cluster]).map(Command::Retire)
    }

    fn status(&self) -> ClusterStatus {
        ClusterStatus {
            cluster: self.cluster.clone(),
            unreachable: self.unreachable.clone(),
            rotation_error: self.rejected.clone(),
            joined: self.joined,
        }
    }
}

pub(super) struct Inventory {
    provider: String,
    entries: BTreeMap<String, Entry>,
    /// The clusters of other replicas. They are no members, and count as unreachable wherever they must not seem gone.
    elsewhere: BTreeMap<String, Entry>,
    synced: bool,
    failure: Option<Cause>,
}

impl Inventory {
    pub(super) fn new(provider: String) -> Self {
        Self { provider, entries: BTreeMap::new(), elsewhere: BTreeMap::new(), synced: false, failure: None }
    }

    /// The complete inventory of one cluster, whose key is empty.
    pub(super) fn fixed(cluster: Cluster) -> Self {
        let mut inventory = Self::new(cluster.provider().to_owned());
        inventory.entries.insert(String::new(), Entry::new(cluster));
        inventory.synced = true;
        inventory
    }

    pub(super) fn handle_announcement(&mut self, announcement: Announcement) -> Effects {
        let mut effects = Effects::default();
        match announcement {
            Announcement::Cluster(member) => {
                self.elsewhere.remove(&member.name);
                self.admit(member, &mut effects);
            }
            Announcement::Invalid { name, labels, cause } => {
                self.elsewhere.remove(&name);
                let entry = self.entries.entry(name).or_insert_with_key(|name| {
                    effects.members_changed = true;
                    Entry::new(Cluster::unconnected(&self.provider, name))
                });
                entry.relabel(labels, &mut effects);
                entry.abandon_rotation(&mut effects);
                if entry.cluster.is_engaged() {
                    entry.rejected = Some(cause);
                } else {
                    effects.health_changed = entry.unreachable.is_none();
                    entry.unreachable = Some(cause);
                }
            }
            Announcement::Removed(name) => {
                self.remove(&name, &mut effects);
                self.elsewhere.remove(&name);
            }
            Announcement::Elsewhere { name, labels } => {
                self.remove(&name, &mut effects);
                let cluster = Cluster::unconnected(&self.provider, &name).with_labels(Arc::new(labels));
                let cause = Cause::new("the clusters are sharded, and it is not in this replica's share");
                self.elsewhere.insert(name, Entry { unreachable: Some(cause), ..Entry::new(cluster) });
            }
            Announcement::Synced => {
                effects.synced = !self.synced;
                self.synced = true;
                self.failure = None;
            }
            Announcement::Failing(cause) => self.failure = Some(cause),
        }
        effects
    }

    fn remove(&mut self, name: &str, effects: &mut Effects) {
        if let Some(entry) = self.entries.remove(name) {
            effects.commands.extend(entry.retire());
            effects.members_changed = true;
        }
    }

    fn admit(&mut self, member: Member, effects: &mut Effects) {
        let Member { name, labels, client, namespace } = member;
        let uses = |cluster: &Cluster| connects_by(cluster, &client, namespace.as_deref());
        let connect = |effects: &mut Effects| {
            let cluster = Cluster::engage(&self.provider, &name, client.clone(), namespace.clone());
            effects.commands.push(Command::Probe { name: name.clone(), cluster: cluster.clone() });
            cluster
        };
        let entry = self.entries.entry(name.clone()).or_insert_with(|| {
            effects.members_changed = true;
            Entry::new(connect(effects))
        });
        entry.relabel(labels, effects);
        if entry.candidate.as_ref().is_some_and(uses) {
            return;
        }
        entry.abandon_rotation(effects);
        if !entry.cluster.is_engaged() {
            entry.replace(connect(effects), effects);
        } else if !uses(&entry.cluster) {
            entry.candidate = Some(connect(effects));
        }
    }

    /// Takes the result of a probe. One for a connection that has been retired since is ignored.
    pub(super) fn handle_probe(&mut self, name: &str, id: ClusterId, result: Result<(), Cause>) -> Effects {
        let mut effects = Effects::default();
        let Some(entry) = self.entries.get_mut(name) else { return effects };
        if entry.cluster.id() == id {
            effects.health_changed = entry.unreachable.is_some() != result.is_err();
            entry.unreachable = result.err();
        } else if let Some(candidate) = entry.candidate.take_if(|candidate| candidate.id() == id) {
            match result {
                Ok(()) => entry.replace(candidate, &mut effects),
                Err(cause) => {
                    entry.candidate = Some(candidate);
                    entry.rejected = Some(cause);
                }
            }
        }
        effects
    }

    pub(super) fn clear(&mut self) -> impl Iterator<Item = Command> + use<> {
        std::mem::take(&mut self.entries).into_values().flat_map(Entry::retire)
    }

    /// Looks a cluster up by the provider's own name for it.
    pub(super) fn entry(&self, name: &str) -> Option<ClusterStatus> {
        self.entries.get(name).map(Entry::status)
    }

    /// Looks a cluster up by its qualified name, or else what stands in for it.
    pub(super) fn get(&self, name: &str) -> Option<ClusterStatus> {
        let rest = name.strip_prefix(&self.provider)?;
        let key = rest.strip_prefix('/').unwrap_or(rest);
        let exact =
            self.entries.get(key).or(self.elsewhere.get(key)).filter(|entry| entry.cluster.name() == name);
        let mut prefixes = key.match_indices('/').filter_map(|(slash, _)| self.entries.get(&key[..=slash]));
        exact.or_else(|| prefixes.find(|entry| entry.cluster.is_stand_in())).map(Entry::status)
    }

    /// Those of other replicas too.
    pub(super) fn all_clusters(&self) -> Vec<ClusterStatus> {
        self.entries.values().chain(self.elsewhere.values()).map(Entry::status).collect()
    }

    pub(super) fn clusters(&self) -> Vec<ClusterStatus> {
        self.entries.values().map(Entry::status).collect()
    }

    pub(super) fn status(&self) -> ProviderStatus {
        ProviderStatus { name: self.provider.clone(), synced: self.synced, failure: self.failure.clone() }
    }
}

fn connects_by(cluster: &Cluster, client: &Client, namespace: Option<&str>) -> bool {
    cluster.namespace() == namespace && cluster.connection().is_some_and(|own| own.is_clone_of(client))
}
