//! Writes a node as a CRD's schema.

use serde_json::{Map, Value, json};

use super::node::{Node, Type};

const LIST_TYPE: &str = "x-kubernetes-list-type";
const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

pub(super) fn write(node: &Node) -> Value {
    let mut notes = node.notes.clone();
    // The server forbids this keyword. Its own word for a set holds only for scalars.
    let unique = notes.remove("uniqueItems") == Some(Value::Bool(true));
    if unique && node.items.as_deref().is_some_and(is_plain_scalar) {
        notes.entry(LIST_TYPE).or_insert("set".into());
    }
    let mut schema = Value::Object(notes.into_iter().chain(node.checks.clone()).collect());

    let (keyword, value) = match node.of {
        Type::Any | Type::Null => (PRESERVE, json!(true)),
        Type::IntOrString => ("x-kubernetes-int-or-string", json!(true)),
        Type::Boolean => ("type", json!("boolean")),
        Type::Integer => ("type", json!("integer")),
        Type::Number => ("type", json!("number")),
        Type::String => ("type", json!("string")),
        Type::Array => ("type", json!("array")),
        Type::Object => ("type", json!("object")),
    };
    schema[keyword] = value;
    if node.nullable {
        schema["nullable"] = true.into();
    }
    write_choices(node, &mut schema);
    if !node.required.is_empty() {
        schema["required"] = json!(node.required);
    }
    for (name, property) in &node.properties {
        let mut written = write(property);
        if is_condition_list(name, property) {
            written[LIST_TYPE] = "map".into();
            written["x-kubernetes-list-map-keys"] = json!(["type"]);
        }
        schema["properties"][name] = written;
    }
    match node.others.as_deref() {
        Some(values) if is_map(node, values) => schema["additionalProperties"] = write(values),
        // A schema cannot describe both named fields and the rest.
        Some(_) => schema[PRESERVE] = true.into(),
        None => {}
    }
    if let Some(items) = &node.items {
        schema["items"] = write(items);
    } else if node.of == Type::Array {
        schema["items"] = write(&Node::anything());
    }
    write_unions(node, node, &mut schema);
    schema
}

fn is_map(node: &Node, values: &Node) -> bool {
    node.properties.is_empty() && (values.of != Type::Any || !values.unions.is_empty())
}

fn is_plain_scalar(node: &Node) -> bool {
    matches!(node.of, Type::Boolean | Type::Integer | Type::Number | Type::String) && !node.nullable
}

/// Keyed by `type`, such a list lets each controller apply its own conditions and leave the others alone.
fn is_condition_list(name: &str, list: &Node) -> bool {
    let is_condition = |item: &Node| {
        let keyed =
            item.required.contains("type") && item.properties.get("type").is_some_and(is_plain_scalar);
        keyed && item.of == Type::Object && !item.nullable && item.properties.contains_key("status")
    };
    (name.ends_with("conditions") || name.ends_with("Conditions"))
        && list.of == Type::Array
        && !list.notes.contains_key(LIST_TYPE)
        && list.items.as_deref().is_some_and(is_condition)
}

fn write_choices(node: &Node, schema: &mut Value) {
    match &node.choices {
        // The server refuses null by an `enum` even if it is listed there, but does not look into `allOf` for it.
        Some(choices) if node.nullable => demand_also(json!({ "enum": choices }), schema),
        Some(choices) => schema["enum"] = json!(choices),
        None => {}
    }
}

fn demand_also(restriction: Value, schema: &mut Value) {
    match &mut schema["allOf"] {
        Value::Array(all) => all.push(restriction),
        none => *none = json!([restriction]),
    }
}

/// Writes the unions of `node`, for a value whose shape is `shape`.
fn write_unions(node: &Node, shape: &Node, schema: &mut Value) {
    for (junctor, branches) in &node.unions {
        let listed = shape.choices.is_some() && branches.iter().all(|branch| branch.choices.is_some());
        let restrictions: Vec<_> = branches.iter().map(|branch| restriction(branch, shape)).collect();
        if listed || restrictions.contains(&json!({})) {
            continue;
        }
        match schema.get(junctor) {
            None => schema[junctor] = restrictions.into(),
            Some(_) => demand_also(json!({ *junctor: restrictions }), schema),
        }
    }
}

/// What `branch` demands beyond `shape`, in the keywords that are allowed within a union.
fn restriction(branch: &Node, shape: &Node) -> Value {
    let mut checks: Map<_, _> = branch.checks.clone();
    if checks == shape.checks {
        checks.clear();
    }
    // These formats restrict nothing, and would tie the branch to a type.
    if matches!(branch.of, Type::Integer | Type::Number) {
        checks.remove("format");
    }
    let mut schema = Value::Object(checks);
    if branch.choices != shape.choices {
        write_choices(branch, &mut schema);
    } else if branch.choices.is_none() && branch.of != shape.of {
        restrict_type(branch.of, &mut schema);
    }
    let required: Vec<_> = branch.required.difference(&shape.required).collect();
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    let narrower =
        |branch: &Node, shape: Option<&Node>| Some(restriction(branch, shape?)).filter(|it| *it != json!({}));
    // The server allows no union to speak of a field called `metadata`.
    for (name, property) in branch.properties.iter().filter(|(name, _)| *name != "metadata") {
        if let Some(restricted) = narrower(property, shape.properties.get(name)) {
            schema["properties"][name] = restricted;
        }
    }
    if let Some(restricted) =
        branch.items.as_deref().and_then(|items| narrower(items, shape.items.as_deref()))
    {
        schema["items"] = restricted;
    }
    if branch.unions != shape.unions {
        write_unions(branch, shape, &mut schema);
    }
    schema
}

/// `type` is not allowed within a union. But a bound applies only to values of its own type, so bounds
/// that contradict each other fail for exactly that type, and their negation holds for exactly that type.
fn restrict_type(of: Type, schema: &mut Value) {
    let (least, most) = match of {
        Type::Object => ("minProperties", "maxProperties"),
        Type::Array => ("minItems", "maxItems"),
        Type::String => ("minLength", "maxLength"),
        Type::Integer | Type::Number => ("minimum", "maximum"),
        Type::Boolean => return demand_also(json!({ "enum": [true, false] }), schema),
        Type::Any | Type::Null | Type::IntOrString => return,
    };
    schema["not"] = json!({ least: 1, most: 0 });
}
