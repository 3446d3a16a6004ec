//! Makes one table of several releases, since a client does not know which of them answers.

use std::collections::btree_map::Entry;

use crate::model::{Field, Kinds, Message, StaysOnJson, Type};

/// The path of a field to which two releases give different meanings.
struct Conflict {
    path: String,
}

/// Each kind with the fields of all releases, which come oldest first.
pub(crate) fn releases(releases: Vec<Kinds>) -> Kinds {
    let mut kinds = Kinds::new();
    for (name, newer) in releases.into_iter().flatten() {
        let merged = match kinds.remove(&name) {
            Some(older) => older.and_then(|older| {
                merge_messages(older, newer?).map_err(|conflict| StaysOnJson::Conflict(conflict.path))
            }),
            None => newer,
        };
        kinds.insert(name, merged);
    }
    kinds
}

fn merge_messages(older: Message, mut newer: Message) -> Result<Message, Conflict> {
    for (number, older) in older.fields {
        let merged = match newer.fields.entry(number) {
            Entry::Occupied(newer) => merge_fields(older, newer.remove())?,
            Entry::Vacant(_) => older,
        };
        newer.fields.insert(number, merged);
    }
    Ok(newer)
}

fn merge_fields(older: Field, newer: Field) -> Result<Field, Conflict> {
    let conflict = Conflict { path: older.name.clone() };
    if older.name != newer.name || older.form != newer.form {
        return Err(conflict);
    }
    let value = match (older.value, newer.value) {
        (Type::Leaf(older), Type::Leaf(newer)) if older == newer => Type::Leaf(newer),
        (Type::Message(inner_older), Type::Message(inner_newer)) => Type::Message(
            merge_messages(inner_older, inner_newer)
                .map_err(|inner| Conflict { path: format!("{}.{}", older.name, inner.path) })?,
        ),
        _ => return Err(conflict),
    };
    Ok(Field { value, ..newer })
}
