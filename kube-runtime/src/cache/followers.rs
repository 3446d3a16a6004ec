//! Wakes those who wait for one object of a cache to change, or for a list to end.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

use crate::object::{ObjectKey, hash_of};

/// The deletions under one name that a follower remembers.
const REMEMBERED_DELETIONS: usize = 16;

/// Hears of one name in one cache, for as long as it is held.
#[derive(Default)]
pub(crate) struct Follower {
    changed: Notify,
    deleted_uids: Mutex<Vec<String>>,
}

impl Follower {
    /// Completes at the first change after this call, at the end of a list, or when the cache closes.
    pub(crate) fn next_change(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub(crate) fn saw_deletion_of(&self, uid: &str) -> bool {
        self.deleted_uids.lock().iter().any(|deleted| deleted == uid)
    }
}

/// By the hash of the name. Two names with one hash cause a needless wake-up, and no more.
#[derive(Default)]
pub(super) struct Followers {
    by_key: HashMap<u64, Weak<Follower>>,
    /// The size at which the entries of dropped followers are removed.
    purge_at: usize,
}

impl Followers {
    pub(super) fn follow(&mut self, key: ObjectKey<'_>) -> Arc<Follower> {
        if self.by_key.len() >= self.purge_at {
            self.by_key.retain(|_, follower| follower.strong_count() > 0);
            self.purge_at = 2 * self.by_key.len() + 16;
            self.by_key.shrink_to(self.purge_at);
        }
        let entry = self.by_key.entry(hash_of(&key)).or_default();
        let follower = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&follower);
        follower
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub(super) fn wake(&self, key: ObjectKey<'_>, deleted_uid: Option<&str>) {
        let Some(follower) = self.by_key.get(&hash_of(&key)).and_then(Weak::upgrade) else { return };
        if let Some(uid) = deleted_uid {
            let mut uids = follower.deleted_uids.lock();
            uids.insert(0, uid.to_owned());
            uids.truncate(REMEMBERED_DELETIONS);
        }
        follower.changed.notify_waiters();
    }

    pub(super) fn wake_all(&self) {
        for follower in self.by_key.values().filter_map(Weak::upgrade) {
            follower.changed.notify_waiters();
        }
    }
}
