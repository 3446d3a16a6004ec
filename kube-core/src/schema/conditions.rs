//! Keys the lists of conditions in a status by `type`.
//!
//! With server-side apply, each controller can then apply its own conditions and leave the others alone. The
//! server refuses duplicate keys, so a list that merely looks like conditions must not be keyed.

use serde_json::json;

use super::node::{LIST_TYPE, MAP_KEYS, Node, RULES, Type};

/// Fields that hold desired state, even where a status has a copy of them. A Job's `onPodConditions` are
/// patterns to match, and may name one type twice.
const DESIRED_STATE: [&str; 2] = ["spec", "onPodConditions"];

pub(super) fn key_by_type(root: &mut Node) {
    for (name, property) in &mut root.properties {
        key_lists_in(property, name == "status");
    }
}

fn key_lists_in(node: &mut Node, is_status: bool) {
    for (name, property) in &mut node.properties {
        let is_status = is_status && !DESIRED_STATE.contains(&name.as_str());
        let is_candidate = is_condition_list(name, property) && !property.annotations.contains_key(LIST_TYPE);
        if is_candidate && (is_status || relies_on_keys(property)) {
            property.annotations.insert(LIST_TYPE.into(), "map".into());
            property.annotations.insert(MAP_KEYS.into(), json!(["type"]));
        }
        key_lists_in(property, is_status);
    }
    for element in [&mut node.items, &mut node.additional_properties].into_iter().flatten() {
        key_lists_in(element, is_status);
    }
}

/// Whether the server would refuse the CRD if this list were not keyed.
fn relies_on_keys(list: &Node) -> bool {
    list.annotations.contains_key(MAP_KEYS) || list.items.as_deref().is_some_and(has_transition_rule)
}

/// A CEL rule with `oldSelf` needs a key, to find the item's previous version.
fn has_transition_rule(node: &Node) -> bool {
    let rules = node.annotations.get(RULES);
    let mut children =
        node.properties.values().chain(node.items.as_deref()).chain(node.additional_properties.as_deref());
    rules.is_some_and(|rules| rules.to_string().contains("oldSelf")) || children.any(has_transition_rule)
}

fn is_condition_list(name: &str, list: &Node) -> bool {
    (name.ends_with("conditions") || name.ends_with("Conditions"))
        && list.type_ == Type::Array
        && list.items.as_deref().is_some_and(is_condition)
}

fn is_condition(item: &Node) -> bool {
    let has_key =
        item.required.contains("type") && item.properties.get("type").is_some_and(Node::is_plain_scalar);
    has_key && item.type_ == Type::Object && !item.nullable && item.properties.contains_key("status")
}
