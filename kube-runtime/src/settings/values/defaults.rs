//! Gives a field its default when its value is empty and its type cannot hold an empty value.
//!
//! serde uses a default only for a key that it never sees, and tells a field's type only after it has seen the key.
//! So when an empty value is refused, the settings are read again with that key left out. Settings that can be read
//! as they stand are read once, and an empty `String`, list or `Option` stays empty.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use super::{Invalid, node::Node, path::Path};

/// The most distinct empty fields that are left out. This bounds how often the settings are read.
const MAX_OMITTED: usize = 256;

/// A field with an empty value. It is named by its type and not by its path, so that a list of a thousand structs
/// with the same empty field costs one more attempt.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EmptyField {
    /// The type name of the serde visitor that reads the struct or map.
    container: &'static str,
    key: String,
    /// A `String` refuses null and holds `""`, so the two are left out separately.
    is_null: bool,
}

impl EmptyField {
    /// `None` if `value` is not empty.
    pub(super) fn new(container: &'static str, key: &str, value: &Node) -> Option<Self> {
        value.is_empty().then(|| Self {
            container,
            key: key.to_owned(),
            is_null: matches!(value, Node::Null),
        })
    }
}

/// One attempt to read the settings: which fields it leaves out, and what it finds.
#[derive(Default)]
pub(super) struct Attempt {
    omitted: BTreeSet<EmptyField>,
    /// The empty field whose type refused it.
    refused: RefCell<Option<EmptyField>>,
    /// Empty fields that serde may have buffered, as under `#[serde(flatten)]`. It refuses those later, and does not
    /// say which.
    buffered: RefCell<BTreeSet<EmptyField>>,
    /// The values that the type had no field for.
    pub(super) ignored: RefCell<Vec<Path>>,
}

impl Attempt {
    pub(super) fn omits(&self, field: &EmptyField) -> bool {
        self.omitted.contains(field)
    }

    pub(super) fn note_refused(&self, field: EmptyField) {
        self.refused.replace(Some(field));
    }

    pub(super) fn note_buffered(&self, field: EmptyField) {
        let mut buffered = self.buffered.borrow_mut();
        if buffered.len() <= MAX_OMITTED {
            buffered.insert(field);
        }
    }
}

/// Why a field is left out.
struct Omission {
    error: Invalid,
    /// Whether it is one of several buffered fields, of which any may have caused `error`.
    is_guess: bool,
}

/// Calls `read` until it succeeds or no empty field can be the cause. Also returns the values that were ignored.
pub(super) fn read_with_defaults<T>(
    read: impl Fn(&Attempt) -> Result<T, Invalid>,
) -> (Result<T, Invalid>, Vec<Path>) {
    let mut omissions = BTreeMap::new();
    loop {
        let attempt = Attempt { omitted: omissions.keys().cloned().collect(), ..Attempt::default() };
        let error = match read(&attempt) {
            Ok(value) => {
                let (value, attempt) = restore_wrong_guesses(value, attempt, &omissions, read);
                return (Ok(value), attempt.ignored.into_inner());
            }
            Err(error) => error,
        };
        let (suspects, is_guess) = match attempt.refused.into_inner() {
            Some(field) => (BTreeSet::from([field]), false),
            None => (attempt.buffered.into_inner(), true),
        };
        if suspects.is_empty() || omissions.len() + suspects.len() > MAX_OMITTED {
            return (Err(error_to_report(error, omissions)), attempt.ignored.into_inner());
        }
        // An omitted field is never read, so each suspect is new and the loop ends.
        for field in suspects {
            omissions.insert(field, Omission { error: error.clone(), is_guess });
        }
    }
}

/// Puts back each field that was left out on a guess, if the settings can be read with it.
fn restore_wrong_guesses<T>(
    mut value: T,
    mut succeeded: Attempt,
    omissions: &BTreeMap<EmptyField, Omission>,
    read: impl Fn(&Attempt) -> Result<T, Invalid>,
) -> (T, Attempt) {
    for (field, _) in omissions.iter().filter(|(_, omission)| omission.is_guess) {
        let mut attempt = Attempt { omitted: succeeded.omitted.clone(), ..Attempt::default() };
        attempt.omitted.remove(field);
        if let Ok(with_field) = read(&attempt) {
            value = with_field;
            succeeded = attempt;
        }
    }
    (value, succeeded)
}

/// A field with no default is "missing" once it is left out. What the author must hear is that it is empty.
fn error_to_report(last: Invalid, omissions: BTreeMap<EmptyField, Omission>) -> Invalid {
    let Some(missing) = last.missing_path() else { return last };
    let cause = omissions.into_iter().find(|(field, omission)| {
        if omission.is_guess { missing.last() == Some(&field.key) } else { missing == omission.error.path() }
    });
    cause.map_or(last, |(_, omission)| omission.error)
}
