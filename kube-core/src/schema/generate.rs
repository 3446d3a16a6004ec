//! Asks schemars for a type's JSON Schema, and adds the limits that k8s-openapi's own schemas leave out.
//!
//! Those limits depend on the Rust type. An `IntOrString` holds 32 bits and a `Quantity` any number, yet their
//! schemas are alike once schemars has inlined them. [`ByReference`] keeps such types recognisable.

use std::{borrow::Cow, marker::PhantomData};

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{MicroTime, Time},
    util::intstr::IntOrString,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

/// The server's `date-time` allows a fraction of any length and an offset of any size. jiff does not.
const TIMESTAMP: &str = r"^[0-9-]{10}[Tt][0-9:]{8}([.,][0-9]{1,9})?([Zz]|[+-]([01][0-9]|2[0-5]):[0-5][0-9])$";
/// jiff's timestamps end late on 9999-12-30, and people write the day after for "never".
const AFTER_LAST_TIMESTAMP: &str = "^9999-12-(31|30[Tt]23)";

/// The schema of `K`, with no `$ref` except where a recursive type repeats.
pub(super) fn json_schema<K: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut generator = settings.into_generator();
    let mut schema =
        generator.subschema_for::<ByReference<IntOrString, ByReference<Time, ByReference<MicroTime, K>>>>();
    schema.ensure_object().entry("title").or_insert_with(|| K::schema_name().into());

    let mut schema = schema.to_value();
    let int32_limits = json!({ "minimum": i32::MIN, "maximum": i32::MAX });
    let time_limits = json!({ "pattern": TIMESTAMP, "not": { "pattern": AFTER_LAST_TIMESTAMP } });
    inline_with_limits::<IntOrString>(&mut schema, &int32_limits, &mut generator);
    inline_with_limits::<Time>(&mut schema, &time_limits, &mut generator);
    inline_with_limits::<MicroTime>(&mut schema, &time_limits, &mut generator);
    schema
}

/// Has the schema of `K`, in which each `T` is a `$ref`.
///
/// schemars inlines every type except one that it meets inside itself. This type takes the id of `T`, so to
/// schemars all of `K` lies inside a `T`. The price is that schemars puts no `regex` or `length` on a `$ref`.
struct ByReference<T, K>(PhantomData<(T, K)>);

impl<T: JsonSchema, K: JsonSchema> JsonSchema for ByReference<T, K> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        T::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<K>()
    }
}

/// Replaces each reference to `T` by the schema of `T` and the keywords in `limits`.
fn inline_with_limits<T: JsonSchema>(schema: &mut Value, limits: &Value, generator: &mut SchemaGenerator) {
    let mut definition = T::json_schema(generator);
    definition.ensure_object().extend(limits.as_object().cloned().unwrap_or_default());
    replace_references(schema, &format!("#/$defs/{}", T::schema_name()), &definition);
}

fn replace_references(value: &mut Value, reference: &str, definition: &Schema) {
    match value {
        Value::Object(keywords) if keywords.get("$ref").is_some_and(|target| target == reference) => {
            keywords.remove("$ref");
            // What a field says of itself, such as its description, wins over what its type says.
            for (keyword, value) in definition.as_object().into_iter().flatten() {
                keywords.entry(keyword).or_insert_with(|| value.clone());
            }
        }
        Value::Object(keywords) => {
            keywords.values_mut().for_each(|child| replace_references(child, reference, definition));
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| replace_references(item, reference, definition))
        }
        _ => {}
    }
}
