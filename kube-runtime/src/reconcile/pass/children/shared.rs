//! What the passes of one controller know of its children beyond the caches. A new process does without any of it.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use clru::CLruCache;
use kube_client::core::ObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;

use super::{recreate::Replacement, strays::Strays};
use crate::{
    object::hash_of,
    reconcile::pass::{
        by_size::{ByteSize, SizedCache, sized_cache},
        remembered::Slot,
    },
};

const BUDGET_BYTES: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();
const REMEMBERED_OBJECTS: NonZeroUsize = NonZeroUsize::new(1 << 18).unwrap();

pub(crate) struct SharedChildren {
    pub(crate) strays: Arc<Strays>,
    pub(super) replacements: Mutex<SizedCache<Slot, Replacement>>,
    /// The changes to a record that a pass could not write, as a merge patch, by the owner's UID.
    unsaved: Mutex<SizedCache<String, Value>>,
    /// For objects without a mark, by the hash of their UID: whether this controller has written them.
    written: Mutex<CLruCache<u64, bool>>,
    /// The objects that have been reported as left alone.
    reported: Mutex<CLruCache<u64, ()>>,
    /// Whether the server has refused a `blockOwnerDeletion`.
    may_not_block: AtomicBool,
}

impl Default for SharedChildren {
    fn default() -> Self {
        Self {
            strays: Arc::default(),
            replacements: Mutex::new(sized_cache(BUDGET_BYTES)),
            unsaved: Mutex::new(sized_cache(BUDGET_BYTES)),
            written: Mutex::new(CLruCache::new(REMEMBERED_OBJECTS)),
            reported: Mutex::new(CLruCache::new(REMEMBERED_OBJECTS)),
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
        // A record is far smaller than the budget.
        let _ = self.unsaved.lock().put_with_weight(owner_uid.to_owned(), changes);
    }

    pub(super) fn take_unsaved(&self, owner_uid: &str) -> Option<Value> {
        self.unsaved.lock().pop(owner_uid)
    }

    pub(super) fn has_written(&self, object: &ObjectMeta) -> Option<bool> {
        self.written.lock().get(&hash_of(&object.uid)).copied()
    }

    pub(super) fn note_has_written(&self, object: &ObjectMeta, has_written: bool) {
        self.written.lock().put(hash_of(&object.uid), has_written);
    }

    /// True the first time that it is asked for an object.
    pub(super) fn should_report(&self, object: &ObjectMeta) -> bool {
        self.reported.lock().put(hash_of(&object.uid), ()).is_none()
    }
}

impl ByteSize for Value {
    fn bytes(&self) -> usize {
        // A tree of values takes several times the memory of its text.
        4 * self.to_string().len()
    }
}
