//! What the passes of a controller share, and what the views of one pass share.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use hashbrown::HashSet;
use kube_client::{
    Resource,
    core::{ApiResource, ObjectMeta},
};
use parking_lot::{Mutex, MutexGuard};

use super::{
    FieldManager, Kinds, Readers, Remembered,
    children::Named,
    owner::OwnerState,
    readers::{Read, Reader},
};
use crate::{Cluster, object_ref::key_of, own_writes::Journal};

/// What a controller has declared. It is fixed once the controller runs.
pub(crate) struct Declared {
    pub(crate) owner_kind: ApiResource,
    /// The error says why there is none.
    pub(crate) manager: Result<FieldManager, String>,
    pub(crate) managed: Kinds,
    pub(crate) read: Kinds,
    pub(crate) readers: Arc<Readers>,
    pub(crate) remembered: Arc<Remembered>,
    /// Whether the program has a finalizer on the object, under which it removes the children.
    pub(crate) has_own_finalizer: bool,
    /// Whether the caches show an object's earlier writes when its pass starts.
    pub(crate) sees_own_writes: bool,
}

/// The reconciled object, whatever its type.
trait AnyObject: Send + Sync {
    fn metadata(&self) -> &ObjectMeta;
}

impl<K: Resource + Send + Sync> AnyObject for K {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }
}

pub(crate) struct PassState {
    pub(super) declared: Arc<Declared>,
    pub(super) cluster: Cluster,
    pub(super) journal: Arc<Journal>,
    object: Arc<dyn AnyObject>,
    /// Most passes note nothing, and so allocate nothing for it.
    notes: OnceLock<Box<Notes>>,
    has_ended: AtomicBool,
}

#[derive(Default)]
struct Notes {
    owner: tokio::sync::Mutex<OwnerState>,
    named: Mutex<Named>,
    reads: Mutex<HashSet<Read>>,
}

impl PassState {
    pub(crate) fn new<K: Resource + Send + Sync + 'static>(
        declared: Arc<Declared>,
        cluster: Cluster,
        object: Arc<K>,
        journal: Arc<Journal>,
    ) -> Self {
        Self { declared, cluster, journal, object, notes: OnceLock::new(), has_ended: AtomicBool::new(false) }
    }

    pub(crate) fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    fn notes(&self) -> &Notes {
        self.notes.get_or_init(Box::default)
    }

    /// Held for the whole of a write to the reconciled object, so that two of them never conflict with each other.
    pub(super) fn owner(&self) -> &tokio::sync::Mutex<OwnerState> {
        &self.notes().owner
    }

    pub(super) fn named(&self) -> MutexGuard<'_, Named> {
        self.notes().named.lock()
    }

    /// The reconciled object's metadata, as the pass was handed it.
    pub(super) fn owner_meta(&self) -> &ObjectMeta {
        self.object.metadata()
    }

    /// From now on, a change to what is read reconciles the object.
    pub(super) fn track(&self, read: Read) {
        if self.notes().reads.lock().insert(read.clone()) {
            self.declared.readers.add(self.reader(), read);
        }
    }

    /// The pass has ended. Its reads take the place of those of earlier passes.
    pub(crate) fn keep_reads(&self, has_succeeded: bool) {
        let reads = std::mem::take(&mut *self.notes().reads.lock());
        self.declared.readers.finish(self.reader(), reads, has_succeeded);
    }

    fn reader(&self) -> Reader {
        Reader::new(self.cluster.name(), key_of(self.owner_meta()))
    }
}
