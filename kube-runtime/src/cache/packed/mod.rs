//! Objects kept encoded and compressed, beside the few fields that a store needs at hand.
//!
//! An informer packs the server's own bytes, which decode as they did on arrival. A reflector has to serialize each
//! object, and packs it only if it is known to come back the same. Any other is kept decoded, so a packed store answers
//! as a decoded one does.

mod dictionaries;
mod fingerprint;
mod format;
mod interner;
mod json;
mod lifted;
mod lz4;
mod record;
mod siblings;
#[cfg(test)]
mod tests;
mod workspace;

use std::sync::Arc;

use kube_client::{
    Resource,
    api::{Frame, KeptDecoder},
    core::ObjectMeta,
};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::record::Packed;
use self::{
    dictionaries::Dictionaries, format::Format, interner::Interner, json::Unpackable, siblings::Compressor,
    workspace::Workspace,
};
use super::{Stored, table::Table};

/// Packs the objects of one store.
pub(crate) struct Packer<K> {
    dictionaries: Dictionaries<K>,
    compressor: Compressor<K>,
    interner: Interner<K>,
    warned: bool,
}

impl<K: Resource> Packer<K> {
    /// A packer for [`pack_object`](Self::pack_object).
    pub(crate) fn of_objects() -> Self
    where
        K: Serialize + DeserializeOwned,
    {
        Self::new(Format::Serialized {
            encode: json::encode,
            encode_unchecked: json::encode_unchecked,
            decode: json::decode,
        })
    }

    /// A packer for [`pack_frame`](Self::pack_frame).
    pub(crate) fn of_frames(decoder: KeptDecoder<K>) -> Self {
        Self::new(Format::Wire(decoder))
    }

    fn new(format: Format<K>) -> Self {
        Self {
            dictionaries: Dictionaries::new(format),
            compressor: Compressor::default(),
            interner: Interner::default(),
            warned: false,
        }
    }

    /// `None` if the object would not come back the same. The store then keeps it decoded. It is left as it was.
    ///
    /// `former` is its state before, which usually has the same labels and owners.
    pub(super) fn pack_object(&mut self, object: &mut K, former: Option<Stored<K>>) -> Option<Packed<K>> {
        let Format::Serialized { encode, .. } = self.dictionaries.current().format else { return None };
        let packed = Workspace::with(|workspace| {
            encode(object, workspace.plain_mut())?;
            self.pack_plain(workspace, object.meta(), former)
        });
        packed.inspect_err(|cause| self.warn_once(object.meta(), cause)).ok()
    }

    /// Like [`pack_object`](Self::pack_object), for a frame that has passed its check and has this metadata.
    pub(super) fn pack_frame(
        &mut self,
        frame: &Frame<K>,
        meta: &ObjectMeta,
        former: Option<Stored<K>>,
    ) -> Option<Packed<K>> {
        let Format::Wire(_) = self.dictionaries.current().format else { return None };
        let packed = Workspace::with(|workspace| {
            frame.keep(lifted::from(meta), workspace.plain_mut());
            self.pack_plain(workspace, meta, former)
        });
        packed.inspect_err(|cause| self.warn_once(meta, cause)).ok()
    }

    /// Makes a record of the encoded object that `workspace` holds.
    fn pack_plain(
        &mut self,
        workspace: &mut Workspace,
        meta: &ObjectMeta,
        former: Option<Stored<K>>,
    ) -> Result<Packed<K>, Unpackable> {
        let shared = match &former {
            Some(Stored::Packed(former)) if former.shared().is_that_of(meta) => Arc::clone(former.shared()),
            _ => self.interner.intern(meta).ok_or(Unpackable::Unusual)?,
        };
        let dictionary = self.dictionaries.current();
        Packed::new(meta, shared, former.is_none(), dictionary, &mut self.compressor, workspace)
            .ok_or(Unpackable::Unusual)
    }

    fn warn_once(&mut self, meta: &ObjectMeta, cause: &Unpackable) {
        if !std::mem::replace(&mut self.warned, true) {
            let (kind, name) = (std::any::type_name::<K>(), meta.name.as_deref());
            tracing::warn!(kind, name, %cause, "a packed store keeps this object and any like it decoded");
        }
    }

    /// Whether `stored` is this very object in packed form. Neither is decoded, and the object is left as it was.
    pub(super) fn holds(&self, stored: &Stored<K>, object: &mut K) -> bool {
        let Stored::Packed(packed) = stored else { return false };
        let Format::Serialized { encode_unchecked, .. } = packed.dictionary().format else { return false };
        let mut json = Vec::new();
        packed.has_lifted_fields_of(object.meta())
            && encode_unchecked(object, &mut json).is_ok()
            && Workspace::with(|workspace| packed.plain(workspace) == Some(&json))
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
