//! Converts an object that lacks required fields, and so does not decode.
//!
//! The API server sends such objects in the ordinary course of a server-side apply: it takes out the fields that the
//! applier owned before, and converts the rest to the version of each other manager.
//!
//! The missing fields are filled in from the schema twice, with different placeholders, and both results are converted.
//! What then differs came from a placeholder, and is left out. A value that the program derives alike from both
//! cannot be told from a constant, and stays.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::{Map, Value, json};

use super::Failure;

/// Forms of text, with `#` for a digit. A schema does not say which one a type reads, so they are tried in turn.
const FORMS: [&str; 11] = [
    "#",
    "#s",
    "PT#S",
    "placeholder:#",
    "192.0.2.#:1",
    "192.0.2.#",
    "192.0.2.#/32",
    "#.0.0",
    "00:00:0#",
    "2001-01-0#T00:00:00",
    "2001-01-0#T00:00:00Z[UTC]",
];
/// Within an enum or a flattened struct, serde does not say which text it refuses, so their combinations are tried.
const MAX_TRIES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Round {
    First,
    Second,
}

/// The index in [`FORMS`] for each schema of a text, by its address. The first is implied.
type Forms = BTreeMap<usize, usize>;

struct Placeholders<'a> {
    round: Round,
    forms: &'a Forms,
    /// The path of each text that was filled in, as serde would give it, and the address of its schema.
    texts: Vec<(String, usize)>,
}

pub(super) fn convert(
    object: &Value,
    schema: &Schema,
    convert_whole: impl Fn(&Value) -> Result<Value, Failure>,
) -> Result<Value, Failure> {
    let mut forms = Forms::new();
    let mut convert_in = |round| {
        let mut tries = 0..MAX_TRIES;
        loop {
            let (mut whole, mut placeholders) =
                (object.clone(), Placeholders { round, forms: &forms, texts: Vec::new() });
            placeholders.fill(&mut whole, schema, "");
            let (result, texts) = (convert_whole(&whole), placeholders.texts);
            let Err(Failure::Mismatch(mismatch)) = &result else { return result };
            if tries.next().is_none() || !try_next_form(&mut forms, &texts, &mismatch.path) {
                return result;
            }
        }
    };
    let mut converted = convert_in(Round::First)?;
    keep_common(&mut converted, &convert_in(Round::Second)?);
    Ok(converted)
}

/// Counts through the forms of the texts at or below `path`. Returns false once all have been tried.
fn try_next_form(forms: &mut Forms, texts: &[(String, usize)], path: &str) -> bool {
    let is_below = |text: &str| {
        text.strip_prefix(path)
            .is_some_and(|rest| rest.is_empty() || path.is_empty() || rest.starts_with(['.', '[']))
    };
    let suspects =
        BTreeSet::from_iter(texts.iter().filter(|(text, _)| is_below(text)).map(|(_, schema)| *schema));
    suspects.into_iter().any(|schema| {
        let form = forms.entry(schema).or_default();
        *form = (*form + 1) % FORMS.len();
        *form > 0
    })
}

/// Removes from `value` what `other` does not have too. Returns whether it is left with anything of its own.
fn keep_common(value: &mut Value, other: &Value) -> bool {
    if value == other {
        return true;
    }
    match (value, other) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.retain(|name, field| keep_common(field, &other[name]));
            !fields.is_empty()
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let mut others = others.iter();
            items.retain_mut(|item| others.next().is_some_and(|other| keep_common(item, other)));
            !items.is_empty()
        }
        _ => false,
    }
}

