//! One shape for the several variants of an enum.

use std::collections::BTreeSet;

use serde_json::Value;

use super::node::{Keywords, Node, RULES, Type};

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
pub(super) fn superset(branches: &[&Node]) -> Node {
    if let [first, rest @ ..] = branches
        && rest.iter().all(|branch| branch == first)
    {
        return (*first).clone();
    }
    let type_ = branches.iter().map(|branch| branch.type_).reduce(Type::or).unwrap_or_default();
    let holding = |type_| {
        branches.iter().copied().filter(move |branch| branch.type_ == type_ || branch.type_ == Type::Any)
    };
    let objects: Vec<_> = holding(Type::Object).collect();
    let superset_of = |nodes: Vec<&Node>| (!nodes.is_empty()).then(|| Box::new(superset(&nodes)));

    let mut node = Node {
        nullable: branches.iter().any(|branch| branch.nullable),
        additional_properties: superset_of(
            objects.iter().filter_map(|object| object.additional_properties.as_deref()).collect(),
        ),
        items: superset_of(holding(Type::Array).filter_map(|array| array.items.as_deref()).collect()),
        enum_values: enum_values(branches),
        validations: common(branches, |branch| &branch.validations),
        annotations: common(branches, |branch| &branch.annotations),
        ..Node::new(type_)
    };
    // If one branch is free-form JSON, the fields and items of the others cannot be required of the value.
    if branches.iter().any(|branch| branch.type_ == Type::Any && branch.unions.is_empty()) {
        node.additional_properties = None;
        node.items = None;
        return node;
    }
    for name in objects.iter().flat_map(|object| object.properties.keys()).collect::<BTreeSet<_>>() {
        node.properties.insert(name.clone(), property_superset(&objects, name));
        if objects.iter().all(|object| object.required.contains(name)) {
            node.required.insert(name.clone());
        }
    }
    node
}

/// The schema of the field `name`, which at least one of `objects` declares.
fn property_superset(objects: &[&Node], name: &str) -> Node {
    let declared = objects.iter().filter_map(|object| object.properties.get(name));
    let lacking: Vec<_> = objects.iter().filter(|object| !object.properties.contains_key(name)).collect();
    // A variant that is a map may hold an entry of that name.
    let map_values = lacking.iter().filter_map(|object| object.additional_properties.as_deref());
    let mut property = superset(&declared.chain(map_values).collect::<Vec<_>>());
    if !lacking.is_empty() {
        // The server would fill the default in for the variants that lack the field too.
        property.annotations.remove("default");
    }
    property
}

/// The values that the branches list, unless one of them allows any value.
fn enum_values(branches: &[&Node]) -> Option<Vec<Value>> {
    let mut all = Vec::new();
    for branch in branches {
        for value in branch.enum_values.as_ref()? {
            if !all.contains(value) {
                all.push(value.clone());
            }
        }
    }
    Some(all)
}

/// The keywords on which all branches agree.
fn common(branches: &[&Node], keywords: fn(&Node) -> &Keywords) -> Keywords {
    let mut shared = branches.first().map(|first| keywords(first).clone()).unwrap_or_default();
    let rules_of =
        |branch: &&Node| keywords(branch).get(RULES).and_then(Value::as_array).cloned().unwrap_or_default();
    let shared_rules = branches.iter().map(rules_of).reduce(|mut shared, rules| {
        shared.retain(|rule| rules.contains(rule));
        shared
    });
    shared
        .retain(|keyword, value| branches.iter().all(|branch| keywords(branch).get(keyword) == Some(value)));
    shared
        .extend(shared_rules.filter(|rules| !rules.is_empty()).map(|rules| (RULES.to_owned(), rules.into())));
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if !shared.contains_key(bound) {
            shared.remove(exclusive);
        }
    }
    shared
}
