//! Options that are small objects of the CRD, given as a list or as JSON text.

use serde_json::{Map, Value};
use syn::{Error, Lit, Result, meta::ParseNestedMeta};

use super::attribute::{self, has_value, name, text};

pub(super) struct Field {
    /// The name in the list form.
    rust: &'static str,
    json: &'static str,
    required: bool,
    accepts: Accepts,
}

enum Accepts {
    Text,
    Integer,
    OneOf(&'static [&'static str]),
    Path(&'static [&'static str]),
}

const fn field(rust: &'static str, json: &'static str, required: bool, accepts: Accepts) -> Field {
    Field { rust, json, required, accepts }
}

pub(super) const COLUMN: &[Field] = &[
    field("name", "name", true, Accepts::Text),
    field("type_", "type", true, Accepts::OneOf(&["string", "integer", "number", "boolean", "date"])),
    field("json_path", "jsonPath", true, Accepts::Path(&["."])),
    field("description", "description", false, Accepts::Text),
    field("format", "format", false, Accepts::Text),
    field("priority", "priority", false, Accepts::Integer),
];

pub(super) const SCALE: &[Field] = &[
    field("spec_replicas_path", "specReplicasPath", true, Accepts::Path(&[".spec."])),
    field("status_replicas_path", "statusReplicasPath", true, Accepts::Path(&[".status."])),
    field("label_selector_path", "labelSelectorPath", false, Accepts::Path(&[".spec.", ".status."])),
];

impl Field {
    fn check(&self, value: &Value) -> std::result::Result<(), String> {
        let text = value.as_str();
        let (valid, expected) = match self.accepts {
            Accepts::Text => (text.is_some(), "a string".into()),
            Accepts::Integer => {
                (value.as_i64().is_some_and(|n| i32::try_from(n).is_ok()), "an integer".into())
            }
            Accepts::OneOf(choices) => {
                (text.is_some_and(|text| choices.contains(&text)), format!("one of: {}", choices.join(", ")))
            }
            Accepts::Path(starts) => (
                text.is_some_and(|text| starts.iter().any(|start| text.starts_with(start))),
                format!("a path that starts with `{}`", starts.join("` or `")),
            ),
        };
        if valid { Ok(()) } else { Err(format!("expected {expected}")) }
    }
}

pub(super) fn object(meta: &ParseNestedMeta<'_>, fields: &[Field]) -> Result<Value> {
    let object = if has_value(meta) {
        let json = text(meta)?;
        from_json(&json.value(), fields).map_err(|message| Error::new(json.span(), message))?
    } else {
        from_list(meta, fields)?
    };
    Ok(object.into())
}

fn from_json(json: &str, fields: &[Field]) -> std::result::Result<Map<String, Value>, String> {
    let mut object: Map<_, _> =
        serde_json::from_str(json).map_err(|error| format!("invalid JSON: {error}"))?;
    object.retain(|_, value| !value.is_null());
    for (key, value) in &object {
        let field = fields.iter().find(|field| field.json == key).ok_or_else(|| {
            let known: Vec<_> = fields.iter().map(|field| field.json).collect();
            format!("unknown key `{key}`; expected one of: {}", known.join(", "))
        })?;
        field.check(value).map_err(|expected| format!("`{key}`: {expected}"))?;
    }
    match missing(&object, fields) {
        Some(field) => Err(format!("missing key `{}`", field.json)),
        None => Ok(object),
    }
}

fn from_list(list: &ParseNestedMeta<'_>, fields: &[Field]) -> Result<Map<String, Value>> {
    let mut object = Map::new();
    list.parse_nested_meta(|meta| {
        let given = name(&meta);
        let field =
            fields.iter().find(|field| field.rust == given || field.json == given).ok_or_else(|| {
                attribute::unknown(
                    &meta,
                    &fields.iter().map(|field| field.rust).collect::<Vec<_>>().join(", "),
                )
            })?;
        let literal: Lit = meta.value()?.parse()?;
        let value = match &literal {
            Lit::Str(text) => text.value().into(),
            Lit::Int(number) => number.base10_parse::<i64>()?.into(),
            _ => Value::Null,
        };
        field.check(&value).map_err(|message| Error::new(literal.span(), message))?;
        attribute::once(&mut object.insert(field.json.into(), value).map(drop), &meta, ())
    })?;
    match missing(&object, fields) {
        Some(field) => Err(Error::new_spanned(&list.path, format!("missing `{}`", field.rust))),
        None => Ok(object),
    }
}

fn missing<'a>(object: &Map<String, Value>, fields: &'a [Field]) -> Option<&'a Field> {
    fields.iter().find(|field| field.required && !object.contains_key(field.json))
}
