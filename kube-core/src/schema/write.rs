//! Writes a node as a CRD's schema.

use serde_json::{Value, json};

use super::node::{LIST_TYPE, Node, Type};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

pub(super) fn write(node: &Node) -> Value {
    let mut annotations = node.annotations.clone();
    // The server forbids `uniqueItems`. The list type `set` replaces it, but is allowed only for scalars.
    let unique = annotations.remove("uniqueItems") == Some(Value::Bool(true));
    if unique && node.items.as_deref().is_some_and(Node::is_plain_scalar) {
        annotations.entry(LIST_TYPE).or_insert("set".into());
    }
    let mut schema = Value::Object(annotations.into_iter().chain(node.validations.clone()).collect());

    let (keyword, value) = match node.type_ {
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
    if node.type_ == Type::Null {
        // This refuses every value but null, which the server checks against `nullable` alone.
        schema["not"] = json!({});
    }
    write_enum(node, &mut schema);
    describe_nullable_enum(node, &mut schema);
    if !node.required.is_empty() {
        schema["required"] = json!(node.required);
    }
    for (name, property) in &node.properties {
        schema["properties"][name] = write(property);
    }
    match node.additional_properties.as_deref() {
        Some(values) if is_map(node, values) => schema["additionalProperties"] = write(values),
        // A schema cannot describe both named fields and the rest.
        Some(_) => schema[PRESERVE] = true.into(),
        None => {}
    }
    if let Some(items) = &node.items {
        schema["items"] = write(items);
    } else if node.type_ == Type::Array {
        schema["items"] = write(&Node::anything());
    }
    write_unions(node, node, &mut schema);
    schema
}

fn is_map(node: &Node, values: &Node) -> bool {
    node.properties.is_empty() && (values.type_ != Type::Any || !values.unions.is_empty())
}

fn write_enum(node: &Node, schema: &mut Value) {
    match &node.enum_values {
        // The server's `enum` refuses null even if it lists null. Null is not checked against a union.
        Some(values) if node.nullable => add_restriction(json!({ "enum": values }), schema),
        Some(values) => schema["enum"] = json!(values),
        None => {}
    }
}

/// `kubectl explain` does not show an `enum` that stands inside a union, so the description lists the values.
fn describe_nullable_enum(node: &Node, schema: &mut Value) {
    let Some(values) = node.enum_values.as_ref().filter(|_| node.nullable) else { return };
    let values: Vec<_> = values.iter().map(Value::to_string).collect();
    let sentence = format!("One of {}.", values.join(", "));
    schema["description"] = match schema["description"].as_str() {
        Some(description) => format!("{description}\n\n{sentence}").into(),
        None => sentence.into(),
    };
}

/// Makes `schema` require `restriction` as well.
///
/// A lone branch of `anyOf` means the same as one of `allOf`. But `kubectl explain` takes a field's type from a
/// lone `allOf`, where no type is allowed, and then shows `<Object>`.
fn add_restriction(restriction: Value, schema: &mut Value) {
    if schema.get("anyOf").is_none() {
        schema["anyOf"] = json!([restriction]);
    } else if let Some(Value::Array(all)) = schema.get_mut("allOf") {
        all.push(restriction);
    } else {
        schema["allOf"] = json!([restriction]);
    }
}

/// Writes the unions of `node`, for a value whose shape is `shape`.
fn write_unions(node: &Node, shape: &Node, schema: &mut Value) {
    for (junctor, branches) in &node.unions {
        let covered_by_enum =
            shape.enum_values.is_some() && branches.iter().all(|branch| branch.enum_values.is_some());
        let restrictions: Vec<_> = branches.iter().map(|branch| restriction(branch, shape)).collect();
        let allows_anything = restrictions.contains(&json!({}));
        if covered_by_enum || allows_anything {
            continue;
        }
        match schema.get(junctor) {
            None => schema[junctor] = restrictions.into(),
            Some(_) => add_restriction(json!({ *junctor: restrictions }), schema),
        }
    }
}

/// What `branch` demands beyond `shape`, in the keywords that are allowed within a union.
fn restriction(branch: &Node, shape: &Node) -> Value {
    let mut validations = branch.validations.clone();
    if validations == shape.validations {
        validations.clear();
    }
    // These formats restrict nothing, and would tie the branch to a type.
    if matches!(branch.type_, Type::Integer | Type::Number) {
        validations.remove("format");
    }
    let mut schema = Value::Object(validations);
    if branch.enum_values != shape.enum_values {
        write_enum(branch, &mut schema);
    } else if branch.enum_values.is_none() && branch.type_ != shape.type_ {
        restrict_type(branch.type_, &mut schema);
    }
    let required: Vec<_> = branch.required.difference(&shape.required).collect();
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    // The server allows no union to restrict a field called `metadata`.
    for (name, property) in branch.properties.iter().filter(|(name, _)| *name != "metadata") {
        if let Some(restricted) = child_restriction(property, shape.properties.get(name)) {
            schema["properties"][name] = restricted;
        }
    }
    if let Some(restricted) =
        branch.items.as_deref().and_then(|items| child_restriction(items, shape.items.as_deref()))
    {
        schema["items"] = restricted;
    }
    if branch.unions != shape.unions {
        write_unions(branch, shape, &mut schema);
    }
    schema
}

/// The restriction on a field or on the items of a branch, if there is any.
fn child_restriction(child: &Node, shape: Option<&Node>) -> Option<Value> {
    Some(restriction(child, shape?)).filter(|restriction| *restriction != json!({}))
}

/// Restricts a branch to one type without the keyword `type`, which is not allowed within a union.
///
/// A bound applies only to values of its own type. So `{minLength: 1, maxLength: 0}` fails for every string and for
/// nothing else, and `not` of it holds for strings alone.
fn restrict_type(type_: Type, schema: &mut Value) {
    let only = |minimum: &str, maximum: &str| json!({ "not": { minimum: 1, maximum: 0 } });
    let string = only("minLength", "maxLength");
    let number = only("minimum", "maximum");
    let mut integer = number.clone();
    integer["multipleOf"] = 1.into();
    let restriction = match type_ {
        Type::Object => only("minProperties", "maxProperties"),
        Type::Array => only("minItems", "maxItems"),
        Type::String => string,
        Type::Number => number,
        Type::Integer => integer,
        Type::IntOrString => json!({ "anyOf": [integer, string] }),
        Type::Boolean => json!({ "enum": [true, false] }),
        Type::Any | Type::Null => return,
    };
    for (keyword, value) in restriction.as_object().into_iter().flatten() {
        match schema.get(keyword) {
            None => schema[keyword] = value.clone(),
            // The branch has its own, as a `NonZeroI32` has a `not`.
            Some(_) => add_restriction(json!({ keyword: value }), schema),
        }
    }
}
