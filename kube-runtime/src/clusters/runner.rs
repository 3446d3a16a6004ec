//! Drives one provider's inventory: feeds it, runs its probes and tells its listeners.
//!
//! Lock order: `deliveries`, then `state`. Listeners are called under `deliveries` alone, so they and the filters before
//! them may read the set. A cluster is disengaged before any listener hears that it has left.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, OnceLock, Weak},
};

use futures::{Stream, StreamExt};
use parking_lot::{Mutex, ReentrantMutex};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{
    Announcement, Cause, Cluster, ClusterId, Member, Probing, Provider,
    inventory::{Command, Effects, Inventory},
    listener::{Listener, SetChange},
    provider::Shortcut,
};

/// One running provider. Its tasks hold it weakly, and dropping it disengages its clusters.
pub(super) struct ProviderRunner {
    pub(super) name: String,
    pub(super) is_share: bool,
    state: Mutex<State>,
    /// `None` for a fixed cluster, which needs no task.
    prober: Option<(Handle, Probing)>,
    feed: OnceLock<AbortOnDropHandle<()>>,
    /// Held from a change until all listeners have heard of it, so that each hears of all changes in their order.
    deliveries: ReentrantMutex<()>,
}

struct State {
    inventory: Inventory,
    probes: BTreeMap<ClusterId, AbortOnDropHandle<()>>,
    listeners: Vec<Weak<Listener>>,
}

impl ProviderRunner {
    fn new(inventory: Inventory, prober: Option<(Handle, Probing)>, is_share: bool) -> Arc<Self> {
        Arc::new(Self {
            name: inventory.status().name,
            is_share,
            state: Mutex::new(State { inventory, probes: BTreeMap::new(), listeners: Vec::new() }),
            prober,
            feed: OnceLock::new(),
            deliveries: ReentrantMutex::new(()),
        })
    }

    pub(super) fn fixed(cluster: Cluster) -> Arc<Self> {
        Self::new(Inventory::fixed(cluster), None, false)
    }

    pub(super) fn start(name: String, provider: impl Provider, probing: Probing) -> Arc<Self> {
        let manual = match provider.shortcut() {
            Some(Shortcut::Fixed(client)) => return Self::fixed(Cluster::fixed(&name, client)),
            Some(Shortcut::Manual(manual)) => Some(manual),
            None => None,
        };
        let runner = Self::new(Inventory::new(name), Some((Handle::current(), probing)), provider.is_share());
        let weak = Arc::downgrade(&runner);
        if let Some(manual) = manual {
            manual.listen(move |announcement| {
                let Some(runner) = weak.upgrade() else { return false };
                runner.announce(announcement);
                true
            });
        } else {
            let task = tokio::spawn(feed(weak, provider.announcements()));
            runner.feed.get_or_init(|| AbortOnDropHandle::new(task));
        }
        runner
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.prober.is_none()
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Inventory) -> T) -> T {
        read(&self.state.lock().inventory)
    }

    /// Tells `listener` of the present clusters, and then of every change for as long as it exists.
    pub(super) fn add_listener(&self, listener: &Arc<Listener>) {
        let _deliveries = self.deliveries.lock();
        let mut state = self.state.lock();
        state.listeners.retain(|listener| listener.strong_count() > 0);
        state.listeners.push(Arc::downgrade(listener));
        let clusters = state.inventory.clusters();
        let is_synced = state.inventory.status().synced;
        drop(state);

        clusters.iter().for_each(|status| listener(SetChange::Present(status)));
        if is_synced {
            listener(SetChange::Synced);
        }
    }

    pub(super) fn await_deliveries(&self) {
        drop(self.deliveries.lock());
    }

    fn announce(self: &Arc<Self>, announcement: Announcement) {
        let provider = &self.name;
        match &announcement {
            Announcement::Cluster(member) => debug!(provider, cluster = member.name, "cluster announced"),
            Announcement::Invalid { name, cause, .. } => {
                warn!(provider, cluster = name, %cause, "cluster's connection is invalid");
            }
            Announcement::Removed(name) => info!(provider, cluster = name, "cluster removed"),
            Announcement::Elsewhere { name, .. } => {
                debug!(provider, cluster = name, "cluster is another replica's")
            }
            Announcement::Synced => debug!(provider, "inventory complete"),
            Announcement::Failing(cause) => warn!(provider, %cause, "inventory cannot be read"),
        }
        let name = match &announcement {
            Announcement::Cluster(Member { name, .. })
            | Announcement::Invalid { name, .. }
            | Announcement::Removed(name)
            | Announcement::Elsewhere { name, .. } => name.clone(),
            Announcement::Synced | Announcement::Failing(_) => String::new(),
        };
        self.update(&name, |inventory| inventory.handle_announcement(announcement));
    }

    fn probed(self: &Arc<Self>, name: &str, id: ClusterId, result: Result<(), Cause>) {
        let rejection =
            |inventory: &Inventory| inventory.entry(name).is_some_and(|it| it.rotation_error.is_some());
        self.update(name, |inventory| {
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

    /// Makes one change, which concerns the cluster `subject` if it concerns any.
    fn update(self: &Arc<Self>, subject: &str, step: impl FnOnce(&mut Inventory) -> Effects) {
        let _deliveries = self.deliveries.lock();
        let mut retired = Vec::new();
        let mut state = self.state.lock();
        let effects = step(&mut state.inventory);
        for command in effects.commands {
            match command {
                Command::Probe { name, cluster } => {
                    let Some((runtime, probing)) = &self.prober else { continue };
                    let (id, runner) = (cluster.id(), Arc::downgrade(self));
                    let task = runtime.spawn(probing.run(cluster, move |result| {
                        if let Some(runner) = runner.upgrade() {
                            runner.probed(&name, id, result);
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
        let subject_changed = effects.members_changed || effects.health_changed;
        if !subject_changed && !effects.synced && retired.is_empty() {
            return;
        }
        let status = state.inventory.entry(subject);
        let listeners: Vec<_> = state.listeners.iter().filter_map(Weak::upgrade).collect();
        drop(state);

        retired.iter().for_each(Cluster::disengage);
        let qualified_name = format!("{}/{subject}", self.name);
        let change = match &status {
            _ if effects.synced => SetChange::Synced,
            _ if !subject_changed => return,
            Some(status) => SetChange::Present(status),
            None => SetChange::Absent(&qualified_name),
        };
        listeners.iter().for_each(|listener| listener(change));
    }
}

impl Drop for ProviderRunner {
    fn drop(&mut self) {
        for command in self.state.get_mut().inventory.clear() {
            if let Command::Retire(cluster) = command {
                cluster.disengage();
            }
        }
    }
}

async fn feed(runner: Weak<ProviderRunner>, announcements: impl Stream<Item = Announcement>) {
    let mut announcements = pin!(AssertUnwindSafe(announcements).catch_unwind());
    while let Some(item) = announcements.next().await {
        let Some(runner) = runner.upgrade() else { return };
        runner.announce(item.unwrap_or_else(|_| Announcement::Failing(Cause::new("the provider panicked"))));
        drop(runner);
        tokio::task::consume_budget().await;
    }
    let Some(runner) = runner.upgrade() else { return };
    let status = runner.read(Inventory::status);
    if !status.synced && status.failure.is_none() {
        runner.announce(Announcement::Failing(Cause::new(
            "the provider ended before its inventory was complete",
        )));
    }
}
