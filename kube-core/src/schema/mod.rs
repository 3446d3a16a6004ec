//! From the JSON Schema that schemars writes to the structural schema that a CRD needs.
//!
//! A structural schema gives each value one type and names all fields outside `oneOf` and `anyOf`, which
//! may only restrict values. Where it cannot say what the Rust type says, it accepts more, never less,
//! and never has the server prune a field that the type can hold.

mod node;
mod read;
mod union;
mod write;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use schemars::{JsonSchema, generate::SchemaSettings};

pub(crate) fn structural<K: JsonSchema>() -> serde_json::Result<JSONSchemaProps> {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut root = read::read(settings.into_generator().into_root_schema_for::<K>().as_value());
    // The server owns the schema of the object's metadata, and allows no other.
    if let Some(metadata) = root.properties.get_mut("metadata") {
        metadata.properties.retain(|name, _| name == "name" || name == "generateName");
        *metadata = node::Node {
            properties: std::mem::take(&mut metadata.properties),
            ..node::Node::of(node::Type::Object)
        };
    }
    serde_json::from_value(write::write(&root))
}
