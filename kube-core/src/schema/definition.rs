//! The schema of a derived CRD.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use schemars::JsonSchema;

use super::{
    conditions, generate, immutable,
    node::{Node, RULES, Type},
    read, write,
};
use crate::cel::Rule;

pub(crate) fn structural<K: JsonSchema>(root_rules: &[Rule]) -> serde_json::Result<JSONSchemaProps> {
    let mut root = read::read(&generate::json_schema::<K>());
    if let Some(rule) = misplaced_rule(&root) {
        return Err(serde::de::Error::custom(format_args!(
            "the rule `{rule}` cannot be limited to its variant: give the variant a field of its own"
        )));
    }
    if let Some(metadata) = root.properties.get_mut("metadata") {
        *metadata = allowed_in_metadata(std::mem::take(metadata));
    }
    if !root_rules.is_empty() {
        root.annotate(RULES.to_owned(), serde_json::to_value(root_rules)?);
    }
    immutable::add_rules(&mut root).map_err(serde::de::Error::custom)?;
    conditions::key_by_type(&mut root);
    serde_json::from_value(write::write(&root))
}

fn misplaced_rule(node: &Node) -> Option<&String> {
    let variants = node.unions.iter().flat_map(|(_, variants)| variants);
    let elements = node.items.as_deref().into_iter().chain(node.additional_properties.as_deref());
    let mut parts = node.properties.values().chain(elements).chain(variants);
    node.misplaced_rules.first().or_else(|| parts.find_map(misplaced_rule))
}

/// The server owns the schema of an object's metadata. A CRD may restrict only the name.
fn allowed_in_metadata(metadata: Node) -> Node {
    let mut properties = metadata.properties;
    properties.retain(|name, _| name == "name" || name == "generateName");
    Node { properties, ..Node::new(Type::Object) }
}
