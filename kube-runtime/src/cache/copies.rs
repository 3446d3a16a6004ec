//! Decoded copies of the packed objects that a program reads often.
//!
//! A copy takes some thirty times the memory of its packed object, and spares each read the decoding. So it is made once
//! the reads of one state of an object have cost about what a decoded cache pays for each object, and it goes when
//! nobody reads it any more. Only the program's own reads of a store count: a controller that polls every object
//! would otherwise decode its whole cache.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU16, Ordering::Relaxed},
    },
    time::Duration,
};

use hashbrown::HashMap;

use super::packed::Record;

/// Reads are counted within one period, and a copy is dropped after a whole one without a read.
pub(super) const PERIOD: Duration = Duration::from_secs(60);
/// The weight of the reads that earn a copy.
const WORTH_A_COPY: u8 = 4;

/// How a program reads a store.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Read {
    /// By key, label or index.
    Lookup,
    /// Of one object after another, which a program that does it twice will go on doing.
    Scan,
    /// Of all objects at once. They are then all in memory anyway.
    Whole,
}

impl Read {
    fn weight(self) -> u8 {
        match self {
            Self::Lookup => 1,
            Self::Scan => WORTH_A_COPY / 2,
            Self::Whole => WORTH_A_COPY,
        }
    }
}

/// The weight of an object's reads, and the low byte of the number of their period.
///
/// Readers hold only the read lock, and two of them may count as one.
#[derive(Default)]
pub(super) struct Demand(AtomicU16);

impl Demand {
    /// Counts a read in a cache of this age, and returns whether the object has earned a copy.
    pub(super) fn note(&self, read: Read, age: Duration) -> bool {
        let [period, ..] = (age.as_secs() / PERIOD.as_secs()).to_le_bytes();
        let [counted_period, counted] = self.0.load(Relaxed).to_le_bytes();
        let earlier = if counted_period == period { counted } else { 0 };
        let weight = earlier.saturating_add(read.weight());
        self.0.store(u16::from_le_bytes([period, weight]), Relaxed);
        weight >= WORTH_A_COPY
    }
}

pub(super) enum CopyState<K> {
    Kept(Arc<K>),
    /// The reader who decodes the object is to leave a copy.
    Earned,
    Unearned,
}

/// By the numbers of the table's slots. The table removes a copy whenever its slot gets another state.
pub(super) struct Copies<K>(HashMap<usize, DecodedCopy<K>>);

struct DecodedCopy<K> {
    object: Arc<K>,
    /// Since the last sweep.
    was_read: AtomicBool,
}

impl<K> Default for Copies<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K> Copies<K> {
    /// For the library's own reads, which keep no copy alive.
    pub(super) fn peek(&self, slot: usize) -> Option<&Arc<K>> {
        self.0.get(&slot).map(|copy| &copy.object)
    }

    pub(super) fn read(&self, slot: usize) -> Option<&Arc<K>> {
        let copy = self.0.get(&slot)?;
        copy.was_read.store(true, Relaxed);
        Some(&copy.object)
    }

    pub(super) fn insert(&mut self, slot: usize, object: Arc<K>) {
        self.0.insert(slot, DecodedCopy { object, was_read: AtomicBool::new(true) });
    }

    pub(super) fn remove(&mut self, slot: usize) -> Option<Arc<K>> {
        self.0.remove(&slot).map(|copy| copy.object)
    }

    /// Takes out the copies that nobody has read since the last sweep. The caller frees them, with no lock held.
    pub(super) fn sweep(&mut self) -> Vec<Arc<K>> {
        let unread = self.0.extract_if(|_, copy| !std::mem::take(copy.was_read.get_mut()));
        let unread = unread.map(|(_, copy)| copy.object).collect();
        self.0.shrink_to_fit();
        unread
    }
}

/// The objects that reconciles are holding, which a read of the store need not decode again.
pub(super) struct Loans<K> {
    /// By [`Record::address`]. Each entry holds its record, so that no other can get that address.
    objects: HashMap<usize, (Record, Weak<K>)>,
    purge_at: usize,
}

impl<K> Default for Loans<K> {
    fn default() -> Self {
        Self { objects: HashMap::new(), purge_at: 0 }
    }
}

impl<K> Loans<K> {
    pub(super) fn get(&self, record: &Record) -> Option<Arc<K>> {
        self.objects.get(&record.address())?.1.upgrade()
    }

    pub(super) fn insert(&mut self, record: Record, object: &Arc<K>) {
        if self.objects.len() >= self.purge_at {
            self.purge();
        }
        self.objects.insert(record.address(), (record, Arc::downgrade(object)));
    }

    /// Even a weak reference keeps the allocation of an object's outermost struct.
    pub(super) fn purge(&mut self) {
        self.objects.retain(|_, (_, object)| object.strong_count() > 0);
        self.purge_at = 2 * self.objects.len();
        if self.objects.is_empty() {
            self.objects.shrink_to_fit();
        }
    }
}
