//! What a program asks of a child, apart from what merely came with the Rust value.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kube_client::core::{ApiResource, DynamicObject, ObjectMeta, TypeMeta};
use ring::digest::SHA256;
use serde_json::{Value, json};

use super::marks::{FORMER_MARK, KEY, MANAGED_BY, MARK, OWNER_UID, RELEASED};
use crate::{
    clusters::owner::{OwnerStamp, RECORD_PREFIX},
    object::hash_of,
    reconcile::finalizer,
};

/// The annotations in which tools keep what they have applied, a Secret's data included.
const COPIES_OF_CONTENT: [&str; 4] = [
    "banzaicloud.com/last-applied",
    "kapp.k14s.io/original",
    "kubectl.kubernetes.io/last-applied-configuration",
    "objectset.rio.cattle.io/applied",
];

/// How the keys begin by which tools track an object that they deployed or control. With them, a copy would be pruned
/// or adopted by that tool.
const TRACKING_PREFIXES: [&str; 12] = [
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/tracking-id",
    "config.k8s.io/owning-inventory",
    "deployment.kubernetes.io/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kustomize.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
    "pv.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/",
];

/// Leaves what a program can want of a child. It may have built `wanted` from an object that it read.
pub(super) fn normalize(wanted: &mut DynamicObject, kind: &ApiResource) {
    let was_read = wanted.metadata.uid.is_some();
    clear_server_fields(wanted);
    wanted
        .types
        .get_or_insert_with(|| TypeMeta { api_version: kind.api_version.clone(), kind: kind.kind.clone() });
    let meta = &mut wanted.metadata;
    if was_read {
        // Garbage collection would delete a copy that kept the original's owners.
        (meta.owner_references, meta.finalizers) = (None, None);
    }
    for map in [&mut meta.labels, &mut meta.annotations] {
        if let Some(entries) = map {
            entries.retain(|key, _| !(is_bookkeeping(key) || was_read && is_tracking(key)));
        }
        map.take_if(|entries| entries.is_empty());
    }
    drop_nulls(&mut wanted.data);
    encode_string_data(wanted, kind);
    drop_aggregated_rules(wanted, kind);
}

/// Manifests give an aggregated ClusterRole `rules: []`. Kubernetes fills those in, and each apply would empty them again.
fn drop_aggregated_rules(wanted: &mut DynamicObject, kind: &ApiResource) {
    if kind.group == "rbac.authorization.k8s.io"
        && let Some(fields) = wanted.data.as_object_mut()
        && fields.contains_key("aggregationRule")
    {
        fields.remove("rules");
    }
}

/// Takes from an edited child the bookkeeping that the edit has copied from elsewhere, and gives it back its own.
pub(super) fn keep_own_bookkeeping(edited: &mut ObjectMeta, present: &ObjectMeta) {
    for (edited, present) in
        [(&mut edited.labels, &present.labels), (&mut edited.annotations, &present.annotations)]
    {
        let Some(edited) = edited else { continue };
        edited.retain(|key, value| {
            if !is_bookkeeping(key) {
                return true;
            }
            let own = present.as_ref().and_then(|present| present.get(key));
            own.map(|own| value.clone_from(own)).is_some()
        });
    }
    // The child may be an owner itself, whose record an edit that sets all annotations or finalizers would erase.
    for (key, record) in
        present.annotations.iter().flatten().filter(|(key, _)| key.starts_with(RECORD_PREFIX))
    {
        edited.annotations.get_or_insert_default().insert(key.clone(), record.clone());
    }
    for name in present.finalizers.iter().flatten().filter(|name| name.starts_with(RECORD_PREFIX)) {
        if !finalizer::has(edited, name) {
            edited.finalizers.get_or_insert_default().push(name.clone());
        }
    }
}

/// Whether a label or an annotation is about one object alone: our marks, or a tool's copy of the object's content.
fn is_bookkeeping(key: &str) -> bool {
    [MANAGED_BY, OWNER_UID, KEY, MARK, FORMER_MARK, RELEASED, OwnerStamp::ANNOTATION].contains(&key)
        || key.starts_with(RECORD_PREFIX)
        || COPIES_OF_CONTENT.contains(&key)
}

