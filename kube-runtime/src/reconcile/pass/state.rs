//! What the passes of a controller share, and what the views of one pass share.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hashbrown::HashSet;
use kube_client::{
    client::writes::WriteObserver,
    core::{ApiResource, ObjectMeta},
};
use parking_lot::{Mutex, MutexGuard};

use super::{
    Error, FieldManager, Kinds, Readers, Remembered,
    children::{Draft, Named, SharedChildren},
    on_demand::{KindsOfPass, OnDemand},
    owner::OwnerState,
    readers::{Read, Reader},
};
use crate::{clusters::Cluster, consistency::Journal, events::Event, object::key_of, observe::AnyObject};

/// What a controller has declared. It is fixed once the controller runs.
pub(crate) struct Declared {
    pub(crate) owner_kind: ApiResource,
    /// The error says why there is none.
    pub(crate) manager: Result<FieldManager, String>,
    pub(crate) managed: Arc<Kinds>,
    pub(crate) read: Arc<Kinds>,
    /// `None` unless one of those two takes any kind.
    pub(crate) on_demand: Option<Arc<OnDemand>>,
    pub(crate) readers: Arc<Readers>,
    pub(crate) remembered: Arc<Remembered>,
    pub(crate) children: SharedChildren,
    /// Whether the program has a finalizer on the object, under which it removes the children.
    pub(crate) has_own_finalizer: bool,
    /// Whether the caches show an object's earlier writes when its pass starts.
    pub(crate) sees_own_writes: bool,
}

pub(crate) struct PassState {
    pub(super) declared: Arc<Declared>,
    pub(super) cluster: Cluster,
    pub(super) journal: Arc<Journal>,
    object: Arc<dyn AnyObject>,
    /// Whether `object` is the final state of one that no longer exists.
    pub(crate) is_of_deleted_object: bool,
    /// Most passes note nothing, and so allocate nothing for it.
    notes: OnceLock<Box<Notes>>,
    has_ended: AtomicBool,
}

#[derive(Default)]
struct Notes {
    owner: tokio::sync::Mutex<OwnerState>,
    named: Mutex<Named>,
    reads: Mutex<HashSet<Read>>,
    record: Mutex<Option<Draft>>,
    record_turn: tokio::sync::Mutex<()>,
    warnings: Mutex<Vec<Event>>,
    kinds: Mutex<Option<KindsOfPass>>,
    has_met_deletion: AtomicBool,
    has_met_unserved_kind: AtomicBool,
    wants_recheck: AtomicBool,
    least_delay: OnceLock<Duration>,
    wait: OnceLock<String>,
}

impl PassState {
    pub(crate) fn new(
        declared: Arc<Declared>,
        cluster: Cluster,
        object: Arc<dyn AnyObject>,
        journal: Arc<Journal>,
    ) -> Self {
        Self {
            declared,
            cluster,
            journal,
            object,
            is_of_deleted_object: false,
            notes: OnceLock::new(),
            has_ended: AtomicBool::new(false),
        }
    }

    pub(crate) fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
        let Some(notes) = self.notes.get() else { return };
        // The program may keep the pass for long, which must keep no watch alive.
        let kinds = notes.kinds.lock().take();
        drop(kinds);
        let draft = notes.record.lock().take();
        if let Some(draft) = draft {
            self.hand_on_unsaved(draft);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    fn notes(&self) -> &Notes {
        self.notes.get_or_init(Box::default)
    }

    pub(super) fn has_notes(&self) -> bool {
        self.notes.get().is_some()
    }

    /// `None` until the pass first looks at the record. Never take [`named`](Self::named) and this together.
    pub(super) fn record_draft(&self) -> &Mutex<Option<Draft>> {
        &self.notes().record
    }

    /// Held for the whole of a write of the record.
    pub(super) fn record_turn(&self) -> &tokio::sync::Mutex<()> {
        &self.notes().record_turn
    }

    pub(super) fn warnings(&self) -> &Mutex<Vec<Event>> {
        &self.notes().warnings
    }

    /// The error for what cannot be done because the object is being deleted.
    pub(super) fn owner_deleted(&self) -> Error {
        self.notes().has_met_deletion.store(true, Ordering::Relaxed);
        Error::OwnerDeleted { owner: self.owner_location().to_ref() }
    }

    /// Whether [`owner_deleted`](Self::owner_deleted) has been called. A program may turn that error into text.
    pub(super) fn has_met_deletion(&self) -> bool {
        self.notes.get().is_some_and(|notes| notes.has_met_deletion.load(Ordering::Relaxed))
    }

    /// A child could not be made, because the server has ceased to serve its optional kind.
    pub(super) fn note_unserved_kind(&self) {
        self.notes().has_met_unserved_kind.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_met_unserved_kind(&self) -> bool {
        self.notes.get().is_some_and(|notes| notes.has_met_unserved_kind.load(Ordering::Relaxed))
    }

    /// The pass waits for something of which no watch will tell, so it is to be repeated before long.
    pub(super) fn ask_for_recheck(&self) {
        self.notes().wants_recheck.store(true, Ordering::Relaxed);
    }

    pub(crate) fn wants_recheck(&self) -> bool {
        self.notes.get().is_some_and(|notes| notes.wants_recheck.load(Ordering::Relaxed))
    }

    /// The library has left some of the pass's work for a later one. Only a plan asks why.
    pub(super) fn note_wait(&self, reason: impl FnOnce() -> String) {
        if self.journal.rehearsal().is_some() {
            self.notes().wait.get_or_init(reason);
        }
    }

    pub(super) fn wait(&self) -> Option<&String> {
        self.notes.get()?.wait.get()
    }

    pub(super) fn note_least_delay(&self, delay: Duration) {
        self.notes().least_delay.get_or_init(|| delay);
    }

    /// That of the reconciler's [`not_before`](crate::controller::Action::not_before), whatever became of the pass afterwards.
    pub(crate) fn least_delay(&self) -> Option<Duration> {
        self.notes.get()?.least_delay.get().copied()
    }

    /// No other lock is taken while this is held.
    pub(super) fn kinds_of_pass(&self) -> &Mutex<Option<KindsOfPass>> {
        &self.notes().kinds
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

    pub(super) fn reader(&self) -> Reader {
        Reader::new(self.cluster.name(), key_of(self.owner_meta()))
    }
}
