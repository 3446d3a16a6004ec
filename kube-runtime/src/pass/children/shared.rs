//! What the passes of one controller know of its children beyond the caches. A new process does without any of it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kube_client::core::ObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;

use super::{recreate::Replacement, strays::Strays};
use crate::{
    pass::{bounded::BoundedMap, remembered::Slot},
    predicates::hash_of,
};

const BUDGET_BYTES: usize = 8 << 20;
const HASH_ENTRY_BYTES: usize = 32;

pub(crate) struct SharedChildren {
    pub(crate) strays: Arc<Strays>,
    pub(super) replacements: Mutex<BoundedMap<Slot, Replacement>>,
    /// The changes to a record that a pass could not write, as a merge patch, by the owner's UID.
    unsaved: Mutex<BoundedMap<String, Value>>,
    /// For objects without a mark, by the hash of their UID: whether this controller has written them.
    written: Mutex<BoundedMap<u64, bool>>,
    /// The objects that have been reported as left alone.
    reported: Mutex<BoundedMap<u64, ()>>,
    /// Whether the server has refused a `blockOwnerDeletion`.
    may_not_block: AtomicBool,
}

impl Default for SharedChildren {
    fn default() -> Self {
        Self {
            strays: Arc::default(),
            replacements: Mutex::new(BoundedMap::new(BUDGET_BYTES)),
            unsaved: Mutex::new(BoundedMap::new(BUDGET_BYTES)),
            written: Mutex::new(BoundedMap::new(BUDGET_BYTES)),
            reported: Mutex::new(BoundedMap::new(BUDGET_BYTES)),
            may_not_block: AtomicBool::new(false),
        }
    }
}

impl SharedChildren {
    pub(super) fn blocks_deletion(&self) -> bool {
        !self.may_not_block.load(Ordering::Relaxed)
    }

    pub(super) fn stop_blocking_deletion(&self) {
        self.may_not_block.store(true, Ordering::Relaxed);
    }

    pub(super) fn keep_unsaved(&self, owner_uid: &str, changes: Value) {
        let bytes = HASH_ENTRY_BYTES + 4 * changes.to_string().len();
        self.unsaved.lock().insert(owner_uid.to_owned(), changes, bytes);
    }

    pub(super) fn take_unsaved(&self, owner_uid: &str) -> Option<Value> {
        self.unsaved.lock().remove(&owner_uid.to_owned())
    }

    pub(super) fn has_written(&self, object: &ObjectMeta) -> Option<bool> {
        self.written.lock().get(&hash_of(&object.uid)).copied()
    }

    pub(super) fn note_has_written(&self, object: &ObjectMeta, has_written: bool) {
        self.written.lock().insert(hash_of(&object.uid), has_written, HASH_ENTRY_BYTES);
    }

    /// True the first time that it is asked for an object.
    pub(super) fn should_report(&self, object: &ObjectMeta) -> bool {
        let (mut reported, uid) = (self.reported.lock(), hash_of(&object.uid));
        let is_news = reported.get(&uid).is_none();
        reported.insert(uid, (), HASH_ENTRY_BYTES);
        is_news
    }
}