impl Placeholders<'_> {
    fn choose<T>(&self, first: T, second: T) -> T {
        if self.round == Round::First { first } else { second }
    }

    fn fill(&mut self, value: &mut Value, schema: &Schema, path: &str) {
        match (value, item_schema(schema)) {
            (Value::Object(fields), _) => self.fill_fields(fields, schema, path),
            (Value::Array(items), Some(schema)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.fill(item, schema, &format!("{path}[{index}]"));
                }
            }
            _ => {}
        }
    }

    fn fill_fields(&mut self, fields: &mut Map<String, Value>, schema: &Schema, path: &str) {
        let path_of = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        let variants = best_variants(fields, schema);
        let variant = self.choose(variants.first(), variants.last()).copied();
        for name in required(schema).iter().chain(variant.map_or(&[][..], required)) {
            let Some(shape) = property(schema, name) else { continue };
            let field = fields.entry(name).or_insert(Value::Null);
            // The server leaves null in place of a struct or a list that it has emptied.
            if field.is_null() && shape.nullable != Some(true) {
                let tag =
                    variant.and_then(|variant| property(variant, name)).filter(|tag| tag.enum_.is_some());
                *field = self.placeholder(tag.unwrap_or(shape), path_of(name));
            }
        }
        // The same for one that has a default, where serde would refuse the null.
        fields.retain(|name, field| {
            !field.is_null() || property(schema, name).is_none_or(|it| it.nullable == Some(true))
        });
        for (name, field) in fields {
            if let Some(shape) = property(schema, name).or(value_schema(schema)) {
                self.fill(field, shape, &path_of(name));
            }
        }
    }

    fn placeholder(&mut self, schema: &Schema, path: String) -> Value {
        if let Some([first, .., last] | [first @ last]) = schema.enum_.as_deref() {
            return self.choose(first, last).0.clone();
        }
        let digit = self.choose(1, 2);
        // Zero and one differ in more of what a program may derive from them. `NonZero` types have a minimum or a `not`.
        let allows_zero = schema.not.is_none() && schema.minimum.is_none_or(|minimum| minimum <= 0.0);
        match (schema.type_.as_deref(), schema.format.as_deref()) {
            (Some("array"), _) => {
                // A tuple or an array has a fixed length.
                let length = schema.min_items.unwrap_or_default().max(self.choose(0, 1));
                let item = item_schema(schema)
                    .into_iter()
                    .flat_map(|item| (0..length).map(move |index| (item, index)));
                item.map(|(item, index)| self.placeholder(item, format!("{path}[{index}]"))).collect()
            }
            (Some("boolean"), _) => json!(self.choose(false, true)),
            (Some("integer" | "number"), _) => json!(digit - i32::from(allows_zero)),
            (Some("string"), Some("byte")) => json!(self.choose("AA==", "AQ==")),
            (Some("string"), Some("date")) => json!(format!("2001-01-0{digit}")),
            (Some("string"), Some("date-time")) => json!(format!("2001-01-0{digit}T00:00:00Z")),
            (Some("string"), Some("ip" | "ipv4")) => json!(format!("192.0.2.{digit}")),
            (Some("string"), Some("ipv6")) => json!(format!("2001:db8::{digit}")),
            (Some("string"), Some("uri")) => json!(format!("placeholder:{digit}")),
            (Some("string"), Some("uuid")) => json!(format!("{digit:032}")),
            (Some("string"), _) => {
                let address = std::ptr::from_ref(schema).addr();
                self.texts.push((path, address));
                json!(
                    FORMS[self.forms.get(&address).copied().unwrap_or_default()]
                        .replace('#', &digit.to_string())
                )
            }
            _ if schema.x_kubernetes_int_or_string == Some(true) => json!(digit.to_string()),
            _ => json!({}),
        }
    }
}

fn required(schema: &Schema) -> &[String] {
    schema.required.as_deref().unwrap_or_default()
}

pub(super) fn item_schema(list: &Schema) -> Option<&Schema> {
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &list.items { Some(item) } else { None }
}

pub(super) fn value_schema(map: &Schema) -> Option<&Schema> {
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &map.additional_properties {
        Some(value)
    } else {
        None
    }
}

pub(super) fn property<'a>(schema: &'a Schema, name: &str) -> Option<&'a Schema> {
    schema.properties.as_ref()?.get(name)
}

/// The variants of an enum that the fields agree with and have the most of.
fn best_variants<'a>(fields: &Map<String, Value>, schema: &'a Schema) -> Vec<&'a Schema> {
    let allows_tags = |variant: &&Schema| {
        fields.iter().all(|(name, value)| {
            let tags = property(variant, name).and_then(|tag| tag.enum_.as_ref());
            tags.is_none_or(|tags| tags.iter().any(|tag| tag.0 == *value))
        })
    };
    let fit = |variant: &&Schema| {
        let present = required(variant).iter().filter(|&name| fields.contains_key(name)).count();
        (present, present == required(variant).len())
    };
    let variants = || schema.one_of.iter().chain(&schema.any_of).flatten().filter(allows_tags);
    let best = variants().map(|variant| fit(&variant)).max();
    variants().filter(|variant| Some(fit(variant)) == best).collect()
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use std::{
        net::{IpAddr, SocketAddr},
        num::NonZeroU8,
    };

    use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time};
    use kube_core::{CustomResource, CustomResourceExt};
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Oven")]
    struct OvenSpec {
        trays: NonZeroU8,
        lit: Time,
        address: IpAddr,
        power: Quantity,
        preheat: kube_core::Duration,
        panel: SocketAddr,
        size: [u8; 3],
        fuel: Fuel,
        shelves: Vec<u8>,
        timers: BTreeMap<String, Vec<Timer>>,
    }

    #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[serde(tag = "type")]
    enum Fuel {
        Gas { pressure: u32, supplier: String, purge: kube_core::Duration },
        Wood { tree: String, dry: bool },
    }

    #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
    struct Timer {
        name: String,
        minutes: f32,
    }

    #[test]
    fn the_fields_that_are_present_are_converted_and_no_placeholder_is_left() {
        let schema = Oven::crd().spec.versions.remove(0).schema.unwrap().open_api_v3_schema.unwrap();
        let through_the_type = |object: &Value| {
            kube_core::redact::from_value::<Oven>(object)
                .map(|oven| json!(oven.spec))
                .map_err(Failure::Mismatch)
        };
        for spec in [
            json!({ "fuel": { "type": "Gas" }, "timers": {} }),
            json!({ "trays": 1, "fuel": { "type": "Wood", "dry": false }, "timers": { "a": [{ "name": "1" }] } }),
        ] {
            let converted = convert(&json!({ "metadata": {}, "spec": spec }), &schema, through_the_type);
            assert_eq!(converted.unwrap(), spec);
        }
        for object in [json!({ "metadata": {} }), json!({ "metadata": {}, "spec": null })] {
            let converted = convert(&object, &schema, through_the_type).unwrap();
            assert_eq!(converted, json!({ "timers": {} }));
        }
        assert!(
            convert(&json!({ "metadata": {}, "spec": { "trays": "two" } }), &schema, through_the_type)
                .is_err()
        );
    }
}
