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

use std::{any::type_name, sync::Arc};

use kube_client::{
    Resource,
    api::{Frame, KeptDecoder, Lifted},
    core::ObjectMeta,
};

pub(super) use self::dictionaries::Records;
pub(crate) use self::record::Record;
use self::{dictionaries::Dictionaries, interner::Interner, siblings::Compressor, workspace::Workspace};

/// A record, and the means to decode it. Nothing else here knows the type, so packing is compiled once for all.
pub(crate) struct Packed<K> {
    pub(super) record: Record,
    decoder: Arc<KeptDecoder<K>>,
}

impl<K> Clone for Packed<K> {
    fn clone(&self) -> Self {
        Self { record: self.record.clone(), decoder: Arc::clone(&self.decoder) }
    }
}

impl<K: Resource> Packed<K> {
    pub(super) fn unpack(&self) -> Option<K> {
        let decoded = Workspace::with(|workspace| self.decoder.decode(self.record.plain(workspace)?));
        let Some(mut object) = decoded else {
            report_undecodable(type_name::<K>(), &self.record);
            return None;
        };
        // An object without a name had its metadata lifted out, or never had one, and then this changes nothing.
        if object.meta().name.is_none() {
            self.record.fill_in(object.meta_mut());
        }
        Some(object)
    }
}

fn report_undecodable(kind: &str, record: &Record) {
    tracing::error!(kind, name = record.key().1, "a packed object no longer decodes");
}

/// Packs the objects of one store.
pub(crate) struct Packer<K> {
    pub(super) records: RecordPacker,
    decoder: Arc<KeptDecoder<K>>,
}

impl<K> Packer<K> {
    pub(crate) fn new(decoder: KeptDecoder<K>) -> Self {
        Self { records: RecordPacker::new(), decoder: Arc::new(decoder) }
    }

    /// Packs a frame that has passed its check and has this metadata. `former` is the object's state before, which
    /// usually has the same labels and owners.
    ///
    /// `None` for a name, UID, version or label that no API server would accept. The store then keeps the object decoded.
    pub(super) fn pack(
        &mut self,
        frame: &Frame<K>,
        meta: &ObjectMeta,
        former: Option<&Record>,
    ) -> Option<Packed<K>> {
        let record = self.records.pack(&|lifted, out| frame.keep(lifted, out), meta, former)?;
        Some(Packed { record, decoder: Arc::clone(&self.decoder) })
    }
}

pub(super) struct RecordPacker {
    dictionaries: Dictionaries,
    compressor: Compressor,
    interner: Interner,
}

impl RecordPacker {
    fn new() -> Self {
        Self {
            dictionaries: Dictionaries::new(),
            compressor: Compressor::default(),
            interner: Interner::default(),
        }
    }

    /// `keep` appends the kept form of the object.
    fn pack(
        &mut self,
        keep: &dyn Fn(Lifted, &mut Vec<u8>),
        meta: &ObjectMeta,
        former: Option<&Record>,
    ) -> Option<Record> {
        let shared = match former {
            Some(former) if former.shared().is_that_of(meta) => Arc::clone(former.shared()),
            _ => self.interner.intern(meta)?,
        };
        let dictionary = self.dictionaries.current();
        Workspace::with(|workspace| {
            keep(lifted::from(meta), workspace.plain_mut());
            Record::new(meta, shared, former.is_none(), dictionary, &mut self.compressor, workspace)
        })
    }

    /// Does a bounded share of the upkeep of dictionaries, after `slot` was written.
    pub(super) fn after_write(&mut self, table: &mut dyn Records, slot: usize) {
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
