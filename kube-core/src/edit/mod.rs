//! Carries an edit of a typed value over to the JSON that the value was decoded from. Shared with the other crates.
//!
//! There are three documents. `raw` is what the server sent. `before` is the typed value as it serializes: it lacks the
//! fields that the type does not know, and may have others, such as serde's defaults. `after` is the same after the edit.
//! The patch applies to `raw`, and touches only what differs between the other two.
//!
//! Recursion is bounded, as serde_json parses no more than 128 levels.

mod pairing;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use json_patch::{
    AddOperation, MoveOperation, PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf,
};
use serde_json::{Map, Value};

/// `raw` with the edit.
pub fn apply(raw: &Value, before: &Value, after: &Value) -> Value {
    let mut edited = raw.clone();
    json_patch::patch_unsafe(&mut edited, &patch(raw, before, after)).expect("the patch was made for `raw`");
    edited
}

/// The operations that make the edit in `raw`.
pub fn patch(raw: &Value, before: &Value, after: &Value) -> Vec<PatchOperation> {
    let mut patch = Vec::new();
    carry_over(&PointerBuf::root(), raw, before, after, &mut patch);
    patch
}

fn carry_over(
    path: &PointerBuf,
    raw: &Value,
    before: &Value,
    after: &Value,
    patch: &mut Vec<PatchOperation>,
) {
    if after == before || after == raw {
        return;
    }
    // `before` is null where the type skips an empty struct or map, whose unknown fields `raw` may still hold.
    match (raw, before, after) {
        (Value::Object(raw), Value::Object(before), Value::Object(after)) => {
            carry_over_fields(path, raw, before, after, patch);
        }
        (Value::Object(raw), Value::Null, Value::Object(after)) => {
            carry_over_fields(path, raw, &Map::new(), after, patch);
        }
        (Value::Array(raw), Value::Array(before), Value::Array(after)) => {
            carry_over_items(path, raw, before, after, patch);
        }
        _ => {
            patch.push(PatchOperation::Replace(ReplaceOperation { path: path.clone(), value: after.clone() }))
        }
    }
}

fn carry_over_fields(
    path: &PointerBuf,
    raw: &Map<String, Value>,
    before: &Map<String, Value>,
    after: &Map<String, Value>,
    patch: &mut Vec<PatchOperation>,
) {
    for name in before.keys().filter(|&name| raw.contains_key(name) && !after.contains_key(name)) {
        patch.push(PatchOperation::Remove(RemoveOperation { path: path.with_trailing_token(name.as_str()) }));
    }
    for (name, value) in after.iter().filter(|&(name, value)| before.get(name) != Some(value)) {
        let path = path.with_trailing_token(name.as_str());
        match raw.get(name) {
            Some(raw) => carry_over(&path, raw, before.get(name).unwrap_or(&Value::Null), value, patch),
            // Whole, even if serde had supplied most of it: a part might not decode, or get other defaults.
            None => patch.push(PatchOperation::Add(AddOperation { path, value: value.clone() })),
        }
    }
}

fn carry_over_items(
    path: &PointerBuf,
    raw: &[Value],
    before: &[Value],
    after: &[Value],
    patch: &mut Vec<PatchOperation>,
) {
    // A type may keep its items in another order than the JSON had, as a set does.
    let raw_of_before = pairing::origins(raw, before);
    let origin = |before_index: Option<usize>| Some((raw_of_before[before_index?]?, before_index?));
    let origins: Vec<Option<(usize, usize)>> =
        pairing::origins(before, after).into_iter().map(origin).collect();
    let at = |index: usize| path.with_trailing_token(index);

    let mut is_kept = vec![false; raw.len()];
    origins.iter().flatten().for_each(|&(raw_index, _)| is_kept[raw_index] = true);
    for index in (0..raw.len()).rev().filter(|&index| !is_kept[index]) {
        patch.push(PatchOperation::Remove(RemoveOperation { path: at(index) }));
    }

    // At each step the patched list is `after[..index]`, followed by these items of `raw`, which stay in order.
    let mut waiting: VecDeque<usize> = (0..raw.len()).filter(|&index| is_kept[index]).collect();
    for (index, (value, origin)) in after.iter().zip(origins).enumerate() {
        let Some((raw_index, before_index)) = origin else {
            patch.push(PatchOperation::Add(AddOperation { path: at(index), value: value.clone() }));
            continue;
        };
        let offset = waiting.partition_point(|&waiting| waiting < raw_index);
        waiting.remove(offset);
        if offset > 0 {
            patch.push(PatchOperation::Move(MoveOperation { from: at(index + offset), path: at(index) }));
        }
        carry_over(&at(index), &raw[raw_index], &before[before_index], value, patch);
    }
}
