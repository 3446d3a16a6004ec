//! Finds the entries of a slab by keys that stay inside them, so that no key is held twice.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

/// The hash of a key, as one [`SlotIndex`] computes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct KeyHash(u32);

impl KeyHash {
    /// The table takes bits from both ends.
    fn widen(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// Each slot's number is kept with its hash, so that growing reads no entry. Those would all be cache misses.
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

    pub(crate) fn remove(&mut self, hash: KeyHash, slot: usize) {
        if let Ok(entry) = self.table.find_entry(hash.widen(), |entry| entry.1 as usize == slot) {
            entry.remove();
        }
    }
}
