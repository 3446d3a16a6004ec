//! Objects kept as compressed JSON, beside the few fields that a store needs at hand.
//!
//! An object is packed only if it is known to come back the same. Any other is kept decoded, so a packed store answers
//! as a decoded one does.

mod dictionaries;
mod fingerprint;
mod interner;
mod json;
mod lifted;
mod lz4;
mod record;
#[cfg(test)]
mod tests;
mod workspace;

use std::sync::Arc;

use kube_client::Resource;
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::record::Packed;
use self::{dictionaries::Dictionaries, interner::Interner, json::Unpackable, workspace::Workspace};
use super::{Stored, table::Table};

/// Packs the objects of one store.
pub(crate) struct Packer<K> {
    encode: fn(&mut K, &mut Vec<u8>) -> Result<(), Unpackable>,
    encode_unchecked: fn(&mut K, &mut Vec<u8>) -> Result<(), Unpackable>,
    dictionaries: Dictionaries<K>,
    interner: Interner,
    warned: bool,
}

impl<K: Resource> Packer<K> {
    pub(crate) fn new() -> Self
    where
        K: Serialize + DeserializeOwned,
    {
        Self {
            encode: json::encode,
            encode_unchecked: json::encode_unchecked,
            dictionaries: Dictionaries::new(json::decode),
            interner: Interner::default(),
            warned: false,
        }
    }

    /// `None` if the object would not come back the same. The store then keeps it decoded. It is left as it was.
    ///
    /// `former` is its state before, which usually has the same labels and owners.
    pub(crate) fn pack(&mut self, object: &mut K, former: Option<&Stored<K>>) -> Option<Packed<K>> {
        let packed = Workspace::with(|workspace| {
            (self.encode)(object, workspace.plain_mut())?;
            let meta = object.meta();
            let shared = match former {
                Some(Stored::Packed(former)) if former.shared().is_that_of(meta) => {
                    Arc::clone(former.shared())
                }
                _ => self.interner.intern(meta).ok_or(Unpackable::Unusual)?,
            };
            Packed::new(meta, shared, self.dictionaries.current(), workspace).ok_or(Unpackable::Unusual)
        });
        if let Err(cause) = &packed
            && !std::mem::replace(&mut self.warned, true)
        {
            let (kind, name) = (std::any::type_name::<K>(), object.meta().name.as_deref());
            tracing::warn!(kind, name, %cause, "a packed store keeps this object and any like it decoded");
        }
        packed.ok()
    }

    /// Whether `stored` is this very object in packed form. Neither is decoded, and the object is left as it was.
    pub(super) fn holds(&self, stored: &Stored<K>, object: &mut K) -> bool {
        let Stored::Packed(packed) = stored else { return false };
        let mut json = Vec::new();
        packed.has_lifted_fields_of(object.meta())
            && (self.encode_unchecked)(object, &mut json).is_ok()
            && Workspace::with(|workspace| packed.json(workspace) == Some(&json))
    }

    /// Does a bounded share of the upkeep of dictionaries, after `slot` was written.
    pub(super) fn after_write(&mut self, table: &mut Table<K>, slot: usize) {
        self.dictionaries.after_write(table, slot);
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
