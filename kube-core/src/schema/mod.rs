//! From the JSON Schema that schemars writes to the structural schema that a CRD needs.
//!
//! A structural schema gives each value one type and names all fields outside `oneOf` and `anyOf`, which
//! may only restrict values. Where it cannot say what the Rust type's JSON Schema says, it accepts more, never
//! less, and never has the server prune a field that the JSON Schema names.
//!
//! The stages are `generate`, then `read` into a [`Node`], then `write`.

mod conditions;
mod formats;
mod generate;
mod node;
mod read;
mod union;
mod write;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use schemars::JsonSchema;

use self::node::{Node, Type};

pub(crate) fn structural<K: JsonSchema>() -> serde_json::Result<JSONSchemaProps> {
    let mut root = read::read(&generate::json_schema::<K>());
    if let Some(metadata) = root.properties.get_mut("metadata") {
        *metadata = allowed_in_metadata(std::mem::take(metadata));
    }
    conditions::key_by_type(&mut root);
    serde_json::from_value(write::write(&root))
}

/// The server owns the schema of an object's metadata. A CRD may restrict only the name.
fn allowed_in_metadata(metadata: Node) -> Node {
    let mut properties = metadata.properties;
    properties.retain(|name, _| name == "name" || name == "generateName");
    Node { properties, ..Node::new(Type::Object) }
}
