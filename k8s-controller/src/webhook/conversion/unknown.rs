//! Takes the fields that a Rust type lacks through a conversion. A CRD has such fields while it is newer than the program.
//!
//! Nothing tells where they belong in another version. So those of the stored version travel in an annotation, from which
//! they are put back on the way home. Those of any other version could not be stored, and are refused.

use json_patch::jsonptr::PointerBuf;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps as Schema;
use kube_client::core::edit;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Failure, Version,
    partial::{item_schema, property, value_schema},
};
use crate::webhook::service::abridged;

const ANNOTATION: &str = "kube-runtime/unconverted";

/// The parts of an object that hold unknown fields. A list is there whole, so that its items can be recognized.
#[derive(Deserialize, Serialize)]
struct Unknown {
    with: Value,
    without: Value,
}

impl Unknown {
    fn between(with: &Value, without: &Value) -> Self {
        let (Value::Object(fields), Value::Object(known)) = (with, without) else {
            return Self { with: with.clone(), without: without.clone() };
        };
        let mut parts = Self { with: json!({}), without: json!({}) };
        for (name, field) in fields.iter().filter(|(name, field)| known.get(*name) != Some(field)) {
            let part = Self::between(field, &without[name]);
            parts.with[name] = part.with;
            if known.contains_key(name) {
                parts.without[name] = part.without;
            }
        }
        parts
    }
}

pub(super) fn convert<Hub>(
    object: &Value,
    (from, to): (&Version<Hub>, &Version<Hub>),
    stored: &str,
) -> Result<Value, Failure> {
    let mut converted = (to.from_hub)((from.to_hub)(object)?)?;
    let mut travelling = object["metadata"]["annotations"][ANNOTATION].as_str().map(str::to_owned);
    let unknown = find(object, from)?;
    if travelling.is_none() && unknown.is_empty() {
        return Ok(converted);
    }

    if from.api_version == stored {
        let parts = (!unknown.is_empty()).then(|| Unknown::between(object, &without(object, &unknown)));
        travelling = parts.map(|parts| json!(parts).to_string());
    } else {
        let home = travelling.take_if(|_| to.api_version == stored);
        if let Some(Unknown { with, without }) = home.and_then(|text| serde_json::from_str(&text).ok()) {
            converted = edit::apply(&with, &without, &converted);
        }
        // The server may have filled in a default that the stored object has too.
        let is_lost = |path: &PointerBuf| path.resolve(object).ok() != path.resolve(&converted).ok();
        if let Some(lost) = unknown.iter().find(|path| is_lost(path) && !from.may_skip(object, path)) {
            return Err(Failure::UnknownField {
                path: abridged(lost.as_str()).to_owned(),
                stored: stored.to_owned(),
            });
        }
    }
    match (travelling, &mut converted["metadata"]["annotations"]) {
        (Some(text), annotations) => annotations[ANNOTATION] = text.into(),
        (None, Value::Object(annotations)) => drop(annotations.remove(ANNOTATION)),
        (None, _) => {}
    }
    Ok(converted)
}

fn without(object: &Value, paths: &[PointerBuf]) -> Value {
    let mut rest = object.clone();
    paths.iter().for_each(|path| drop(path.delete(&mut rest)));
    rest
}

/// The paths of the fields that the Rust type lacks.
fn find<Hub>(object: &Value, version: &Version<Hub>) -> Result<Vec<PointerBuf>, Failure> {
    let mut paths = Vec::new();
    outside_schema(object, version.schema(), &mut PointerBuf::root(), &mut paths);
    if paths.is_empty() {
        return Ok(paths);
    }
    // Where the schema allows any field, only the type can tell which it knows. It also reads aliases, and never writes them.
    let seen = (version.reencode)(object)?;
    paths.retain(|path| path.resolve(&seen).is_err());
    let are_unread =
        |paths: &[PointerBuf]| (version.reencode)(&without(object, paths)).is_ok_and(|rest| rest == seen);
    if !paths.is_empty() && !are_unread(&paths) {
        paths.retain(|path| are_unread(std::slice::from_ref(path)));
    }
    Ok(paths)
}

impl<Hub> Version<Hub> {
    /// Whether the field may be one that the type reads, and skips when it writes because it is empty. Where the schema
    /// allows any field, nothing tells that from an unknown one, and to refuse it would refuse valid objects.
    fn may_skip(&self, object: &Value, path: &PointerBuf) -> bool {
        let is_empty =
            |value: &Value| [json!(false), json!(0), json!(""), json!([]), json!({})].contains(value);
        self.allows_any_field_at(path) && path.resolve(object).is_ok_and(is_empty)
    }

    /// Whether the type's own schema keeps the field at `path`, although it does not name it.
    fn allows_any_field_at(&self, path: &PointerBuf) -> bool {
        let mut schema = self.schema();
        for token in path.tokens() {
            let Some(parent) = schema else { return false };
            schema = item_schema(parent).or(property(parent, &token.decoded())).or(value_schema(parent));
            if schema.is_none() {
                return parent.x_kubernetes_preserve_unknown_fields == Some(true);
            }
        }
        false
    }
}

/// Collects the paths of the fields that `schema` does not name.
fn outside_schema(
    value: &Value,
    schema: Option<&Schema>,
    path: &mut PointerBuf,
    found: &mut Vec<PointerBuf>,
) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                if path.is_root() && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) {
                    continue;
                }
                let shape = schema.and_then(|schema| property(schema, name).or(value_schema(schema)));
                path.push_back(name.as_str());
                if shape.is_none() {
                    found.push(path.clone());
                }
                outside_schema(field, shape, path, found);
                path.pop_back();
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push_back(index);
                outside_schema(item, schema.and_then(item_schema), path, found);
                path.pop_back();
            }
        }
        _ => {}
    }
}
