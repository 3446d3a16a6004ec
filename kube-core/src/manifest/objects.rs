//! Finds the objects in one document.

use super::error::{Located, Problem};
use crate::{
    DynamicObject, TypeMeta,
    yaml::{Content, Node},
};

/// `ObjectMeta` drops any other key in silence, so the server would never get to refuse it.
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Adds what a document stands for to `objects`.
pub(super) fn collect(root: &Node, objects: &mut Vec<DynamicObject>) -> Result<(), Located> {
    collect_item(root, None, objects)
}

/// `implied` is the type that an enclosing list, such as a `PodList`, gives to items without their own.
fn collect_item(
    node: &Node,
    implied: Option<&TypeMeta>,
    objects: &mut Vec<DynamicObject>,
) -> Result<(), Located> {
    match node.content {
        Content::Null => return Ok(()),
        Content::Map(_) => {}
        _ => return Err(Problem::NoObject.at(node.line)),
    }
    let types = match implied {
        Some(implied) if node.get("kind").is_none() => implied.clone(),
        _ => TypeMeta { api_version: required(node, "apiVersion")?, kind: required(node, "kind")? },
    };
    let Some((item_kind, items)) = as_list(node, &types) else {
        objects.push(object(node, types)?);
        return Ok(());
    };
    let item_type = TypeMeta { api_version: types.api_version.clone(), kind: item_kind.to_owned() };
    for item in items {
        collect_item(item, Some(&item_type).filter(|_| !item_kind.is_empty()), objects)?;
    }
    Ok(())
}

/// The kind of a list's items, which is empty for a plain `List`, and those items.
fn as_list<'a>(node: &'a Node, types: &'a TypeMeta) -> Option<(&'a str, &'a [Node])> {
    let item_kind = types.kind.strip_suffix("List")?;
    // A custom kind may be called `AllowList`. Its objects have names, and lists have none.
    if !item_kind.is_empty() && node.get("metadata").is_some_and(|metadata| metadata.get("name").is_some()) {
        return None;
    }
    match &node.get("items")?.content {
        Content::List(items) => Some((item_kind, items)),
        Content::Null => Some((item_kind, &[])),
        _ => None,
    }
}

fn required(node: &Node, key: &'static str) -> Result<String, Located> {
    let text: Option<String> = node.get(key).map(Node::deserialize).transpose()?;
    text.filter(|text| !text.is_empty()).ok_or(Problem::Missing(key).at(node.line))
}

fn object(node: &Node, types: TypeMeta) -> Result<DynamicObject, Located> {
    if let Some(Content::Map(fields)) = node.get("metadata").map(|metadata| &metadata.content)
        && let Some((key, value)) = fields.iter().find(|(key, _)| !METADATA_FIELDS.contains(&&***key))
    {
        return Err(Problem::UnknownMetadata(key.to_string()).at(value.line));
    }
    let mut object: DynamicObject = node.deserialize()?;
    if object.metadata.name.as_deref().is_none_or(str::is_empty) {
        return Err(Problem::Missing("metadata.name").at(node.line_of("metadata")));
    }
    if let Some(fields) = object.data.as_object_mut() {
        fields.retain(|key, _| key != "apiVersion" && key != "kind");
    }
    object.types = Some(types);
    Ok(object)
}
