//! The objects of one watch, by key and by index.
//!
//! A list works in place, by mark and sweep: it marks each object that it mentions, and its end removes the others. So
//! there are never two copies of a cache.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube_client::{Resource, error::DecodeError};
use slab::Slab;

use super::{
    Stored,
    copies::{Copies, CopyState, Demand, Read},
    index::{IndexBuild, IndexSource, Postings},
    packed::{Record, Records},
    slot_index::{KeyHash, SlotIndex},
};
use crate::object::{ObjectKey, OwnedKey};

/// A table with room for no more than this many objects is not worth compacting.
const SMALL_CAPACITY: usize = 64;

/// A hash of the bytes in which an object arrived. After a restore of the server, another state of an object can have
/// a resourceVersion that is already cached, and only this tells them apart.
pub(super) type Checksum = u32;

struct Slot<K> {
    stored: Stored<K>,
    checksum: Checksum,
    /// Whether the list under way has mentioned the object.
    listed: bool,
    demand: Demand,
}

struct Undecodable {
    error: Arc<DecodeError>,
    listed: bool,
}

/// What the server holds under a key, as far as the cache knows.
pub(crate) enum Current<K> {
    Object(Stored<K>),
    /// The table may hold an earlier state.
    Undecodable(Arc<DecodeError>),
}

pub(super) struct Table<K> {
    slots: Slab<Slot<K>>,
    by_key: SlotIndex,
    copies: Copies<K>,
    indexes: Vec<Postings<K>>,
    undecodable: BTreeMap<OwnedKey, Undecodable>,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self {
            slots: Slab::new(),
            by_key: SlotIndex::default(),
            copies: Copies::default(),
            indexes: Vec::new(),
            undecodable: BTreeMap::new(),
        }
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

    /// What a slot holds, or else its decoded copy, which this counts as read.
    fn readable(&self, id: usize) -> Stored<K> {
        self.copy_or_slot(id, self.copies.read(id))
    }

    fn copy_or_slot(&self, id: usize, copy: Option<&Arc<K>>) -> Stored<K> {
        copy.cloned().map_or_else(|| self.slots[id].stored.clone(), Stored::Decoded)
    }

    /// The objects that pass `filter`, for a program's read.
    pub(super) fn read_all(&self, filter: impl Fn(&Stored<K>) -> bool) -> Vec<Stored<K>> {
        self.slots.iter().filter(|(_, slot)| filter(&slot.stored)).map(|(id, _)| self.readable(id)).collect()
    }

    pub(super) fn sweep_copies(&mut self) -> Vec<Arc<K>> {
        self.copies.sweep()
    }

    pub(super) fn drop_copies(&mut self) {
        self.copies = Copies::default();
    }

    /// What each slot holds.
    pub(super) fn snapshot(&self) -> Vec<Option<Stored<K>>> {
        (0..self.slot_limit()).map(|id| self.slot(id).cloned()).collect()
    }

    pub(super) fn undecodable_keys(&self) -> impl ExactSizeIterator<Item = &OwnedKey> {
        self.undecodable.keys()
    }

    pub(super) fn undecodable(&self, key: ObjectKey<'_>) -> Option<&Arc<DecodeError>> {
        // Most tables have none, and are spared the copy of the key.
        if self.undecodable.is_empty() {
            return None;
        }
        self.undecodable.get(&OwnedKey::new(key)).map(|entry| &entry.error)
    }

    pub(super) fn mark_undecodable(&mut self, key: OwnedKey, error: Arc<DecodeError>) {
        self.undecodable.insert(key, Undecodable { error, listed: true });
    }

    /// Returns the key if it was marked.
    pub(super) fn unmark_undecodable(&mut self, key: ObjectKey<'_>) -> Option<OwnedKey> {
        self.undecodable(key)?;
        self.undecodable.remove_entry(&OwnedKey::new(key)).map(|(key, _)| key)
    }
}

impl<K> Records for Table<K> {
    fn len(&self) -> usize {
        Table::len(self)
    }

    fn slot_limit(&self) -> usize {
        Table::slot_limit(self)
    }

    fn record(&self, slot: usize) -> Option<&Record> {
        self.slot(slot)?.record()
    }

    fn record_mut(&mut self, slot: usize) -> Option<&mut Record> {
        match &mut self.slots.get_mut(slot)?.stored {
            Stored::Decoded(_) => None,
            Stored::Packed(packed) => Some(&mut packed.record),
        }
    }
}

