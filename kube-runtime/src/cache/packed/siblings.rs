//! Compresses an object against a sibling: another object of the same owners.
//!
//! The pods of a ReplicaSet, or the Jobs of a CronJob, come from one template. They have far more in common with each
//! other than with a dictionary of the whole store. So one sibling's record serves as the *base* for the others.
//!
//! A base is itself compressed against a dictionary, never against another base, so a read decompresses at most twice.
//! It is immutable, and outlives its object for as long as a record or the [`Family`] refers to it.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    dictionaries::Dictionary,
    lz4::IndexedText,
    record::{Block, Source},
    workspace::Workspace,
};

/// The sizes of an encoded object for which a base is tried. A smaller one has too little to save, and in a larger one
/// most of the base is out of LZ4's reach.
const WORTHWHILE_BYTES: RangeInclusive<usize> = 256..=32 << 10;

/// The record of a sibling that others are compressed against.
pub(super) struct Base {
    /// The whole record, which its own object shares until it changes.
    pub(super) bytes: Arc<[u8]>,
    pub(super) dictionary: Arc<Dictionary>,
}

/// What is known of the objects that have the same owners. Only the store's writer takes the lock.
pub(super) struct Family(Mutex<FamilyState>);

enum FamilyState {
    Empty,
    /// An only child gains nothing from a base, and would keep an old state of itself alive as one.
    WithoutBase,
    Based(Arc<Base>),
}

impl Default for Family {
    fn default() -> Self {
        Self(Mutex::new(FamilyState::Empty))
    }
}

impl Family {
    /// Stops offering a base that would keep an unwanted dictionary alive.
    pub(super) fn forget_base_if(&self, is_unwanted: impl FnOnce(&Arc<Dictionary>) -> bool) {
        let mut state = self.0.lock();
        if matches!(&*state, FamilyState::Based(base) if is_unwanted(&base.dictionary)) {
            *state = FamilyState::WithoutBase;
        }
    }
}

/// Chooses what each object of a store is compressed against.
#[derive(Default)]
pub(super) struct Compressor {
    /// The base that was used last, with its text. A list has siblings next to each other, as their names begin alike.
    latest: Option<(Weak<Base>, IndexedText)>,
}

impl Compressor {
    /// The record of `header` and the encoded object in `workspace`, and what it takes to decompress that.
    ///
    /// `family` is `None` for an object without owners. `may_found` says that the object is known not to be an only
    /// child, unless the family is empty.
    pub(super) fn compress(
        &mut self,
        header: &[&[u8]],
        family: Option<&Family>,
        may_found: bool,
        dictionary: &Arc<Dictionary>,
        workspace: &mut Workspace,
    ) -> Option<(Arc<[u8]>, Source)> {
        let with_dictionary = |workspace: &mut Workspace| -> Option<(Arc<[u8]>, Source)> {
            Some((
                workspace.compress(header, &dictionary.content)?.into(),
                Source::Dictionary(Arc::clone(dictionary)),
            ))
        };
        let Some(family) = family.filter(|_| WORTHWHILE_BYTES.contains(&workspace.plain_len())) else {
            return with_dictionary(workspace);
        };

        let mut state = family.0.lock();
        let becomes_base = match &*state {
            FamilyState::Empty => false,
            FamilyState::WithoutBase => may_found,
            // A new record must not keep a former dictionary alive, as the search for its users may have passed.
            FamilyState::Based(base) if !Arc::ptr_eq(&base.dictionary, dictionary) => true,
            FamilyState::Based(base) => {
                let text = self.text_of(base, workspace)?;
                // The base shows how well a sibling compresses with the dictionary. Without the margin, a base of no use
                // could stay for ever.
                let expected = Block::of(&base.bytes).0.len() * workspace.plain_len() / text.len();
                let record = workspace.compress(header, text)?;
                if Block::of(record).0.len() < expected * 7 / 8 {
                    return Some((record.into(), Source::Sibling(Arc::clone(base))));
                }
                // The template has changed, or these siblings never were alike. The next may be like this one.
                true
            }
        };
        let (bytes, source) = with_dictionary(workspace)?;
        *state = match becomes_base {
            true => FamilyState::Based(Arc::new(Base {
                bytes: Arc::clone(&bytes),
                dictionary: Arc::clone(dictionary),
            })),
            false => FamilyState::WithoutBase,
        };
        Some((bytes, source))
    }

    fn text_of(&mut self, base: &Arc<Base>, workspace: &mut Workspace) -> Option<&IndexedText> {
        if self.latest.as_ref().is_none_or(|(latest, _)| latest.as_ptr() != Arc::as_ptr(base)) {
            let text = workspace.decompress_base(Block::of(&base.bytes), base.dictionary.content.text())?;
            self.latest = Some((Arc::downgrade(base), IndexedText::new(text.into())));
        }
        self.latest.as_ref().map(|(_, text)| text)
    }
}
