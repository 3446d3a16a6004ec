//! The steps to a structural schema, for a program that runs schemars itself.

use schemars::{
    Schema,
    transform::{Transform, transform_subschemas},
};
use serde_json::{Value, json};

use super::{read, write};

/// Makes a schema structural, as a CRD's must be. Generate it with `inline_subschemas`.
///
/// Unlike the derive, it neither keys `conditions` by their type nor bounds times and `IntOrString`.
///
/// # Panics
///
/// As `crd()` does, if free-form JSON is marked `#[x_kube(immutable)]`.
#[derive(Clone, Debug)]
pub struct StructuralSchemaRewriter;

impl Transform for StructuralSchemaRewriter {
    fn transform(&mut self, schema: &mut Schema) {
        OptionalEnum.transform(schema);
        let root = read::read(schema.as_value());
        #[cfg(feature = "derive")]
        let root = {
            let mut root = root;
            super::immutable::add_rules(&mut root).unwrap_or_else(|error| panic!("{error}"));
            root
        };
        if let Ok(structural) = write::write(&root).try_into() {
            *schema = structural;
        }
    }
}

/// Turns OpenAPI's "this or null", which schemars writes for an optional enum, into `nullable`.
#[derive(Clone, Debug, Default)]
pub struct OptionalEnum;

impl Transform for OptionalEnum {
    fn transform(&mut self, schema: &mut Schema) {
        transform_subschemas(self, schema);
        let is_null =
            |branch: &Value| branch["enum"] == json!([null]) || branch.get("const") == Some(&Value::Null);
        let value = match schema.get("anyOf").and_then(Value::as_array).map(Vec::as_slice) {
            Some([Value::Object(value), null]) if is_null(null) => value.clone(),
            _ => return,
        };
        schema.remove("anyOf");
        schema.insert("nullable".to_owned(), true.into());
        for (keyword, value) in value {
            schema.ensure_object().entry(keyword).or_insert(value);
        }
    }
}

/// Makes an optional `IntOrString` or `Quantity` nullable, which schemars does not since it has no `type`.
#[derive(Clone, Debug, Default)]
pub struct OptionalIntOrString;

impl Transform for OptionalIntOrString {
    fn transform(&mut self, schema: &mut Schema) {
        transform_subschemas(self, schema);
        let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        for (name, property) in
            schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
        {
            if property["x-kubernetes-int-or-string"] == true && !required.contains(&json!(name)) {
                property["nullable"] = true.into();
            }
        }
    }
}
