//! Finds the entries of a slab by keys that stay inside them, so that no key is held twice.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

/// The hash of a key, as one [`SlotIndex`] computes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeyHash(u32);

impl KeyHash {
    /// `HashTable` picks a bucket by the low bits of a 64-bit hash and a tag by the high ones, so both must vary.
    fn widen(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// Each slot's number is kept with its key's hash. Growing the table then need not read the slab's entries, each of
/// which would be a cache miss.
#[derive(Default)]
pub(crate) struct SlotIndex {
    table: HashTable<(KeyHash, u32)>,
    hasher: DefaultHashBuilder,
}

impl SlotIndex {
    pub(crate) fn hash(&self, key: impl Hash) -> KeyHash {
        KeyHash(self.hasher.hash_one(key) as u32)
    }

    pub(crate) fn find(&self, hash: KeyHash, has_key: impl Fn(usize) -> bool) -> Option<usize> {
        let found = self.table.find(hash.widen(), |entry| entry.0 == hash && has_key(entry.1 as usize));
        found.map(|entry| entry.1 as usize)
    }

    pub(crate) fn insert(&mut self, hash: KeyHash, slot: usize) {
        let slot = u32::try_from(slot).expect("memory runs out long before four billion objects");
        self.table.insert_unique(hash.widen(), (hash, slot), |entry| entry.0.widen());
    }

    /// Starts again with these slots, in no more room than they need. Their hashes stay valid.
    pub(crate) fn rebuild(&mut self, slots: impl ExactSizeIterator<Item = (KeyHash, usize)>) {
        self.table = HashTable::with_capacity(slots.len());
        slots.for_each(|(hash, slot)| self.insert(hash, slot));
    }

    pub(crate) fn remove(&mut self, hash: KeyHash, slot: usize) {
        if let Ok(entry) = self.table.find_entry(hash.widen(), |entry| entry.1 as usize == slot) {
            entry.remove();
        }
    }
}
