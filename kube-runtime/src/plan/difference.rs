//! The fields in which two states of an object differ, as a plan shows them.

use std::collections::BTreeSet;

use json_patch::jsonptr::PointerBuf;
use serde_json::Value;

use super::FieldChange;
use crate::{clusters::owner::RECORD_PREFIX, reconcile::pass::MARK};

/// They name the object, or the server keeps them.
const NO_CONTENT: [&str; 9] = [
    "/apiVersion",
    "/kind",
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/managedFields",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/resourceVersion",
    "/metadata/uid",
];
const ANNOTATIONS: &str = "/metadata/annotations";
/// Annotations count, since `kubectl apply` copies a Secret's data into one.
const SECRET_PARTS: [&str; 3] = ["/data", "/stringData", ANNOTATIONS];
const HIDDEN: &str = "(hidden)";

/// A null is an absence. Lists of one length are compared item by item, and others as a whole.
pub(super) fn between(before: &Value, after: &Value, is_secret: bool) -> Vec<FieldChange> {
    let mut fields = Vec::new();
    collect(&mut PointerBuf::new(), before, after, &mut fields);
    let is_hidden = |field: &&mut FieldChange| SECRET_PARTS.iter().any(|part| field.path.starts_with(part));
    for field in fields.iter_mut().filter(|field| is_secret && is_hidden(field)) {
        field.before.iter_mut().chain(&mut field.after).for_each(|value| *value = HIDDEN.into());
    }
    fields
}

fn collect(path: &mut PointerBuf, before: &Value, after: &Value, fields: &mut Vec<FieldChange>) {
    if before == after || NO_CONTENT.contains(&path.as_str()) {
        return;
    }
    let keys = |value| Value::as_object(value).into_iter().flat_map(|fields| fields.keys());
    match (before, after) {
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null)
            if keys(before).chain(keys(after)).next().is_some() =>
        {
            for key in BTreeSet::from_iter(keys(before).chain(keys(after))) {
                if path.as_str() != ANNOTATIONS || !(key == MARK || key.starts_with(RECORD_PREFIX)) {
                    path.push_back(key.as_str());
                    collect(path, &before[key], &after[key], fields);
                    path.pop_back();
                }
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                path.push_back(index);
                collect(path, old, new, fields);
                path.pop_back();
            }
        }
        _ => {
            let [before, after] = [before, after].map(|value| (!value.is_null()).then(|| value.clone()));
            fields.push(FieldChange { path: path.to_string(), before, after });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(before: Value, after: Value, is_secret: bool) -> Vec<String> {
        let line =
            |field: FieldChange| format!("{} {} {}", field.path, json!(field.before), json!(field.after));
        between(&before, &after, is_secret).into_iter().map(line).collect()
    }

    #[test]
    fn only_content_counts() {
        let before =
            json!({ "metadata": { "generation": 1 }, "spec": { "a/b": [1, 2], "c": [1], "d": { "e": 1 } } });
        let after = json!({
            "metadata": { "generation": 2, "annotations": { MARK: "new", "children.kube-runtime/x": "new" } },
            "spec": { "a/b": [1, 3], "c": [1, 2], "emptyDir": {} },
        });
        let expected =
            ["/spec/a~1b/1 2 3", "/spec/c [1] [1,2]", "/spec/d/e 1 null", "/spec/emptyDir null {}"];
        assert_eq!(lines(before, after, false), expected);
    }

    #[test]
    fn a_secret_shows_which_keys_differ_and_no_value() {
        let before =
            json!({ "data": { "a": "old", "same": "x" }, "metadata": { "annotations": { "copy": "old" } } });
        let after =
            json!({ "data": { "a": "new", "same": "x" }, "stringData": { "b": "new" }, "type": "Opaque" });
        let expected = [
            r#"/data/a "(hidden)" "(hidden)""#,
            r#"/metadata/annotations/copy "(hidden)" null"#,
            r#"/stringData/b null "(hidden)""#,
            r#"/type null "Opaque""#,
        ];
        assert_eq!(lines(before, after, true), expected);
    }
}
