//! Converts an object that lacks required fields, and so does not decode.
//!
//! The API server sends such objects in the ordinary course of a server-side apply: it takes out the fields that the
//! applier owned before, and converts the rest to the version of each other manager.
//!
//! The missing fields are filled in from the schema twice, with different placeholders, and both results are converted.
//! What then differs came from a placeholder, and is left out. A value that the program derives alike from both
//! cannot be told from a constant, and stays.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::{Map, Value, json};

#[derive(Clone, Copy)]
enum Placeholders {
    First,
    Second,
}

pub(super) fn convert<E>(
    object: &Value,
    schema: &Schema,
    convert_whole: impl Fn(&Value) -> Result<Value, E>,
) -> Result<Value, E> {
    let convert_with = |placeholders: Placeholders| {
        let mut whole = object.clone();
        placeholders.fill(&mut whole, schema);
        convert_whole(&whole)
    };
    let mut converted = convert_with(Placeholders::First)?;
    keep_common(&mut converted, &convert_with(Placeholders::Second)?);
    Ok(converted)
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

impl Placeholders {
    fn choose<T>(self, first: T, second: T) -> T {
        match self {
            Self::First => first,
            Self::Second => second,
        }
    }

    fn fill(self, value: &mut Value, schema: &Schema) {
        match value {
            Value::Object(fields) => self.fill_fields(fields, schema),
            Value::Array(items) => {
                if let Some(JSONSchemaPropsOrArray::Schema(schema)) = &schema.items {
                    items.iter_mut().for_each(|item| self.fill(item, schema));
                }
            }
            _ => {}
        }
    }

    fn fill_fields(self, fields: &mut Map<String, Value>, schema: &Schema) {
        let variants = best_variants(fields, schema);
        let variant = self.choose(variants.first(), variants.last()).copied();
        for name in required(schema).iter().chain(variant.map_or(&[][..], required)) {
            let Some(shape) = property(schema, name) else { continue };
            let field = fields.entry(name).or_insert(Value::Null);
            // The server leaves null in place of a struct or a list that it has emptied.
            if field.is_null() && shape.nullable != Some(true) {
                let tag =
                    variant.and_then(|variant| property(variant, name)).filter(|tag| tag.enum_.is_some());
                *field = self.placeholder(tag.unwrap_or(shape));
            }
        }
        // The same for one that has a default, where serde would refuse the null.
        fields.retain(|name, field| {
            !field.is_null() || property(schema, name).is_none_or(|it| it.nullable == Some(true))
        });
        for (name, field) in fields {
            let map_values = match &schema.additional_properties {
                Some(JSONSchemaPropsOrBool::Schema(values)) => Some(&**values),
                _ => None,
            };
            if let Some(shape) = property(schema, name).or(map_values) {
                self.fill(field, shape);
            }
        }
    }

    fn placeholder(self, schema: &Schema) -> Value {
        if let Some([first, .., last] | [first @ last]) = schema.enum_.as_deref() {
            return self.choose(first, last).0.clone();
        }
        let digit = self.choose(1, 2);
        // Zero and one differ in more of what a program may derive from them. `NonZero` types have a minimum or a `not`.
        let allows_zero = schema.not.is_none() && schema.minimum.is_none_or(|minimum| minimum <= 0.0);
        match (schema.type_.as_deref(), schema.format.as_deref()) {
            (Some("array"), _) => match (self, &schema.items) {
                (Self::Second, Some(JSONSchemaPropsOrArray::Schema(item))) => json!([self.placeholder(item)]),
                _ => json!([]),
            },
            (Some("boolean"), _) => json!(self.choose(false, true)),
            (Some("integer" | "number"), _) => json!(digit - i32::from(allows_zero)),
            (Some("string"), Some("byte")) => json!(self.choose("AA==", "AQ==")),
            (Some("string"), Some("date")) => json!(format!("2001-01-0{digit}")),
            (Some("string"), Some("date-time")) => json!(format!("2001-01-0{digit}T00:00:00Z")),
            (Some("string"), Some("ip" | "ipv4")) => json!(format!("192.0.2.{digit}")),
            (Some("string"), Some("ipv6")) => json!(format!("2001:db8::{digit}")),
            (Some("string"), Some("uri")) => json!(format!("placeholder:{digit}")),
            (Some("string"), Some("uuid")) => json!(format!("{digit:032}")),
            (Some("string"), _) => json!(digit.to_string()),
            _ if schema.x_kubernetes_int_or_string == Some(true) => json!(digit.to_string()),
            _ => json!({}),
        }
    }
}

fn required(schema: &Schema) -> &[String] {
    schema.required.as_deref().unwrap_or_default()
}

fn property<'a>(schema: &'a Schema, name: &str) -> Option<&'a Schema> {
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
    use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU8};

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
        fuel: Fuel,
        shelves: Vec<u8>,
        timers: BTreeMap<String, Vec<Timer>>,
    }

    #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[serde(tag = "type")]
    enum Fuel {
        Gas { pressure: u32 },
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
        let through_the_type = |object: &Value| Oven::deserialize(object).map(|oven| json!(oven.spec));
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
