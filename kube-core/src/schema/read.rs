//! Reads JSON Schema 2020-12, and the OpenAPI dialect in which people write schemas for CRDs by hand.

use serde_json::{Value, json};

use super::{
    formats,
    node::{IMMUTABLE, Keywords, LIST_TYPE, MAP_KEYS, MAP_TYPE, Node, RULES, Type},
    union::superset,
    variant_rules,
};

const VALIDATIONS: &[&str] = &[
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
const ANNOTATIONS: &[&str] = &[
    "default",
    "description",
    "example",
    "externalDocs",
    "title",
    "uniqueItems",
    "x-kubernetes-embedded-resource",
    IMMUTABLE,
    LIST_TYPE,
    MAP_KEYS,
    MAP_TYPE,
    RULES,
];

pub(super) fn read(schema: &Value) -> Node {
    let mut node = read_as(schema, Type::Any);
    // This is how k8s-openapi describes free-form objects such as `RawExtension`.
    let closed = schema["additionalProperties"] == false;
    if node.type_ == Type::Object
        && node.properties.is_empty()
        && node.additional_properties.is_none()
        && !closed
    {
        node.additional_properties = Some(Box::new(Node::anything()));
    }
    node
}

/// A branch that states no type has that of the schema around it.
fn read_as(schema: &Value, inherited: Type) -> Node {
    let Some(schema) = schema.as_object() else { return Node::anything() };
    let (type_, nullable) = types(schema);
    let mut node = Node { nullable, ..Node::new(type_.unwrap_or(inherited)) };
    read_keywords(schema, &mut node);
    read_children(schema, &mut node);
    formats::enforce(&mut node);

    for part in list(schema, "allOf") {
        node.merge(read_as(part, node.type_));
    }
    for junctor in ["oneOf", "anyOf"] {
        let read_branch =
            |branch| if node.type_ == Type::Any { read(branch) } else { read_as(branch, node.type_) };
        let (nulls, mut branches): (Vec<_>, Vec<_>) =
            list(schema, junctor).iter().map(read_branch).partition(|branch| branch.type_ == Type::Null);
        node.nullable |= !nulls.is_empty();
        if branches.len() > 1 {
            let mut shared = superset(&branches.iter().collect::<Vec<_>>());
            variant_rules::keep(&mut shared, &branches);
            node.merge(shared);
            node.unions.push((junctor, branches));
        } else if let Some(only) = branches.pop() {
            node.merge(only);
        }
    }
    // A schema with no type allows null too. It is `serde_json::Value`, or the `$ref` where a recursive type repeats.
    node.nullable |= node.type_ == Type::Any && node.unions.is_empty();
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
    let nullable = is_set(schema, "nullable") || named.clone().any(|type_| type_ == Type::Null);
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
    node.validations = copy(VALIDATIONS);
    node.annotations = copy(ANNOTATIONS);
    // Signed `NonZero` types exclude a `const`. A CRD has no such keyword, and an empty `not` would refuse everything.
    if let Some(Value::Object(excluded)) = node.validations.get_mut("not")
        && let Some(constant) = excluded.remove("const")
    {
        excluded.insert("enum".into(), json!([constant]));
    }
    if let Some(example) = list(schema, "examples").first() {
        node.annotations.insert("example".into(), example.clone());
    }
    // JSON Schema gives an exclusive bound as a number, and OpenAPI as a flag beside the ordinary bound.
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(limit) = schema.get(exclusive).filter(|limit| limit.is_number()) {
            node.validations.insert(bound.into(), limit.clone());
        } else if !is_set(schema, exclusive) {
            continue;
        }
        node.validations.insert(exclusive.into(), true.into());
    }
    let enum_values = schema.get("const").map(std::slice::from_ref).unwrap_or(list(schema, "enum"));
    if !enum_values.is_empty() {
        node.enum_values = Some(enum_values.iter().filter(|value| !value.is_null()).cloned().collect());
    }
}

fn read_children(schema: &Keywords, node: &mut Node) {
    let entries = |keyword| schema.get(keyword).and_then(Value::as_object).into_iter().flatten();
    let allowed = |keyword| schema.get(keyword).filter(|schema| **schema != false);
    let superset_of = |schemas: Vec<&Value>| {
        let nodes: Vec<_> = schemas.into_iter().map(read).collect();
        (!nodes.is_empty()).then(|| Box::new(superset(&nodes.iter().collect::<Vec<_>>())))
    };

    node.properties = entries("properties").map(|(name, property)| (name.clone(), read(property))).collect();
    node.required = list(schema, "required").iter().filter_map(Value::as_str).map(String::from).collect();
    for (name, property) in &mut node.properties {
        // schemars leaves no other sign of an `Option` around a schema that has no `type`.
        let optional = !node.required.contains(name) && !property.annotations.contains_key("default");
        property.nullable |= optional && property.type_ == Type::IntOrString;
    }
    let unnamed = ["additionalProperties", "unevaluatedProperties"].into_iter().filter_map(allowed);
    let by_pattern = entries("patternProperties").map(|(_, values)| values);
    node.additional_properties = superset_of(unnamed.chain(by_pattern).collect());
    if is_set(schema, "x-kubernetes-preserve-unknown-fields") {
        node.additional_properties = Some(Box::new(Node::anything()));
    }
    // The members of a tuple have to share one schema.
    node.items = superset_of(list(schema, "prefixItems").iter().chain(allowed("items")).collect());
}
