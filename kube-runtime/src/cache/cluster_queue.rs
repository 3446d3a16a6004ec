//! All that one subscriber has not yet heard of one cluster, and the order in which it hears of it.

use std::collections::{BTreeSet, VecDeque};

use kube_client::Resource;

use super::{
    Delta, Interest, NoticeKind, Store, Stored,
    change_queue::{ChangeQueue, UNMERGED},
};
use crate::{clusters::Cluster, object::OwnedKey, watch::list_watch::Error};

/// Errors that wait. Older ones give way.
const MAX_ERRORS: usize = 16;

/// What was cached over a cluster's former connection.
///
/// A new connection's list does not say what changed or vanished between the two, so whatever those objects pointed to
/// has to hear of them once more.
pub(super) struct FormerStates<K> {
    states: Vec<Stored<K>>,
    /// Some were dropped to keep this bounded.
    incomplete: bool,
}

impl<K> Default for FormerStates<K> {
    fn default() -> Self {
        Self { states: Vec::new(), incomplete: false }
    }
}

pub(super) enum Next<K> {
    Notice(NoticeKind<K>),
    /// To be compared with what this store holds now, which cannot be read under the inbox's lock.
    FormerState(Stored<K>, Store<K>),
}

pub(super) struct ClusterQueue<K> {
    pub(super) cluster: Cluster,
    pub(super) store: Store<K>,
    /// Whether the subscriber has read the cluster's `Joined`.
    pub(super) introduced: bool,
    /// Whether the inbox has the cluster among those that take turns.
    pub(super) has_turn: bool,
    changes: ChangeQueue<K>,
    skipped: bool,
    serving_changed: bool,
    sync: SyncState,
    former: FormerStates<K>,
    undecodable: BTreeSet<OwnedKey>,
    errors: VecDeque<Error>,
}

#[derive(Clone, Copy, PartialEq)]
enum SyncState {
    /// This many of the cluster's watches have not finished their first list.
    Listing(usize),
    /// `Synced` follows this many changes.
    After(usize),
    Announced,
}

impl<K> ClusterQueue<K> {
    pub(super) fn new(cluster: Cluster, store: Store<K>, watches: usize, former: FormerStates<K>) -> Self {
        Self {
            cluster,
            store,
            introduced: false,
            has_turn: false,
            changes: ChangeQueue::default(),
            skipped: false,
            serving_changed: false,
            sync: if watches == 0 { SyncState::After(0) } else { SyncState::Listing(watches) },
            former,
            undecodable: BTreeSet::new(),
            errors: VecDeque::new(),
        }
    }

    pub(super) fn push_cached(&mut self, objects: impl Iterator<Item = Stored<K>>) {
        self.changes.extend(objects.map(Delta::initial));
    }

    /// One of the cluster's watches has finished its first list.
    pub(super) fn push_synced(&mut self) {
        self.sync = match self.sync {
            SyncState::Listing(1) => SyncState::After(self.changes.len()),
            SyncState::Listing(watches) => SyncState::Listing(watches - 1),
            done => done,
        };
    }

    pub(super) fn push_serving_changed(&mut self) {
        self.serving_changed = true;
    }

    pub(super) fn push_error(&mut self, error: Error) {
        if self.errors.len() == MAX_ERRORS {
            self.errors.pop_front();
        }
        self.errors.push_back(error);
    }

    pub(super) fn push_undecodable(&mut self, key: OwnedKey) {
        self.undecodable.insert(key);
    }

    /// The object decodes again, or is gone.
    pub(super) fn withdraw_undecodable(&mut self, key: &OwnedKey) {
        self.undecodable.remove(key);
    }

    pub(super) fn pop(&mut self) -> Option<Next<K>> {
        if let Some(error) = self.errors.pop_front() {
            return Some(Next::Notice(NoticeKind::Failed(error)));
        }
        if let Some(key) = self.undecodable.pop_first() {
            return Some(Next::Notice(NoticeKind::Undecodable(key)));
        }
        if std::mem::take(&mut self.skipped) {
            return Some(Next::Notice(NoticeKind::Skipped));
        }
        if std::mem::take(&mut self.serving_changed) {
            return Some(Next::Notice(NoticeKind::ServingChanged));
        }
        if self.sync == SyncState::After(0) {
            self.sync = SyncState::Announced;
            self.skipped = std::mem::take(&mut self.former.incomplete);
            return Some(Next::Notice(NoticeKind::Synced));
        }
        // Not sooner, since the reconciles that these cause will read the new cache.
        if self.sync == SyncState::Announced {
            match self.former.states.pop() {
                Some(state) => return Some(Next::FormerState(state, self.store.clone())),
                None => self.former.states.shrink_to_fit(),
            }
        }
        let change = self.changes.pop()?;
        if let SyncState::After(left) = &mut self.sync {
            *left -= 1;
        }
        Some(Next::Notice(NoticeKind::Changed(change)))
    }

    /// What the cluster's next connection has to answer for: `cached`, and all states that are still unread.
    pub(super) fn into_former_states(self, mut cached: Vec<Stored<K>>) -> FormerStates<K> {
        // The new state of a change is either cached, or the old state of a later one.
        cached.extend(self.changes.into_changes().filter_map(|change| change.old));
        let mut former = self.former;
        former.incomplete |= self.skipped;
        // Connections that keep rotating before they have synced must not pile up one cache after another.
        let has_piled_up = former.states.len() > 4 * cached.len().max(UNMERGED);
        if has_piled_up && !cached.is_empty() {
            return FormerStates { states: Vec::new(), incomplete: true };
        }
        former.states.append(&mut cached);
        former
    }
}

impl<K: Resource> ClusterQueue<K> {
    pub(super) fn push_change(&mut self, change: Delta<K>, interest: &Interest) {
        let skipped = self.changes.push(change, interest.detail, interest.capacity());
        self.skipped |= skipped;
        if let SyncState::After(left) = &mut self.sync {
            *left = self.changes.len().min(*left);
        }
    }
}
