//! Reads JSON Schema 2020-12, and the OpenAPI dialect in which people write schemas for CRDs by hand.

use serde_json::{Map, Value};

use super::{
    node::{Node, Type},
    union::cover,
};

const CHECKS: &[&str] = &[
    "format",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "not",
    "pattern",
];
const NOTES: &[&str] = &[
    "default",
    "description",
    "example",
    "externalDocs",
    "title",
    "uniqueItems",
    "x-kubernetes-embedded-resource",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-list-type",
    "x-kubernetes-map-type",
    "x-kubernetes-validations",
];

type Keywords = Map<String, Value>;

pub(super) fn read(schema: &Value) -> Node {
    let mut node = read_as(schema, Type::Any);
    // This is how k8s-openapi describes free-form objects such as `RawExtension`.
    let closed = schema["additionalProperties"] == false;
    if node.of == Type::Object && node.properties.is_empty() && node.others.is_none() && !closed {
        node.others = Some(Box::new(Node::anything()));
    }
    node
}

/// A branch that states no type has that of the schema around it.
fn read_as(schema: &Value, inherited: Type) -> Node {
    let Some(schema) = schema.as_object() else { return Node::anything() };
    let (of, nullable) = types(schema);
    let mut node = Node { nullable, ..Node::of(of.unwrap_or(inherited)) };
    read_keywords(schema, &mut node);
    read_children(schema, &mut node);
    if node.of == Type::Integer {
        bound_integer(&mut node.checks);
    }

    for part in list(schema, "allOf") {
        node.absorb(read_as(part, node.of));
    }
    for junctor in ["oneOf", "anyOf"] {
        let read_branch = |branch| if node.of == Type::Any { read(branch) } else { read_as(branch, node.of) };
        let (nulls, mut branches): (Vec<_>, Vec<_>) =
            list(schema, junctor).iter().map(read_branch).partition(|branch| branch.of == Type::Null);
        node.nullable |= !nulls.is_empty();
        if branches.len() > 1 {
            node.absorb(cover(&branches.iter().collect::<Vec<_>>()));
            node.unions.push((junctor, branches));
        } else if let Some(only) = branches.pop() {
            node.absorb(only);
        }
    }
    // Nothing is known of it: `serde_json::Value`, or the `$ref` with which a recursive type repeats.
    node.nullable |= node.of == Type::Any && node.unions.is_empty();
    node
}

fn list<'a>(schema: &'a Keywords, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn is_set(schema: &Keywords, keyword: &str) -> bool {
    schema.get(keyword) == Some(&Value::Bool(true))
}

/// The type if one is stated, and whether null is allowed.
fn types(schema: &Keywords) -> (Option<Type>, bool) {
    let single = schema.get("type").filter(|name| name.is_string());
    let named = single.into_iter().chain(list(schema, "type")).map(|name| match name.as_str() {
        Some("null") => Type::Null,
        Some("boolean") => Type::Boolean,
        Some("integer") => Type::Integer,
        Some("number") => Type::Number,
        Some("string") => Type::String,
        Some("array") => Type::Array,
        Some("object") => Type::Object,
        _ => Type::Any,
    });
    let nullable = is_set(schema, "nullable") || named.clone().any(|of| of == Type::Null);
    if is_set(schema, "x-kubernetes-int-or-string") {
        return (Some(Type::IntOrString), nullable);
    }
    (named.reduce(Type::or), nullable)
}

fn read_keywords(schema: &Keywords, node: &mut Node) {
    let copy = |keywords: &[&str]| {
        let wanted =
            schema.iter().filter(|(keyword, value)| keywords.contains(&keyword.as_str()) && !value.is_null());
        wanted.map(|(keyword, value)| (keyword.clone(), value.clone())).collect()
    };
    (node.checks, node.notes) = (copy(CHECKS), copy(NOTES));
    if let Some(example) = list(schema, "examples").first() {
        node.notes.insert("example".into(), example.clone());
    }
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(limit) = schema.get(exclusive).filter(|limit| limit.is_number()) {
            node.checks.insert(bound.into(), limit.clone());
        } else if !is_set(schema, exclusive) {
            continue;
        }
        node.checks.insert(exclusive.into(), true.into());
    }
    let choices = schema.get("const").map(std::slice::from_ref).unwrap_or(list(schema, "enum"));
    if !choices.is_empty() {
        node.choices = Some(choices.iter().filter(|choice| !choice.is_null()).cloned().collect());
    }
}

fn read_children(schema: &Keywords, node: &mut Node) {
    let entries = |keyword| schema.get(keyword).and_then(Value::as_object).into_iter().flatten();
    let allowed = |keyword| schema.get(keyword).filter(|schema| **schema != false);
    let cover_all = |schemas: Vec<&Value>| {
        let nodes: Vec<_> = schemas.into_iter().map(read).collect();
        (!nodes.is_empty()).then(|| Box::new(cover(&nodes.iter().collect::<Vec<_>>())))
    };

    node.properties = entries("properties").map(|(name, property)| (name.clone(), read(property))).collect();
    node.required = list(schema, "required").iter().filter_map(Value::as_str).map(String::from).collect();
    for (name, property) in &mut node.properties {
        // schemars leaves no other sign of an `Option` around a schema that has no `type`.
        let optional = !node.required.contains(name) && !property.notes.contains_key("default");
        property.nullable |= optional && property.of == Type::IntOrString;
    }
    let others = ["additionalProperties", "unevaluatedProperties"].into_iter().filter_map(allowed);
    node.others = cover_all(others.chain(entries("patternProperties").map(|(_, values)| values)).collect());
    if is_set(schema, "x-kubernetes-preserve-unknown-fields") {
        node.others = Some(Box::new(Node::anything()));
    }
    // The members of a tuple have to share one schema.
    node.items = cover_all(list(schema, "prefixItems").iter().chain(allowed("items")).collect());
}

/// Has the server refuse what the Rust type cannot hold, and leaves only formats that Kubernetes knows.
/// The server refuses what lies beyond `i64` by itself.
fn bound_integer(checks: &mut Keywords) {
    let (format, least, most): (_, Option<i64>, Option<i64>) =
        match checks.get("format").and_then(Value::as_str) {
            Some("int8") => ("int32", Some(i8::MIN.into()), Some(i8::MAX.into())),
            Some("uint8") => ("int32", Some(0), Some(u8::MAX.into())),
            Some("int16") => ("int32", Some(i16::MIN.into()), Some(i16::MAX.into())),
            Some("uint16") => ("int32", Some(0), Some(u16::MAX.into())),
            Some("int32") => ("int32", Some(i32::MIN.into()), Some(i32::MAX.into())),
            Some("uint32") => ("int64", Some(0), Some(u32::MAX.into())),
            Some("int" | "int128") => ("int64", None, None),
            Some("uint" | "uint64" | "uint128") => ("int64", Some(0), None),
            _ => return,
        };
    checks.insert("format".into(), format.into());
    for (keyword, bound, direction) in [("minimum", least, -1.0), ("maximum", most, 1.0)] {
        let Some(bound) = bound else { continue };
        let stated = checks.get(keyword).and_then(Value::as_f64);
        if stated.is_none_or(|stated| (stated - bound as f64) * direction > 0.0) {
            checks.insert(keyword.into(), bound.into());
        }
    }
}
