//! Finds where a schema refuses, drops or reads differently what an earlier one took. A keyword that is absent reads as null.

use serde_json::Value;

const PRESERVES_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
/// Any new value of these may refuse something.
const CONSTRAINTS: [&str; 5] = ["pattern", "multipleOf", "allOf", "not", "x-kubernetes-list-map-keys"];
/// Each of these widens the one before.
const WIDER_FORMATS: [(&str, &str); 2] = [("int32", "int64"), ("float", "double")];

/// The two ways in which the server drops what an object holds.
pub(super) const REMOVED: &str = "it is removed";
pub(super) const NO_LONGER_KEPT: &str = "fields that the schema does not name are now dropped";

/// Takes a field's path, and what is wrong there.
type Add<'a> = &'a mut dyn FnMut(&str, String);

pub(super) fn compare(path: &str, old: &Value, new: &Value, add: Add<'_>) {
    let (before, after) = (type_of(old), type_of(new));
    let is_wider = matches!(
        (before, after),
        (_, "any") | ("integer", "number") | ("integer" | "string", "integer or string")
    );
    if before != after && !is_wider {
        return add(path, format!("its type changes from {before} to {after}"));
    }
    for description in narrower_values(old, new) {
        add(path, description);
    }
    compare_fields(path, old, new, add);
    if !new["items"].is_null() {
        compare(&format!("{path}[]"), &old["items"], &new["items"], add);
    }
}

