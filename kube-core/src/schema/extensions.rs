//! What `#[x_kube(..)]` adds to a JSON Schema. Derived code calls these.

use std::{borrow::Cow, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::node::{IMMUTABLE, LIST_TYPE, MAP_KEYS, MAP_TYPE, RULES};
use crate::cel::{ListMerge, MergeStrategy, Rule};

/// The rules that a field's type has brought stay.
pub fn add_rule(schema: &mut Schema, rule: impl Into<Rule>) {
    append(schema, RULES, json!(rule.into()));
}

/// It takes the place of what the field's type has said.
pub fn set_merge_strategy(schema: &mut Schema, strategy: impl Into<MergeStrategy>) {
    let (keyword, value) = match strategy.into() {
        MergeStrategy::ListType(ListMerge::Map(keys)) => {
            schema.insert(MAP_KEYS.into(), json!(keys));
            (LIST_TYPE, json!("map"))
        }
        MergeStrategy::ListType(strategy) => {
            schema.remove(MAP_KEYS);
            (LIST_TYPE, json!(strategy))
        }
        // Kubernetes has one keyword for maps and structs.
        MergeStrategy::MapType(strategy) => (MAP_TYPE, json!(strategy)),
        MergeStrategy::StructType(strategy) => (MAP_TYPE, json!(strategy)),
    };
    schema.insert(keyword.into(), value);
}

/// The mark becomes a rule when the CRD is made.
pub fn mark_immutable(schema: &mut Schema) {
    schema.insert(IMMUTABLE.into(), true.into());
}

/// The schema of a `T` that is flattened into a struct.
///
/// Of several such schemas, schemars keeps the rules of the first alone, but the `allOf` of each. So the rules go there.
pub struct Flattened<T>(PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Flattened<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        if let Some(rules) = schema.remove(RULES) {
            append(&mut schema, "allOf", json!({ RULES: rules }));
        }
        schema
    }
}

fn append(schema: &mut Schema, keyword: &str, item: Value) {
    match schema.ensure_object().entry(keyword).or_insert_with(|| json!([])) {
        Value::Array(items) => items.push(item),
        // The conversion to a CRD's schema reports this.
        malformed => *malformed = json!([malformed.take(), item]),
    }
}
