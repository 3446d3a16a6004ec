//! The objects of one watch, by key and by index.

use kube_client::Resource;
use slab::Slab;

use super::{
    index::{Postings, Source},
    stored::{Key, Stored},
};
use crate::slot_index::{KeyHash, SlotIndex};

struct Slot<K> {
    stored: Stored<K>,
    hash: KeyHash,
    /// Whether the list under way has mentioned the object.
    seen: bool,
}

pub(super) struct Table<K> {
    slots: Slab<Slot<K>>,
    by_key: SlotIndex,
    indexes: Vec<Postings<K>>,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self { slots: Slab::new(), by_key: SlotIndex::default(), indexes: Vec::new() }
    }
}

impl<K> Table<K> {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stored<K>> {
        self.slots.iter().map(|(_, slot)| &slot.stored)
    }

    /// No slot's number is this high.
    pub(super) fn slot_limit(&self) -> usize {
        self.slots.capacity()
    }

    pub(super) fn slot(&self, id: usize) -> Option<&Stored<K>> {
        self.slots.get(id).map(|slot| &slot.stored)
    }

    /// For changing how an object is held. It must stay the same object.
    pub(super) fn slot_mut(&mut self, id: usize) -> Option<&mut Stored<K>> {
        self.slots.get_mut(id).map(|slot| &mut slot.stored)
    }
}

impl<K: Resource> Table<K> {
    fn find(&self, key: Key<'_>) -> Option<usize> {
        self.find_hashed(self.by_key.hash(key), key)
    }

    fn find_hashed(&self, hash: KeyHash, key: Key<'_>) -> Option<usize> {
        self.by_key.find(hash, |id| self.slots[id].stored.key() == key)
    }

    pub(super) fn get(&self, key: Key<'_>) -> Option<&Stored<K>> {
        self.find(key).map(|id| &self.slots[id].stored)
    }

    /// [`get`](Self::get) for a reader that tends to go in the order of storing. It looks at the slot `next` before
    /// the index, where a large table costs two cache misses, and leaves `next` behind what it found.
    pub(super) fn get_next(&self, key: Key<'_>, next: &mut usize) -> Option<&Stored<K>> {
        let is_next = self.slot(*next).is_some_and(|stored| stored.key() == key);
        let id = if is_next { *next } else { self.find(key)? };
        *next = id + 1;
        self.slot(id)
    }

    /// Puts an object under its key, and returns its slot and what was there. `decoded` is the same object, if at hand.
    pub(super) fn put(&mut self, stored: Stored<K>, decoded: Option<&K>) -> (usize, Option<Stored<K>>) {
        let key = stored.key();
        let hash = self.by_key.hash(key);
        let found = self.find_hashed(hash, key);
        let slot = Slot { stored, hash, seen: true };
        let (id, old) = match found {
            Some(id) => (id, Some(std::mem::replace(&mut self.slots[id], slot).stored)),
            None => {
                let id = self.slots.insert(slot);
                self.by_key.insert(hash, id);
                (id, None)
            }
        };
        self.indexes.retain(Postings::is_wanted);
        for index in &mut self.indexes {
            index.insert(id, &self.slots[id].stored, decoded);
        }
        (id, old)
    }

    pub(super) fn remove(&mut self, key: Key<'_>) -> Option<Stored<K>> {
        self.find(key).map(|id| self.remove_slot(id))
    }

    fn remove_slot(&mut self, id: usize) -> Stored<K> {
        let Slot { stored, hash, .. } = self.slots.remove(id);
        self.by_key.remove(hash, id);
        for index in &mut self.indexes {
            index.remove(id);
        }
        stored
    }

    pub(super) fn begin_list(&mut self) {
        for (_, slot) in &mut self.slots {
            slot.seen = false;
        }
    }

    /// Spares the object under `key` from the next sweep, if `is_same` holds for it.
    pub(super) fn keep_if(&mut self, key: Key<'_>, is_same: impl FnOnce(&Stored<K>) -> bool) -> bool {
        let Some(id) = self.find(key).filter(|id| is_same(&self.slots[*id].stored)) else { return false };
        self.slots[id].seen = true;
        true
    }

    /// Removes what the list did not mention.
    pub(super) fn sweep(&mut self) -> Vec<Stored<K>> {
        let unseen: Vec<usize> = self.slots.iter().filter(|(_, slot)| !slot.seen).map(|(id, _)| id).collect();
        unseen.into_iter().map(|id| self.remove_slot(id)).collect()
    }

    /// `None` if that index has not been built.
    pub(super) fn lookup(&self, source: &Source<K>, value: &str) -> Option<Vec<Stored<K>>> {
        let index = self.indexes.iter().find(|index| index.is_for(source))?;
        Some(index.slots(value).map(|id| self.slots[id].stored.clone()).collect())
    }

    pub(super) fn build_index(&mut self, source: &Source<K>) {
        self.indexes.retain(Postings::is_wanted);
        if self.indexes.iter().any(|index| index.is_for(source)) {
            return;
        }
        let mut index = Postings::new(source.clone());
        for (id, slot) in &self.slots {
            index.insert(id, &slot.stored, None);
        }
        self.indexes.push(index);
    }
}
