//! The difference of two JSON values, as a merge patch (RFC 7386).

use serde_json::{Map, Value};

/// The patch from one value to another, or `None` if they mean the same. A null is an absence.
pub(crate) fn merge_patch(before: &Value, after: &Value) -> Option<Value> {
    let (Value::Object(before_fields), Value::Object(after_fields)) = (before, after) else {
        return (before != after).then(|| after.clone());
    };
    let keys =
        before_fields.keys().chain(after_fields.keys().filter(|key| !before_fields.contains_key(*key)));
    let changed: Map<_, _> =
        keys.filter_map(|key| Some((key.clone(), merge_patch(&before[key], &after[key])?))).collect();
    (!changed.is_empty()).then_some(Value::Object(changed))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs() {
        let before = json!({ "same": 1, "gone": 2, "absent": null, "map": { "a": 1, "b": 2 }, "list": [1] });
        let after = json!({ "same": 1, "new": 3, "map": { "a": 1 }, "list": [1, 2] });
        let patch = json!({ "gone": null, "new": 3, "map": { "b": null }, "list": [1, 2] });
        assert_eq!(merge_patch(&before, &after), Some(patch));
        assert_eq!(merge_patch(&json!({ "same": 1, "absent": null }), &json!({ "same": 1 })), None);
        assert_eq!(merge_patch(&Value::Null, &after).as_ref(), Some(&after));
    }
}