impl<K: Resource> Table<K> {
    fn find(&self, key: ObjectKey<'_>) -> Option<usize> {
        self.find_hashed(self.by_key.hash(key), key)
    }

    fn find_hashed(&self, hash: KeyHash, key: ObjectKey<'_>) -> Option<usize> {
        self.by_key.find(hash, |id| self.slots[id].stored.key() == key)
    }

    pub(super) fn get(&self, key: ObjectKey<'_>) -> Option<&Stored<K>> {
        self.find(key).map(|id| &self.slots[id].stored)
    }

    /// [`get`](Self::get) for a program's read.
    pub(super) fn read(&self, key: ObjectKey<'_>) -> Option<Stored<K>> {
        self.find(key).map(|id| self.readable(id))
    }

    /// The slot that holds this very state of an object, unless it has been replaced since it was read.
    fn slot_of(&self, stored: &Stored<K>) -> Option<usize> {
        self.find(stored.key()).filter(|&id| self.slots[id].stored.is_clone_of(stored))
    }

    /// Counts a program's read of a packed object, and says what the table has for it.
    pub(super) fn note_read(&self, stored: &Stored<K>, read: Read, age: Duration) -> CopyState<K> {
        let Some(id) = self.slot_of(stored) else { return CopyState::Unearned };
        match self.copies.read(id) {
            Some(copy) => CopyState::Kept(Arc::clone(copy)),
            None if self.slots[id].demand.note(read, age) => CopyState::Earned,
            None => CopyState::Unearned,
        }
    }

    /// Makes `object`, or the copy that readers already know, all that is kept of a packed object.
    pub(super) fn keep_decoded(&mut self, packed: &Stored<K>, object: Arc<K>) {
        if let Some(id) = self.slot_of(packed) {
            self.slots[id].stored = Stored::Decoded(self.copies.remove(id).unwrap_or(object));
        }
    }

    pub(super) fn keep_copy(&mut self, stored: &Stored<K>, object: &Arc<K>) {
        if let Some(id) = self.slot_of(stored) {
            self.copies.insert(id, Arc::clone(object));
        }
    }

    /// For a reader that tends to go in the order of storing. It looks at `next_slot` before the index, where a large
    /// table costs two cache misses, and leaves `next_slot` behind what it found.
    pub(super) fn current(&self, key: ObjectKey<'_>, next_slot: &mut usize) -> Option<Current<K>> {
        if let Some(error) = self.undecodable(key) {
            return Some(Current::Undecodable(Arc::clone(error)));
        }
        let is_next = self.slot(*next_slot).is_some_and(|stored| stored.key() == key);
        let id = if is_next { *next_slot } else { self.find(key)? };
        *next_slot = id + 1;
        Some(Current::Object(self.copy_or_slot(id, self.copies.peek(id))))
    }

