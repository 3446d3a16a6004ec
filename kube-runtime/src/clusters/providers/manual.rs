use std::{collections::BTreeMap, fmt, sync::Arc};

use futures::{Stream, channel::mpsc};
use parking_lot::Mutex;

use crate::clusters::{Announcement, Cause, Member, Provider, provider::Shortcut};

/// Clusters that the program adds and removes itself. Clones share one inventory.
///
/// When a call returns, every set made from this provider already shows its effect. Only a rotation comes
/// later, once the new connection has passed a probe.
#[derive(Clone)]
pub struct ManualProvider(Arc<Mutex<State>>);

/// Returns false when it wants no more.
type Listener = Box<dyn Fn(Announcement) -> bool + Send>;

#[derive(Default)]
struct State {
    /// The latest `Cluster` or `Invalid` of each name, for listeners that come later.
    clusters: BTreeMap<String, Announcement>,
    synced: bool,
    failure: Option<Cause>,
    listeners: Vec<Listener>,
}

impl ManualProvider {
    /// An empty inventory that is complete.
    pub fn new() -> Self {
        let provider = Self::unsynced();
        provider.announce(Announcement::Synced);
        provider
    }

    /// An empty inventory that is incomplete until [`Announcement::Synced`] is announced.
    pub fn unsynced() -> Self {
        Self(Arc::default())
    }

    /// Adds a cluster, or relabels or rotates the one of that name.
    pub fn add(&self, member: Member) {
        self.announce(Announcement::Cluster(member));
    }

    /// Removes a cluster by the name that it was added under.
    pub fn remove(&self, name: &str) {
        self.announce(Announcement::Removed(name.to_owned()));
    }

    /// Makes any announcement.
    pub fn announce(&self, announcement: Announcement) {
        let mut state = self.0.lock();
        match &announcement {
            Announcement::Cluster(Member { name, .. })
            | Announcement::Invalid { name, .. }
            | Announcement::Elsewhere { name, .. } => {
                state.clusters.insert(name.clone(), announcement.clone());
            }
            Announcement::Removed(name) => drop(state.clusters.remove(name)),
            Announcement::Synced => (state.synced, state.failure) = (true, None),
            Announcement::Failing(cause) => state.failure = Some(cause.clone()),
        }
        state.listeners.retain(|listener| listener(announcement.clone()));
    }

    pub(in crate::clusters) fn listen(&self, listener: impl Fn(Announcement) -> bool + Send + 'static) {
        let mut state = self.0.lock();
        let synced = state.synced.then_some(Announcement::Synced);
        let failure = state.failure.clone().map(Announcement::Failing);
        if state.clusters.values().cloned().chain(synced).chain(failure).all(&listener) {
            state.listeners.push(Box::new(listener));
        }
    }
}

impl Default for ManualProvider {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualProvider")
            .field("clusters", &self.0.lock().clusters.keys())
            .finish_non_exhaustive()
    }
}

impl Provider for ManualProvider {
    /// For a provider that wraps this one. The stream buffers every announcement until it is read.
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
        let (sender, receiver) = mpsc::unbounded();
        self.listen(move |announcement| sender.unbounded_send(announcement).is_ok());
        receiver
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Manual(self.clone()))
    }
}
