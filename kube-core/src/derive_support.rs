//! What derived code calls. None of it is public API.

use std::borrow::Cow;

pub use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceValidation;
pub use kube_core_derive::discard;
pub use schemars;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
pub use serde;

pub use crate::schema::extensions::{Flattened, add_rule, mark_immutable, set_merge_strategy};
use crate::{ObjectMeta, cel::Rule, schema};

/// A custom resource as it is written.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Object<'a, Spec, Status> {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub metadata: &'a ObjectMeta,
    pub spec: &'a Spec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<&'a Status>,
}

/// The same with `no_spec`.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlatObject<'a, Spec, Status> {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub metadata: &'a ObjectMeta,
    #[serde(flatten)]
    pub spec: &'a Spec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<&'a Status>,
}

/// Stands for a resource whose schema is disabled.
pub struct AnyObject;

impl JsonSchema for AnyObject {
    fn schema_name() -> Cow<'static, str> {
        "Object".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object" })
    }
}

pub fn object_schema(description: &str, spec: Schema, status: Option<Schema>) -> Schema {
    let mut properties = serde_json::json!({ "spec": spec });
    if let Some(status) = status {
        properties["status"] = status.into();
    }
    json_schema!({ "type": "object", "description": description, "properties": properties, "required": ["spec"] })
}

pub fn flat_object_schema(description: &str, spec: Schema, status: Option<Schema>) -> Schema {
    let properties = serde_json::Map::from_iter(status.map(|status| ("status".to_owned(), status.into())));
    json_schema!({ "type": "object", "description": description, "properties": properties, "allOf": [spec] })
}

/// Completes a definition, which the macro wrote and checked, with the schema of `K` and rules for the whole object.
pub fn definition<K: JsonSchema>(json: &str, rules: &[Rule]) -> CustomResourceDefinition {
    let mut crd: CustomResourceDefinition = serde_json::from_str(json).expect("the macro writes a valid CRD");
    let schema = schema::structural::<K>(rules)
        .unwrap_or_else(|error| panic!("the schema of {} is malformed: {error}", crd.spec.names.kind));
    if let Some(version) = crd.spec.versions.first_mut() {
        version.schema = Some(CustomResourceValidation { open_api_v3_schema: Some(schema) });
    }
    crd
}