    /// Puts an object under its key, and returns its slot and what was there. `decoded` is the same object, if at hand.
    pub(super) fn put(
        &mut self,
        stored: Stored<K>,
        checksum: Checksum,
        decoded: Option<&K>,
    ) -> (usize, Option<Stored<K>>) {
        let key = stored.key();
        let hash = self.by_key.hash(key);
        let found = self.find_hashed(hash, key);
        let slot = Slot { stored, checksum, listed: true, demand: Demand::default() };
        let (id, old) = match found {
            Some(id) => {
                self.copies.remove(id);
                (id, Some(std::mem::replace(&mut self.slots[id], slot).stored))
            }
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

    pub(super) fn remove(&mut self, key: ObjectKey<'_>) -> Option<Stored<K>> {
        self.find(key).map(|id| self.remove_slot(id))
    }

    fn remove_slot(&mut self, id: usize) -> Stored<K> {
        let Slot { stored, .. } = self.slots.remove(id);
        self.by_key.remove(self.by_key.hash(stored.key()), id);
        self.copies.remove(id);
        for index in &mut self.indexes {
            index.remove(id);
        }
        stored
    }

    /// Gives back the room of a table that has shrunk to a quarter, and returns whether it did. Slots are renumbered.
    pub(super) fn compact(&mut self) -> bool {
        if self.slots.capacity() <= SMALL_CAPACITY.max(4 * self.slots.len()) {
            return false;
        }
        self.drop_copies();
        self.slots.compact(|_, from, to| {
            self.indexes.iter_mut().for_each(|index| index.renumber(from, to));
            true
        });
        self.slots.shrink_to_fit();
        let hashes = self.slots.iter().map(|(id, slot)| (self.by_key.hash(slot.stored.key()), id));
        self.by_key.rebuild(Vec::from_iter(hashes).into_iter());
        self.indexes.iter_mut().for_each(Postings::shrink_to_fit);
        true
    }

    pub(super) fn begin_list(&mut self) {
        for (_, slot) in &mut self.slots {
            slot.listed = false;
        }
        for entry in self.undecodable.values_mut() {
            entry.listed = false;
        }
    }

    /// Spares the object under `key` from the next sweep, if `is_same` holds for it. Returns whether it does.
    pub(super) fn keep_if(
        &mut self,
        key: ObjectKey<'_>,
        is_same: impl FnOnce(&Stored<K>, Checksum) -> bool,
    ) -> bool {
        let Some(slot) = self.find(key).map(|id| &mut self.slots[id]) else { return false };
        let is_kept = is_same(&slot.stored, slot.checksum);
        slot.listed |= is_kept;
        is_kept
    }

    /// Removes the objects that the list did not mention.
    pub(super) fn sweep(&mut self) -> Vec<Stored<K>> {
        let unlisted: Vec<usize> =
            self.slots.iter().filter(|(_, slot)| !slot.listed).map(|(id, _)| id).collect();
        unlisted.into_iter().map(|id| self.remove_slot(id)).collect()
    }

    /// Forgets the undecodable objects that the list did not mention.
    pub(super) fn sweep_undecodable(&mut self) -> Vec<OwnedKey> {
        self.undecodable.extract_if(.., |_, entry| !entry.listed).map(|(key, _)| key).collect()
    }

    pub(super) fn has_index_function(&self) -> bool {
        self.indexes.iter().any(|index| !index.is_for(&IndexSource::OwnerUids))
    }

    pub(super) fn has_index(&self, source: &IndexSource<K>) -> bool {
        self.indexes.iter().any(|index| index.is_for(source))
    }

    /// `None` if that index has not been built.
    pub(super) fn lookup(&self, source: &IndexSource<K>, value: &str) -> Option<Vec<Stored<K>>> {
        let index = self.indexes.iter().find(|index| index.is_for(source))?;
        Some(index.slots(value).map(|id| self.slots[id].stored.clone()).collect())
    }

    /// How many objects [`lookup`](Self::lookup) would give.
    pub(super) fn count(&self, source: &IndexSource<K>, value: &str) -> Option<usize> {
        Some(self.indexes.iter().find(|index| index.is_for(source))?.count(value))
    }

    /// Brings an index up to date, and keeps it so from now on.
    pub(super) fn install_index(&mut self, build: IndexBuild<K>) {
        self.indexes.retain(Postings::is_wanted);
        if !self.has_index(build.source()) {
            let index = build.finish(self.slot_limit(), |id| self.slot(id));
            self.indexes.push(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube_client::core::ObjectMeta;

    use crate::{cache::packed::tests::Writer, watcher::Event};

    fn object(number: usize) -> ConfigMap {
        let metadata = ObjectMeta { name: Some(number.to_string()), ..Default::default() };
        ConfigMap { metadata, ..Default::default() }
    }

    #[test]
    fn a_table_gives_back_its_room_after_deletions_and_after_a_sweep() {
        const FULL: usize = 10_000;
        let remains = || FULL - 10..FULL;
        let deletions = || (0..FULL - 10).map(object).map(Event::Delete).collect();
        let relist = || {
            let listed = remains().map(object).map(Event::InitApply);
            [Event::Init].into_iter().chain(listed).chain([Event::InitDone]).collect()
        };
        let shrinkings: [&dyn Fn() -> Vec<Event<ConfigMap>>; 2] = [&deletions, &relist];
        for (shrinking, is_packed) in shrinkings.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let mut writer = Writer::new(is_packed);
            for event in (0..FULL).map(object).map(Event::Apply).chain(shrinking()) {
                writer.apply(&event);
            }
            writer.0.cache().read(|table| {
                assert!(table.slots.capacity() <= super::SMALL_CAPACITY, "{}", table.slots.capacity());
                for number in remains() {
                    assert!(table.get((None, &number.to_string())).is_some());
                }
            });
        }
    }
}
