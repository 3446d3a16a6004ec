//! Takes the fields that a Rust type lacks through a conversion. A CRD has such fields while it is newer than the program.
//!
//! They keep their place, which is right if the other version has them there too. If it does not, the server prunes them. So
//! they also travel in an annotation, from which they are put back on the way home. That annotation is a stored format.

use std::collections::BTreeMap;

use json_patch::jsonptr::PointerBuf;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps as Schema;
use kube_client::core::edit;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Failure, Version,
    partial::{item_schema, property, value_schema},
};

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

    /// What `converted` has already, stays.
    fn added_to(&self, converted: &Value) -> Value {
        edit::apply(&self.with, &self.without, converted)
    }
}

pub(super) fn convert<Hub>(object: &Value, from: &Version<Hub>, to: &Version<Hub>) -> Result<Value, Failure> {
    let mut converted = (to.from_hub)((from.to_hub)(object)?)?;
    let text = object["metadata"]["annotations"][ANNOTATION].as_str();
    let unknown = find(object, from)?;
    if text.is_none() && unknown.is_none() {
        return Ok(converted);
    }

    let mut by_version: BTreeMap<String, Unknown> =
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let own = by_version.remove(&to.api_version);
    let restored =
        |converted: &Value| own.as_ref().map_or_else(|| converted.clone(), |own| own.added_to(converted));
    let only_restored = restored(&converted);
    converted = match unknown {
        None => only_restored,
        Some(unknown) => {
            let in_place = unknown.added_to(&converted);
            // The other type may have another meaning for such a name.
            let is_unread = (to.reencode)(&in_place).ok() == (to.reencode)(&converted).ok();
            let both = if is_unread { restored(&in_place) } else { only_restored.clone() };
            // Fields that have only come back to where they were from need no annotation.
            let have_come_home =
                is_unread && in_place != converted && unknown.added_to(&only_restored) == only_restored;
            if own.is_none() || !have_come_home {
                by_version.insert(from.api_version.clone(), unknown);
            }
            both
        }
    };

    let annotations = &mut converted["metadata"]["annotations"];
    if !by_version.is_empty() {
        annotations[ANNOTATION] = json!(by_version).to_string().into();
    } else if let Value::Object(annotations) = annotations {
        annotations.remove(ANNOTATION);
    }
    Ok(converted)
}

fn find<Hub>(object: &Value, version: &Version<Hub>) -> Result<Option<Unknown>, Failure> {
    let mut paths = Vec::new();
    outside_schema(object, version.schema(), &mut PointerBuf::root(), &mut paths);
    if paths.is_empty() {
        return Ok(None);
    }
    // Where the schema allows any field, only the type can tell which it knows. It also reads aliases, and never writes them.
    let seen = (version.reencode)(object)?;
    paths.retain(|path| path.resolve(&seen).is_err());
    let without = |paths: &[PointerBuf]| {
        let mut rest = object.clone();
        paths.iter().for_each(|path| drop(path.delete(&mut rest)));
        rest
    };
    let are_unread =
        |paths: &[PointerBuf]| (version.reencode)(&without(paths)).is_ok_and(|rest| rest == seen);
    if !paths.is_empty() && !are_unread(&paths) {
        paths.retain(|path| are_unread(std::slice::from_ref(path)));
    }
    Ok((!paths.is_empty()).then(|| Unknown::between(object, &without(&paths))))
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
