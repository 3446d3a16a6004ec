//! Objects kept encoded and compressed, beside the few fields that a store needs at hand.
//!
//! They are the server's own bytes, which decode as they did on arrival. So a packed store answers as a decoded one does.
//!
//! Objects with the same namespace, labels and owners share one copy of those fields. Objects with the same owners, such as
//! the pods of a ReplicaSet, are compressed against one of them. All others are compressed against a dictionary that the
//! store builds from its earlier objects, and replaces when a newer one saves more than it takes. A store holds at most
//! five dictionaries of up to 32 KiB, and one of a few objects holds none.

mod dictionaries;
mod interner;
mod lifted;
mod lz4;
mod record;
mod siblings;
#[cfg(test)]
pub(super) mod tests;
mod workspace;

use std::sync::Arc;

use kube_client::{
    Resource,
    api::{Frame, KeptDecoder},
    core::ObjectMeta,
};

pub(crate) use self::record::Packed;
use self::{dictionaries::Dictionaries, interner::Interner, siblings::Compressor, workspace::Workspace};
use super::{Stored, table::Table};

/// Packs the objects of one store.
pub(crate) struct Packer<K> {
    dictionaries: Dictionaries<K>,
    compressor: Compressor<K>,
    interner: Interner<K>,
}

impl<K: Resource> Packer<K> {
    pub(crate) fn new(decoder: KeptDecoder<K>) -> Self {
        Self {
            dictionaries: Dictionaries::new(decoder),
            compressor: Compressor::default(),
            interner: Interner::default(),
        }
    }

    /// Packs a frame that has passed its check and has this metadata. `former` is the object's state before, which
    /// usually has the same labels and owners.
    ///
    /// `None` for a name, UID, version or label that no API server would accept. The store then keeps the object decoded.
    pub(super) fn pack(
        &mut self,
        frame: &Frame<K>,
        meta: &ObjectMeta,
        former: Option<Stored<K>>,
    ) -> Option<Packed<K>> {
        let shared = match &former {
            Some(Stored::Packed(former)) if former.shared().is_that_of(meta) => Arc::clone(former.shared()),
            _ => self.interner.intern(meta)?,
        };
        let dictionary = self.dictionaries.current();
        Workspace::with(|workspace| {
            frame.keep(lifted::from(meta), workspace.plain_mut());
            Packed::new(meta, shared, former.is_none(), dictionary, &mut self.compressor, workspace)
        })
    }

    /// Does a bounded share of the upkeep of dictionaries, after `slot` was written.
    pub(super) fn after_write(&mut self, table: &mut Table<K>, slot: usize) {
        self.dictionaries.after_write(table, slot, &mut self.compressor);
    }

    /// The table has shrunk to a fraction, and its slots have new numbers.
    pub(super) fn after_compaction(&mut self) {
        // Its entries would keep the allocations of the removed objects' metadata. Those that remain keep theirs, and
        // only stop sharing it with later ones.
        self.interner = Interner::default();
        self.dictionaries.after_compaction();
    }

    pub(super) fn note_removals(&mut self, objects: usize) {
        self.interner.note_changes(objects);
    }
}
