//! Options that are small objects of the CRD, given as a list or as JSON text.

use std::fmt;

use serde_json::{Map, Value};
use syn::{Error, Lit, LitStr, Result, meta::ParseNestedMeta};

use super::attribute::{self, has_value, name, text};

pub(super) struct Field {
    /// The name in the list form.
    rust: &'static str,
    /// The name in JSON, which the list form allows too.
    json: &'static str,
    required: bool,
    value_type: ValueType,
}

#[derive(Clone, Copy)]
enum ValueType {
    Text,
    Integer,
    OneOf(&'static [&'static str]),
    Path(&'static [&'static str]),
}

const fn field(rust: &'static str, json: &'static str, required: bool, value_type: ValueType) -> Field {
    Field { rust, json, required, value_type }
}

pub(super) const COLUMN: &[Field] = &[
    field("name", "name", true, ValueType::Text),
    field("type_", "type", true, ValueType::OneOf(&["string", "integer", "number", "boolean", "date"])),
    field("json_path", "jsonPath", true, ValueType::Path(&["."])),
    field("description", "description", false, ValueType::Text),
    field("format", "format", false, ValueType::Text),
    field("priority", "priority", false, ValueType::Integer),
];

pub(super) const SCALE: &[Field] = &[
    field("spec_replicas_path", "specReplicasPath", true, ValueType::Path(&[".spec."])),
    field("status_replicas_path", "statusReplicasPath", true, ValueType::Path(&[".status."])),
    field("label_selector_path", "labelSelectorPath", false, ValueType::Path(&[".spec.", ".status."])),
];

impl ValueType {
    fn allows(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Text, Value::String(_)) => true,
            (Self::Integer, _) => value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
            (Self::OneOf(choices), Value::String(text)) => choices.contains(&text.as_str()),
            (Self::Path(starts), Value::String(text)) => starts.iter().any(|start| text.starts_with(start)),
            _ => false,
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text => f.write_str("a string"),
            Self::Integer => f.write_str("an integer"),
            Self::OneOf(choices) => write!(f, "one of: {}", choices.join(", ")),
            Self::Path(starts) => write!(f, "a path that starts with `{}`", starts.join("` or `")),
        }
    }
}

/// Reads `option(name = "value", ..)` or `option = "JSON"`.
pub(super) fn object(meta: &ParseNestedMeta<'_>, fields: &[Field]) -> Result<Value> {
    let object = if has_value(meta) { from_json(&text(meta)?, fields)? } else { from_list(meta, fields)? };
    Ok(object.into())
}

fn from_json(json: &LitStr, fields: &[Field]) -> Result<Map<String, Value>> {
    let error = |message: String| Error::new(json.span(), message);
    let mut object: Map<_, _> =
        serde_json::from_str(&json.value()).map_err(|cause| error(format!("invalid JSON: {cause}")))?;
    object.retain(|_, value| !value.is_null());
    for (key, value) in &object {
        let Some(field) = fields.iter().find(|field| field.json == key) else {
            let known: Vec<_> = fields.iter().map(|field| field.json).collect();
            return Err(error(format!("unknown key `{key}`; expected one of: {}", known.join(", "))));
        };
        if !field.value_type.allows(value) {
            return Err(error(format!("`{key}`: expected {}", field.value_type)));
        }
    }
    match missing(&object, fields) {
        Some(field) => Err(error(format!("missing key `{}`", field.json))),
        None => Ok(object),
    }
}

fn from_list(list: &ParseNestedMeta<'_>, fields: &[Field]) -> Result<Map<String, Value>> {
    let mut object = Map::new();
    list.parse_nested_meta(|meta| {
        let given = name(&meta);
        let Some(field) = fields.iter().find(|field| field.rust == given || field.json == given) else {
            let known: Vec<_> = fields.iter().map(|field| field.rust).collect();
            return Err(attribute::unknown(&meta, &known.join(", ")));
        };
        let literal: Lit = meta.value()?.parse()?;
        let value = match &literal {
            Lit::Str(text) => text.value().into(),
            Lit::Int(number) => number.base10_parse::<i64>()?.into(),
            _ => Value::Null,
        };
        if !field.value_type.allows(&value) {
            return Err(Error::new(literal.span(), format!("expected {}", field.value_type)));
        }
        match object.insert(field.json.into(), value) {
            None => Ok(()),
            Some(_) => Err(attribute::repeated(&meta)),
        }
    })?;
    match missing(&object, fields) {
        Some(field) => Err(Error::new_spanned(&list.path, format!("missing `{}`", field.rust))),
        None => Ok(object),
    }
}

fn missing<'a>(object: &Map<String, Value>, fields: &'a [Field]) -> Option<&'a Field> {
    fields.iter().find(|field| field.required && !object.contains_key(field.json))
}