/// The items of the list `one` that the list `other` lacks.
pub(super) fn only_in<'a>(one: &'a Value, other: &'a Value) -> impl Iterator<Item = &'a Value> {
    items(one).iter().filter(|item| !items(other).contains(item))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn type_of(schema: &Value) -> &str {
    if schema[INT_OR_STRING] == true { "integer or string" } else { schema["type"].as_str().unwrap_or("any") }
}

fn compare_fields(path: &str, old: &Value, new: &Value, add: Add<'_>) {
    let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let fields = |schema| Value::as_object(schema).into_iter().flatten();
    let keeps_any =
        |schema: &Value| schema[PRESERVES_UNKNOWN] == true || schema["additionalProperties"] == true;
    let (old_values, new_values) = (&old["additionalProperties"], &new["additionalProperties"]);

    for (name, before) in fields(&old["properties"]) {
        match [&new["properties"][name], new_values].into_iter().find(|schema| schema.is_object()) {
            Some(after) => compare(&below(name), before, after, add),
            None if keeps_any(new) => {}
            None => add(&below(name), REMOVED.into()),
        }
    }
    for (name, after) in fields(&new["properties"]).filter(|(name, _)| old["properties"][name].is_null()) {
        // Objects may hold something under this name already.
        if old_values.is_object() || keeps_any(old) {
            compare(&below(name), old_values, after, add);
        }
    }
    let had_others = old_values.is_object() || keeps_any(old);
    if had_others && new_values.is_object() {
        compare(&below("*"), old_values, new_values, add);
    } else if had_others && !keeps_any(new) {
        add(path, NO_LONGER_KEPT.into());
    }
    for name in only_in(&new["required"], &old["required"]).filter_map(Value::as_str) {
        if new["properties"][name]["default"].is_null() {
            add(&below(name), "it is now required".into());
        }
    }
}

fn narrower_values(old: &Value, new: &Value) -> Vec<String> {
    let mut changes = Vec::new();
    let changed = |keyword: &str| match (&old[keyword], &new[keyword]) {
        (Value::Null, after) => format!("it gets the {keyword} {after}"),
        (before, Value::Null) => format!("it loses the {keyword} {before}"),
        (before, after) => format!("its {keyword} changes from {before} to {after}"),
    };
    let is_new = |keyword: &str| !new[keyword].is_null() && new[keyword] != old[keyword];
    // The sign turns an upper bound into a lower one.
    for (keywords, sign) in [(LOWER_BOUNDS, 1.0), (UPPER_BOUNDS, -1.0)] {
        let bound = |schema: &Value, keyword: &str| {
            let least = if keyword != "minimum" && sign > 0.0 { 0.0 } else { f64::NEG_INFINITY };
            let exclusive = match keyword {
                "minimum" => schema["exclusiveMinimum"] == true,
                "maximum" => schema["exclusiveMaximum"] == true,
                _ => false,
            };
            (schema[keyword].as_f64().map_or(least, |bound| bound * sign), exclusive)
        };
        for keyword in keywords.into_iter().filter(|keyword| bound(new, keyword) > bound(old, keyword)) {
            changes.push(if is_new(keyword) {
                changed(keyword)
            } else {
                format!("its {keyword} is now exclusive")
            });
        }
    }
    changes.extend(CONSTRAINTS.into_iter().filter(|keyword| is_new(keyword)).map(changed));
    if loses_a_branch("oneOf", old, new) {
        changes.push("a variant under oneOf is removed or narrower".into());
    }
    if is_new("format")
        && !WIDER_FORMATS.iter().any(|(narrow, wide)| old["format"] == *narrow && new["format"] == *wide)
    {
        changes.push(changed("format"));
    }
    // Stored objects that lack the field are read with it.
    if old["default"] != new["default"] {
        changes.push(changed("default"));
    }
    if is_new("x-kubernetes-list-type") && new["x-kubernetes-list-type"] != "atomic" {
        changes.push("its items must now differ from each other".into());
    }
    if old["nullable"] == true && new["nullable"] != true {
        changes.push("it can no longer be null".into());
    }
    changes.extend(narrower_choice(old, new));
    let rules = |schema| items(schema).iter().map(|validation| &validation["rule"]);
    let (old_rules, new_rules) = (&old["x-kubernetes-validations"], &new["x-kubernetes-validations"]);
    let added = rules(new_rules).filter(|rule| !rules(old_rules).any(|known| known == *rule));
    changes.extend(added.map(|rule| format!("it gets the rule {rule}")));
    changes
}

/// An enum with data has a branch for each variant, which holds only how that differs from what all share. So a new variant can
/// rewrite the others, and they are compared as whole schemas.
fn loses_a_branch(keyword: &str, old: &Value, new: &Value) -> bool {
    let variants = |schema: &Value| {
        let mut shared = schema.clone();
        match shared.as_object_mut().and_then(|fields| fields.remove(keyword)) {
            Some(branches) => items(&branches).iter().map(|branch| restricted(&shared, branch)).collect(),
            None => vec![shared],
        }
    };
    let is_kept_by = |before: &Value, after: &Value| {
        let mut is_kept = true;
        compare("", before, after, &mut |_, _| is_kept = false);
        is_kept
    };
    if new[keyword].is_null() || new[keyword] == old[keyword] {
        return false;
    }
    let after = variants(new);
    !variants(old).iter().all(|before| after.iter().any(|after| is_kept_by(before, after)))
}

fn restricted(schema: &Value, branch: &Value) -> Value {
    let (Value::Object(shared), Value::Object(own)) = (schema, branch) else { return branch.clone() };
    let mut whole = shared.clone();
    for (keyword, value) in own {
        let value = match (keyword.as_str(), &schema[keyword]) {
            ("required", Value::Array(names)) => [names, items(value)].concat().into(),
            (_, shared) => restricted(shared, value),
        };
        whole.insert(keyword.clone(), value);
    }
    whole.into()
}

fn narrower_choice(old: &Value, new: &Value) -> Option<String> {
    let list = |values: Vec<&Value>| values.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match (allowed_values(old), allowed_values(new)) {
        (None, Some(after)) => Some(format!("it now allows only {}", list(after))),
        (Some(mut lost), Some(after)) => {
            lost.retain(|value| !after.contains(value));
            (!lost.is_empty()).then(|| format!("it no longer allows {}", list(lost)))
        }
        // These are the branches of an integer or string.
        (_, None) if new[INT_OR_STRING] == true => None,
        (_, None) => {
            loses_a_branch("anyOf", old, new).then(|| "a variant under anyOf is removed or narrower".into())
        }
    }
}

/// The values of an enum, which an optional one has under `anyOf`. Whether it may be null is up to `nullable`.
fn allowed_values(schema: &Value) -> Option<Vec<&Value>> {
    let branches =
        if schema["enum"].is_array() { std::slice::from_ref(schema) } else { schema["anyOf"].as_array()? };
    let lists: Option<Vec<_>> = branches.iter().map(|branch| branch["enum"].as_array()).collect();
    Some(lists?.into_iter().flatten().filter(|value| !value.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(old: &Value, new: &Value) -> String {
        let mut lines = Vec::new();
        compare("spec", old, new, &mut |path, description| lines.push(format!("{path}: {description}")));
        lines.join("; ")
    }

    fn object(fields: Value) -> Value {
        json!({ "type": "object", "properties": fields })
    }

    #[test]
    fn each_narrowing_is_named_and_its_reverse_is_none() {
        let text = json!({ "type": "string" });
        let optional_enum =
            |values| json!({ "anyOf": [{ "enum": values }, { "enum": [null], "nullable": true }] });
        let cases = [
            (object(json!({ "a": text })), object(json!({})), "spec.a: it is removed"),
            (json!({}), json!({ "required": ["a"] }), "spec.a: it is now required"),
            (
                json!({ "type": "number" }),
                json!({ "type": "integer" }),
                "spec: its type changes from number to integer",
            ),
            (
                json!({ INT_OR_STRING: true }),
                text.clone(),
                "spec: its type changes from integer or string to string",
            ),
            (json!({ "enum": ["a", "b"] }), json!({ "enum": ["a"] }), r#"spec: it no longer allows "b""#),
            (
                optional_enum(json!(["a", "b"])),
                optional_enum(json!(["b"])),
                r#"spec: it no longer allows "a""#,
            ),
            (json!({}), json!({ "enum": [1] }), "spec: it now allows only 1"),
            (json!({ "maximum": 9 }), json!({ "maximum": 8 }), "spec: its maximum changes from 9 to 8"),
            (json!({}), json!({ "minimum": -5 }), "spec: it gets the minimum -5"),
            (
                json!({ "minimum": 0 }),
                json!({ "minimum": 0, "exclusiveMinimum": true }),
                "spec: its minimum is now exclusive",
            ),
            (
                json!({ "items": {} }),
                json!({ "items": { "minLength": 1 } }),
                "spec[]: it gets the minLength 1",
            ),
            (json!({}), json!({ "pattern": "^a" }), r#"spec: it gets the pattern "^a""#),
            (
                json!({ "format": "int64" }),
                json!({ "format": "int32" }),
                r#"spec: its format changes from "int64" to "int32""#,
            ),
            (json!({ "nullable": true }), json!({}), "spec: it can no longer be null"),
            (
                json!({}),
                json!({ "x-kubernetes-list-type": "set" }),
                "spec: its items must now differ from each other",
            ),
            (
                json!({}),
                json!({ "x-kubernetes-validations": [{ "rule": "self > 1" }] }),
                r#"spec: it gets the rule "self > 1""#,
            ),
            (
                json!({ PRESERVES_UNKNOWN: true }),
                json!({}),
                "spec: fields that the schema does not name are now dropped",
            ),
            (
                json!({ PRESERVES_UNKNOWN: true }),
                json!({ PRESERVES_UNKNOWN: true, "properties": { "a": text } }),
                "spec.a: its type changes from any to string",
            ),
            (
                json!({ "additionalProperties": text }),
                json!({ "additionalProperties": { "type": "string", "maxLength": 3 } }),
                "spec.*: it gets the maxLength 3",
            ),
            (
                json!({ "oneOf": [{ "required": ["a"] }, { "required": ["b"] }] }),
                json!({ "oneOf": [{ "required": ["a"] }] }),
                "spec: a variant under oneOf is removed or narrower",
            ),
        ];
        for (wide, narrow, expected) in cases {
            assert_eq!(lines(&wide, &narrow), expected);
            assert_eq!(lines(&narrow, &wide), "", "the reverse of: {expected}");
            assert_eq!(lines(&narrow, &narrow), "");
        }
    }

    #[test]
    fn any_other_default_changes_what_stored_objects_mean() {
        let (without, with) = (json!({}), json!({ "default": 1 }));
        assert_eq!(lines(&without, &with), "spec: it gets the default 1");
        assert_eq!(lines(&with, &without), "spec: it loses the default 1");
    }

    #[test]
    fn a_required_field_with_a_default_and_new_words_break_nothing() {
        let old = json!({ "description": "old", "x-kubernetes-validations": [{ "rule": "true", "message": "old" }] });
        let new = json!({
            "required": ["a"],
            "properties": { "a": { "default": 1 } },
            "minProperties": 0,
            "x-kubernetes-validations": [{ "rule": "true", "message": "new" }],
        });
        assert_eq!(lines(&old, &new), "");
    }
}