fn is_tracking(key: &str) -> bool {
    key.contains("last-applied") || TRACKING_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub(super) fn clear_server_fields(object: &mut DynamicObject) {
    let ObjectMeta { name, namespace, labels, annotations, owner_references, finalizers, .. } =
        std::mem::take(&mut object.metadata);
    object.metadata = ObjectMeta {
        name,
        namespace,
        labels,
        annotations,
        owner_references,
        finalizers,
        ..ObjectMeta::default()
    };
    if let Some(fields) = object.data.as_object_mut() {
        fields.remove("status");
    }
}

/// serde writes a `None` as null, which an apply would take for a claim on the field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The server moves a Secret's `stringData` into `data` after it has noted who owns what. So nobody would own those
/// keys, and none could be dropped.
pub(super) fn encode_string_data(object: &mut DynamicObject, kind: &ApiResource) {
    if !is_secret(kind) {
        return;
    }
    let Some(texts) = object.data.get("stringData") else { return };
    let Ok(texts) = serde_json::from_value::<BTreeMap<String, String>>(texts.clone()) else { return };
    let Some(fields) = object.data.as_object_mut() else { return };
    fields.remove("stringData");
    for (key, text) in texts {
        if let Some(data) = fields.entry("data").or_insert_with(|| json!({})).as_object_mut() {
            data.insert(key, json!(ByteString(text.into_bytes())));
        }
    }
}

/// A key of a Secret whose value is a number or the like, as an unquoted one in YAML is.
pub(super) fn key_without_text<'a>(object: &'a DynamicObject, kind: &ApiResource) -> Option<&'a str> {
    if !is_secret(kind) {
        return None;
    }
    let mut entries =
        ["data", "stringData"].into_iter().filter_map(|field| object.data[field].as_object()).flatten();
    entries.find(|(_, value)| !value.is_string()).map(|(key, _)| key.as_str())
}

pub(super) fn is_secret(kind: &ApiResource) -> bool {
    kind.group.is_empty() && kind.plural == "secrets"
}

/// A hash of a [normalized](normalize) wish, without the name and the namespace, that is the same in every process and release.
pub(super) fn digest(wanted: &DynamicObject) -> u64 {
    let mut canonical = Vec::with_capacity(1024);
    append(&mut canonical, &json!(ObjectMeta { name: None, namespace: None, ..wanted.metadata.clone() }));
    append(&mut canonical, &wanted.data);
    let mut bytes = [0; 8];
    bytes.copy_from_slice(&ring::digest::digest(&SHA256, &canonical).as_ref()[..8]);
    u64::from_be_bytes(bytes)
}

fn append(canonical: &mut Vec<u8>, value: &Value) {
    let mut begin = |tag: u8, length: usize| {
        canonical.push(tag);
        canonical.extend((length as u64).to_be_bytes());
    };
    match value {
        Value::Object(fields) => {
            begin(b'{', fields.len());
            // A feature of serde_json keeps the keys in the order of a program's `HashMap`.
            let mut fields = Vec::from_iter(fields);
            fields.sort_by_key(|(key, _)| *key);
            for (key, field) in fields {
                canonical.extend(key.as_bytes());
                canonical.push(0);
                append(canonical, field);
            }
        }
        Value::Array(items) => {
            begin(b'[', items.len());
            items.iter().for_each(|item| append(canonical, item));
        }
        Value::String(text) => {
            begin(b'"', text.len());
            canonical.extend(text.as_bytes());
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {
            let text = value.to_string();
            begin(b'=', text.len());
            canonical.extend(text.as_bytes());
        }
    }
}

/// A hash for this process of all but the status, the resourceVersion and the managedFields.
pub(super) fn hash_of_content(object: &DynamicObject) -> u64 {
    let metadata =
        json!(ObjectMeta { resource_version: None, managed_fields: None, ..object.metadata.clone() });
    let mut fields: Vec<_> =
        object.data.as_object().into_iter().flatten().filter(|(key, _)| *key != "status").collect();
    fields.sort_by_key(|(key, _)| *key);
    hash_of(&(object.types.as_ref().map(|types| &types.api_version), metadata, fields))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hash is in users' clusters. If it changed, every wish would count as a new one.
    #[test]
    fn the_stored_hash_stays() {
        let wanted = json!({ "metadata": { "name": "a" }, "spec": { "b": [1, true], "a": "text" } });
        assert_eq!(format!("{:016x}", digest(&serde_json::from_value(wanted).unwrap())), "ffc953de17d09e76");
    }
}
