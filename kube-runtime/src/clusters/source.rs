//! Drives one provider's inventory: feeds it, runs its probes and tells its followers.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, OnceLock, Weak},
};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{
    Announcement, Cause, Cluster, ClusterId, Probing, Provider,
    inventory::{Command, Effects, Inventory},
    provider::Shortcut,
};

/// One running provider. Its tasks hold it weakly, and dropping it disengages its clusters.
pub(super) struct Source {
    pub(super) name: String,
    state: Mutex<State>,
    /// `None` for a fixed cluster, which needs no task.
    prober: Option<(Handle, Probing)>,
    feed: OnceLock<AbortOnDropHandle<()>>,
    pub(super) members_changed: watch::Sender<()>,
    pub(super) anything_changed: watch::Sender<()>,
}

struct State {
    inventory: Inventory,
    probes: BTreeMap<ClusterId, AbortOnDropHandle<()>>,
}

impl Source {
    fn new(inventory: Inventory, prober: Option<(Handle, Probing)>) -> Arc<Self> {
        Arc::new(Self {
            name: inventory.status().name,
            state: Mutex::new(State { inventory, probes: BTreeMap::new() }),
            prober,
            feed: OnceLock::new(),
            members_changed: watch::Sender::new(()),
            anything_changed: watch::Sender::new(()),
        })
    }

    pub(super) fn fixed(cluster: Cluster) -> Arc<Self> {
        Self::new(Inventory::fixed(cluster), None)
    }

    pub(super) fn start(name: String, provider: impl Provider, probing: Probing) -> Arc<Self> {
        let manual = match provider.shortcut() {
            Some(Shortcut::Fixed(client)) => return Self::fixed(Cluster::fixed(&name, client)),
            Some(Shortcut::Manual(manual)) => Some(manual),
            None => None,
        };
        let source = Self::new(Inventory::new(name), Some((Handle::current(), probing)));
        let weak = Arc::downgrade(&source);
        if let Some(manual) = manual {
            manual.listen(move |announcement| weak.upgrade().map(|it| it.announce(announcement)).is_some());
        } else {
            let task = tokio::spawn(feed(weak, provider.announcements()));
            source.feed.get_or_init(|| AbortOnDropHandle::new(task));
        }
        source
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.prober.is_none()
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Inventory) -> T) -> T {
        read(&self.state.lock().inventory)
    }

    fn announce(self: &Arc<Self>, announcement: Announcement) {
        let provider = &self.name;
        match &announcement {
            Announcement::Cluster(member) => debug!(provider, cluster = member.name, "cluster announced"),
            Announcement::Invalid { name, cause, .. } => {
                warn!(provider, cluster = name, %cause, "cluster's connection is invalid");
            }
            Announcement::Removed(name) => info!(provider, cluster = name, "cluster removed"),
            Announcement::Synced => debug!(provider, "inventory complete"),
            Announcement::Failing(cause) => warn!(provider, %cause, "inventory cannot be read"),
        }
        self.update(|inventory| inventory.handle_announcement(announcement));
    }

    fn probed(self: &Arc<Self>, name: &str, id: ClusterId, result: Result<(), Cause>) {
        let rejection = |inventory: &Inventory| {
            inventory.get(&format!("{}/{name}", self.name)).is_some_and(|it| it.rotation_error.is_some())
        };
        self.update(|inventory| {
            let was_rejected = rejection(inventory);
            let effects = inventory.handle_probe(name, id, result.clone());
            let (provider, cluster) = (&self.name, name);
            match result {
                Ok(()) if effects.members_changed => info!(provider, cluster, "connection rotated"),
                Ok(()) if effects.health_changed => info!(provider, cluster, "cluster is reachable again"),
                Err(cause) if effects.health_changed => {
                    warn!(provider, cluster, %cause, "cluster is unreachable");
                }
                Err(cause) if !was_rejected && rejection(inventory) => {
                    warn!(provider, cluster, %cause, "new connection failed its probe; the old one stays");
                }
                _ => {}
            }
            effects
        });
    }

    fn update(self: &Arc<Self>, step: impl FnOnce(&mut Inventory) -> Effects) {
        let mut retired = Vec::new();
        let mut state = self.state.lock();
        let effects = step(&mut state.inventory);
        for command in effects.commands {
            match command {
                Command::Probe { name, cluster } => {
                    let Some((runtime, probing)) = &self.prober else { continue };
                    let (id, source) = (cluster.id(), Arc::downgrade(self));
                    let task = runtime.spawn(probing.run(cluster, move |result| {
                        if let Some(source) = source.upgrade() {
                            source.probed(&name, id, result);
                        }
                    }));
                    state.probes.insert(id, AbortOnDropHandle::new(task));
                }
                Command::Retire(cluster) => {
                    state.probes.remove(&cluster.id());
                    retired.push(cluster);
                }
            }
        }
        drop(state);
        retired.iter().for_each(Cluster::disengage);
        if effects.members_changed {
            self.members_changed.send_replace(());
        }
        if effects.members_changed || effects.health_changed {
            self.anything_changed.send_replace(());
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        for command in self.state.get_mut().inventory.clear() {
            if let Command::Retire(cluster) = command {
                cluster.disengage();
            }
        }
    }
}

async fn feed(source: Weak<Source>, announcements: impl Stream<Item = Announcement>) {
    let mut announcements = pin!(AssertUnwindSafe(announcements).catch_unwind());
    while let Some(item) = announcements.next().await {
        let Some(source) = source.upgrade() else { return };
        source.announce(item.unwrap_or_else(|_| Announcement::Failing(Cause::new("the provider panicked"))));
        drop(source);
        tokio::task::consume_budget().await;
    }
    let Some(source) = source.upgrade() else { return };
    let status = source.read(Inventory::status);
    if !status.synced && status.failure.is_none() {
        source.announce(Announcement::Failing(Cause::new(
            "the provider ended before its inventory was complete",
        )));
    }
}
