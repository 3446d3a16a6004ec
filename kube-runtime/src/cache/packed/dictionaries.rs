//! When a store takes a new dictionary, and how it gets rid of old ones.
//!
//! Writes are counted in rounds. At the end of each, a candidate is made of objects from early in the round and tried
//! on objects from late in it. It is adopted if it saves more than it costs, so a small store or one of random data
//! has no dictionary at all. A round grows with the store, which keeps the upkeep per write constant.

use std::sync::{Arc, Weak};

use super::{Record, lz4::IndexedText, siblings::Compressor, workspace::Workspace};

/// The dictionaries that a store's objects use. There is one more while an old one is being retired.
pub(super) const MAX_DICTIONARIES: usize = 4;
pub(super) const MAX_DICTIONARY_BYTES: usize = 32 << 10;
/// Objects sampled in a round. A candidate is made of the first two thirds.
const SAMPLES: usize = 24;
/// Rounds double in length from the first number of writes to the second. Only a large store's grow further.
const FIRST_ROUND: usize = 48;
pub(super) const SETTLED_ROUND: usize = 768;
/// Slots that each write searches for objects of retiring dictionaries.
const SLOTS_PER_WRITE: usize = 16;

pub(super) struct Dictionary {
    pub(super) content: IndexedText,
}

/// The slots of a store's table.
pub(in crate::cache) trait Records {
    fn len(&self) -> usize;

    /// No slot's number is this high.
    fn slot_limit(&self) -> usize;

    /// `None` if the slot is empty, or its object is kept decoded.
    fn record(&self, slot: usize) -> Option<&Record>;

    /// For changing how an object is packed. It must stay the same object.
    fn record_mut(&mut self, slot: usize) -> Option<&mut Record>;
}

pub(super) struct Dictionaries {
    current: Arc<Dictionary>,
    /// Each is freed with the last object that uses it.
    former: Vec<Weak<Dictionary>>,
    retiring: Vec<Weak<Dictionary>>,
    /// The next slot to search for objects of `retiring`.
    cursor: usize,
    shortest_round: usize,
    /// Writes from one sample to the next, and those still to come before the next.
    stride: usize,
    countdown: usize,
    /// The slots that were sampled. Holding the objects instead would keep their dictionaries alive.
    samples: Vec<usize>,
}

impl Dictionaries {
    pub(super) fn new() -> Self {
        Self {
            current: Arc::new(Dictionary { content: IndexedText::default() }),
            former: Vec::new(),
            retiring: Vec::new(),
            cursor: 0,
            shortest_round: FIRST_ROUND,
            stride: FIRST_ROUND / SAMPLES,
            countdown: 0,
            samples: Vec::new(),
        }
    }

    pub(super) fn current(&self) -> &Arc<Dictionary> {
        &self.current
    }

    pub(super) fn after_write(&mut self, table: &mut dyn Records, slot: usize, compressor: &mut Compressor) {
        if !self.retiring.is_empty() {
            self.repack_some(table, compressor);
        } else if sample_in(table, slot).is_none() {
            // The write says nothing of the dictionary.
        } else if self.countdown > 1 {
            self.countdown -= 1;
        } else {
            self.countdown = self.stride;
            self.samples.push(slot);
            if self.samples.len() == SAMPLES {
                self.end_round(table);
            }
        }
    }

    /// Slots have new numbers, so the search for objects of retiring dictionaries starts again.
    pub(super) fn after_compaction(&mut self) {
        self.cursor = 0;
    }

    fn end_round(&mut self, table: &dyn Records) {
        let mut slots = std::mem::take(&mut self.samples);
        // An object that was sampled twice would compress against its own copy, and flatter the candidate.
        let mut distinct = hashbrown::HashSet::new();
        slots.retain(|slot| distinct.insert(*slot));
        let samples: Vec<_> = slots.into_iter().filter_map(|slot| sample_in(table, slot)).collect();
        if let Some(better) = Workspace::with(|workspace| self.improve(&samples, table.len(), workspace)) {
            let replaced = std::mem::replace(&mut self.current, better);
            self.former.push(Arc::downgrade(&replaced));
        }

        // Each record or base that was compressed against a dictionary holds it, so the strong count says how many
        // use it, leaving out the siblings behind each base. The most used ones stay.
        self.former.retain(|dictionary| dictionary.strong_count() > 0);
        self.former.sort_by_cached_key(|dictionary| std::cmp::Reverse(dictionary.strong_count()));
        let earns_its_keep = |dictionary: &&Weak<Dictionary>| {
            dictionary.strong_count() > table.len() / 16
                && dictionary.upgrade().is_some_and(|dictionary| !dictionary.content.is_empty())
        };
        let kept: Vec<_> =
            self.former.iter().filter(earns_its_keep).take(MAX_DICTIONARIES - 1).cloned().collect();
        self.retiring = std::mem::replace(&mut self.former, kept);
        self.retiring.retain(|dictionary| !self.former.iter().any(|kept| kept.ptr_eq(dictionary)));
        self.cursor = 0;

        self.shortest_round = (2 * self.shortest_round).min(SETTLED_ROUND);
        self.stride = self.shortest_round.max(table.len() / 4) / SAMPLES;
    }

    /// A dictionary that is clearly better than the current one for a store of `objects` like `samples`.
    fn improve(
        &self,
        samples: &[&Record],
        objects: usize,
        workspace: &mut Workspace,
    ) -> Option<Arc<Dictionary>> {
        let (early, late) = samples.split_at(samples.len() * 2 / 3);
        let before: usize = late.iter().map(|sample| sample.size()).sum();
        // What all objects together take now. A dictionary gets a small share of that.
        let total = before.checked_div(late.len())? * objects;
        let room = (total / 4).min(MAX_DICTIONARY_BYTES);
        let mut content = Vec::with_capacity(room);
        for sample in early.iter().rev() {
            if content.len() < room {
                let plain = sample.plain(workspace)?;
                content.extend_from_slice(&plain[..plain.len().min(room - content.len())]);
            }
        }
        let candidate = Arc::new(Dictionary { content: IndexedText::new(content.into()) });
        let sizes = late.iter().map(|sample| sample.size_with(&candidate, workspace));
        let saved = before.checked_sub(sizes.sum::<Option<usize>>()?)?;
        (saved > before / 8 && saved / late.len() * objects > candidate.content.len()).then_some(candidate)
    }

    fn repack_some(&mut self, table: &mut dyn Records, compressor: &mut Compressor) {
        let is_retiring = |dictionary: &Arc<Dictionary>| {
            self.retiring.iter().any(|old| old.as_ptr() == Arc::as_ptr(dictionary))
        };
        for slot in self.cursor..self.cursor + SLOTS_PER_WRITE {
            let Some(packed) = table.record_mut(slot) else { continue };
            if let Some(family) = packed.shared().family() {
                family.forget_base_if(is_retiring);
            }
            if is_retiring(packed.dictionary())
                && let Some(repacked) =
                    Workspace::with(|workspace| packed.repack(&self.current, compressor, workspace))
            {
                *packed = repacked;
            }
        }
        self.cursor += SLOTS_PER_WRITE;
        // What is left after a whole pass is held by subscribers, who let go of it as they catch up.
        self.retiring.retain(|dictionary| dictionary.strong_count() > 0 && self.cursor < table.slot_limit());
    }
}

/// The record in a slot, if its size shows how good a dictionary is.
fn sample_in(table: &dyn Records, slot: usize) -> Option<&Record> {
    table.record(slot).filter(|record| record.uses_dictionary_alone())
}
