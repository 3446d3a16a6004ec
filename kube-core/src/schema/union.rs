//! One shape for the several variants of an enum.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::node::{Node, Type};

impl Type {
    /// The narrowest type that holds the values of both, apart from null.
    pub(super) fn or(self, other: Self) -> Self {
        use Type::{Any, IntOrString, Integer, Null, Number, String};
        match (self, other) {
            (one, Null) | (Null, one) => one,
            _ if self == other => self,
            (Integer | Number, Integer | Number) => Number,
            (Integer | String | IntOrString, Integer | String | IntOrString) => IntOrString,
            _ => Any,
        }
    }
}

/// A node that accepts, and keeps from pruning, whatever any of `branches` does.
pub(super) fn cover(branches: &[&Node]) -> Node {
    if let [only] = branches {
        return (*only).clone();
    }
    let of = branches.iter().map(|branch| branch.of).reduce(Type::or).unwrap_or_default();
    let holding =
        |of| branches.iter().copied().filter(move |branch| branch.of == of || branch.of == Type::Any);
    let objects: Vec<_> = holding(Type::Object).collect();
    let cover_some = |nodes: Vec<&Node>| (!nodes.is_empty()).then(|| Box::new(cover(&nodes)));

    let mut node = Node {
        nullable: branches.iter().any(|branch| branch.nullable),
        others: cover_some(objects.iter().filter_map(|object| object.others.as_deref()).collect()),
        items: cover_some(holding(Type::Array).filter_map(|array| array.items.as_deref()).collect()),
        choices: choices(branches),
        checks: common(branches, |branch| &branch.checks),
        notes: common(branches, |branch| &branch.notes),
        ..Node::of(of)
    };
    // Free-form JSON among the branches leaves nothing to say of what is inside.
    if branches.iter().any(|branch| branch.of == Type::Any && branch.unions.is_empty()) {
        (node.others, node.items) = (None, None);
        return node;
    }
    for name in objects.iter().flat_map(|object| object.properties.keys()).collect::<BTreeSet<_>>() {
        let declared = || objects.iter().map(|object| object.properties.get(name));
        let as_map_entry = objects.iter().filter(|object| !object.properties.contains_key(name));
        let values = declared().flatten().chain(as_map_entry.filter_map(|object| object.others.as_deref()));
        let mut property = cover(&values.collect::<Vec<_>>());
        if declared().any(|property| property.is_none()) {
            // The server would add it to the other variants too.
            property.notes.remove("default");
        }
        if objects.iter().all(|object| object.required.contains(name)) {
            node.required.insert(name.clone());
        }
        node.properties.insert(name.clone(), property);
    }
    node
}

fn choices(branches: &[&Node]) -> Option<Vec<Value>> {
    let mut all = Vec::new();
    for branch in branches {
        for choice in branch.choices.as_ref()? {
            if !all.contains(choice) {
                all.push(choice.clone());
            }
        }
    }
    Some(all)
}

/// The keywords on which all branches agree.
fn common(branches: &[&Node], keywords: fn(&Node) -> &Map<String, Value>) -> Map<String, Value> {
    let mut shared = branches.first().map(|first| keywords(first).clone()).unwrap_or_default();
    shared
        .retain(|keyword, value| branches.iter().all(|branch| keywords(branch).get(keyword) == Some(value)));
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if !shared.contains_key(bound) {
            shared.remove(exclusive);
        }
    }
    shared
}
