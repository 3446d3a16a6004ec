//! Objects kept as compressed JSON, beside the few fields that a store needs at hand.

mod dictionaries;
mod fingerprint;
mod json;
mod lifted;
mod lz4;
mod record;
mod shared;
#[cfg(test)]
mod tests;
mod workspace;

use std::sync::Arc;

use kube_client::Resource;
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::record::Packed;
use self::{dictionaries::Dictionaries, json::Refusal, shared::Interner, workspace::Workspace};
use super::{stored::Stored, table::Table};

/// Packs the objects of one store.
pub(crate) struct Packer<K> {
    encode: fn(&mut K, &mut Vec<u8>) -> Result<(), Refusal>,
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
                _ => self.interner.intern(meta).ok_or(Refusal::Unusual)?,
            };
            Packed::new(meta, shared, self.dictionaries.current(), workspace).ok_or(Refusal::Unusual)
        });
        if let Err(cause) = &packed
            && !std::mem::replace(&mut self.warned, true)
        {
            let (kind, name) = (std::any::type_name::<K>(), object.meta().name.as_deref());
            tracing::warn!(kind, name, %cause, "a packed store keeps this object and any like it decoded");
        }
        packed.ok()
    }

    /// Does a bounded share of the upkeep of dictionaries, after `slot` was written.
    pub(super) fn after_write(&mut self, table: &mut Table<K>, slot: usize) {
        self.dictionaries.after_write(table, slot);
    }

    pub(super) fn note_removals(&mut self, objects: usize) {
        self.interner.note_changes(objects);
    }
}
