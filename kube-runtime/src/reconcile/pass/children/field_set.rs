//! Sets of fields, as `managedFields` holds them.
//!
//! A set is a tree of maps. A key is `f:NAME` for a field, `k:{…}` for a list's item with those key fields, `v:VALUE` for
//! an item of a set, and `.` for the node itself. An empty map is a leaf, which may stand for a whole atomic value.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::{Map, Value, json};

const ITSELF: &str = ".";

/// How much of one value a set holds.
#[derive(Clone, Copy)]
pub(super) enum Owned<'a> {
    Nothing,
    Whole,
    Parts(&'a Map<String, Value>),
}

impl<'a> Owned<'a> {
    /// Of a whole object.
    pub(super) fn in_set(set: &'a Value) -> Self {
        set.as_object().map_or(Self::Nothing, Self::Parts)
    }

    fn node(node: Option<&'a Value>) -> Self {
        match node.and_then(Value::as_object) {
            None => Self::Nothing,
            Some(parts) if parts.is_empty() => Self::Whole,
            Some(parts) => Self::Parts(parts),
        }
    }

    pub(super) fn is_nothing(self) -> bool {
        matches!(self, Self::Nothing)
    }

    pub(super) fn field(self, name: &str) -> Self {
        let Self::Parts(parts) = self else { return self };
        Self::node(parts.get(&format!("f:{name}")))
    }

    pub(super) fn item(self, item: &Value) -> Self {
        let Self::Parts(parts) = self else { return self };
        let names_item = |key: &str| match key.split_at_checked(2) {
            Some(("k:" | "v:", text)) => serde_json::from_str(text).is_ok_and(|part| contains(item, &part)),
            _ => false,
        };
        Self::node(parts.iter().find(|(key, _)| names_item(key)).map(|(_, node)| node))
    }
}

/// Whether `whole` has all that `part` has. It may have more fields at any depth.
pub(super) fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| contains(whole, part)))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| contains(whole, part))
        }
        _ => whole == part,
    }
}

pub(super) fn set_of(entry: &ManagedFieldsEntry) -> &Value {
    entry.fields_v1.as_ref().map_or(&Value::Null, |fields| &fields.0)
}

pub(super) fn union_of<'a>(entries: impl IntoIterator<Item = &'a ManagedFieldsEntry>) -> Value {
    let mut union = Map::new();
    for set in entries.into_iter().filter_map(|entry| set_of(entry).as_object()) {
        add(&mut union, set);
    }
    Value::Object(union)
}

pub(super) fn add(set: &mut Map<String, Value>, other: &Map<String, Value>) {
    for (key, theirs) in other {
        match (set.get_mut(key), theirs) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => {
                if ours.is_empty() != theirs.is_empty() {
                    ours.insert(ITSELF.to_owned(), json!({}));
                }
                add(ours, theirs);
            }
            _ => drop(set.insert(key.clone(), theirs.clone())),
        }
    }
}

/// Takes from `set` what `other` holds too. An item of a list that both hold goes whole, with the defaults in it.
pub(super) fn subtract(set: &mut Map<String, Value>, other: &Map<String, Value>) {
    set.retain(|key, ours| {
        let (Value::Object(ours), Some(Value::Object(theirs))) = (ours, other.get(key)) else { return true };
        if ours.is_empty() || key.starts_with("k:") && ours.contains_key(ITSELF) {
            return false;
        }
        subtract(ours, theirs);
        ours.keys().any(|key| key != ITSELF)
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_is_found_by_its_key_fields() {
        let set = json!({ "f:ports": { r#"k:{"port":80}"#: { ".": {}, "f:name": {} } }, "f:args": {} });
        let ports = Owned::in_set(&set).field("ports");
        assert!(matches!(ports.item(&json!({ "port": 80, "name": "a" })).field("name"), Owned::Whole));
        assert!(ports.item(&json!({ "port": 81 })).is_nothing());
        assert!(matches!(Owned::in_set(&set).field("args").item(&json!("-v")), Owned::Whole));
    }

    #[test]
    fn a_subtraction_leaves_what_only_one_holds() {
        let created = json!({ ".": {}, "f:name": {}, "f:default": {} });
        let mut theirs = json!({
            "f:data": { ".": {}, "f:a": {} },
            "f:spec": { "f:replicas": {}, "f:items": { "k:1": created, "k:2": { "f:added": {} } } },
        });
        let item = json!({ ".": {}, "f:name": {} });
        let ours = json!({ "f:data": { "f:a": {} }, "f:spec": { "f:items": { "k:1": item, "k:2": item } } });
        subtract(theirs.as_object_mut().unwrap(), ours.as_object().unwrap());
        assert_eq!(
            theirs,
            json!({ "f:spec": { "f:replicas": {}, "f:items": { "k:2": { "f:added": {} } } } })
        );
    }
}
