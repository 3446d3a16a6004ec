//! JSON bodies.

pub(super) mod embedded;
mod framers;
mod scanner;
mod skim;

use std::{ops::Range, panic::catch_unwind};

pub(super) use kube_core::redact::from_slice as parse;
use kube_core::{ObjectMeta, redact::Mismatch};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

pub(super) use self::{
    framers::{ListFramer, WatchFramer, types_of_items},
    scanner::Marks,
};
use super::{DecodeError, Identity};

/// serde_json's own limit of 128 is too high: in a debug build, a large recursive type such as a CRD's schema
/// would overflow a thread's 2 MiB of stack first.
const MAX_DEPTH: usize = 100;

/// Decodes a whole object.
pub(super) fn object<T: DeserializeOwned>(
    bytes: &mut [u8],
    marks: &Marks,
    managed_fields: bool,
) -> Result<T, Box<DecodeError>> {
    let bytes = without(bytes, marks.managed_fields.clone().filter(|_| !managed_fields));
    let parsed = catch_unwind(|| if marks.depth <= MAX_DEPTH { parse(bytes) } else { Err(too_deep()) });
    // A user's type that panics on one object must not end the watch of all others. Its message may quote a secret.
    let parsed = parsed.unwrap_or_else(|_| {
        Err(Mismatch { path: String::new(), cause: "its type's `Deserialize` panicked".into() })
    });
    parsed.map_err(|mismatch| {
        let metadata = Marks::of(bytes).metadata.map(|range| salvage_identity(&bytes[range]));
        DecodeError::new(metadata.unwrap_or_default(), mismatch)
    })
}

/// Decodes an object's metadata and reads no more of it, whether or not the server sent more.
pub(super) fn metadata(
    bytes: &mut [u8],
    marks: &Marks,
    managed_fields: bool,
) -> Result<ObjectMeta, Box<DecodeError>> {
    let not_an_object = || {
        let mismatch = Mismatch { path: "metadata".into(), cause: "it identifies no object".into() };
        DecodeError::new(ObjectMeta::default(), mismatch)
    };
    let range = marks.metadata.clone().ok_or_else(not_an_object)?;
    let cut = marks.managed_fields.as_ref().filter(|_| !managed_fields);
    let cut = cut.map(|cut| cut.start - range.start..cut.end - range.start);
    let bytes = without(&mut bytes[range], cut);
    match parse(bytes) {
        Ok(ObjectMeta { name: None, generate_name: None, uid: None, creation_timestamp: None, .. }) => {
            Err(not_an_object())
        }
        Ok(metadata) => Ok(metadata),
        Err(Mismatch { path, cause }) => {
            let path = format!("metadata.{path}").trim_end_matches('.').to_owned();
            Err(DecodeError::new(salvage_identity(bytes), Mismatch { path, cause }))
        }
    }
}

/// Closes the gap that `cut` leaves by moving the shorter side.
fn without(bytes: &mut [u8], cut: Option<Range<usize>>) -> &[u8] {
    let Some(cut) = cut else { return bytes };
    if cut.start <= bytes.len() - cut.end {
        bytes.copy_within(..cut.start, cut.len());
        &bytes[cut.len()..]
    } else {
        bytes.copy_within(cut.end.., cut.start);
        &bytes[..bytes.len() - cut.len()]
    }
}

/// A copy of an object without its managedFields, and the marks of that copy.
pub(super) fn without_managed_fields(bytes: &[u8], marks: Marks) -> (Vec<u8>, Marks) {
    let (Some(metadata), Some(cut)) = (&marks.metadata, &marks.managed_fields) else {
        return (bytes.to_vec(), marks);
    };
    let metadata = Some(metadata.start..metadata.end - cut.len());
    ([&bytes[..cut.start], &bytes[cut.end..]].concat(), Marks { metadata, managed_fields: None, ..marks })
}

/// The text of an object's metadata.
pub(super) fn metadata_text<'a>(bytes: &'a [u8], marks: &Marks) -> Option<&'a [u8]> {
    Some(&bytes[marks.metadata.clone()?])
}

fn too_deep() -> Mismatch {
    Mismatch { path: String::new(), cause: format!("it is nested more than {MAX_DEPTH} levels deep") }
}

/// Reads the identity of an object from its metadata.
pub(super) fn identity_of<'a>(bytes: &'a [u8], marks: &Marks) -> Option<Identity<'a>> {
    serde_json::from_slice(metadata_text(bytes, marks)?).ok()
}

/// An object of a built-in kind starts with its kind and version in a watch, and lacks them in a list. Either way its
/// metadata comes next.
pub(super) fn without_leading_types<'a>(bytes: &'a [u8], marks: &Marks) -> &'a [u8] {
    let is_built_in = bytes.starts_with(br#"{"kind":"#) || bytes.starts_with(br#"{"metadata":"#);
    match &marks.metadata {
        Some(metadata) if is_built_in => &bytes[metadata.start..],
        _ => bytes,
    }
}

/// Salvages what identifies an object from the JSON of its metadata, whichever of its fields are damaged.
fn salvage_identity(metadata: &[u8]) -> ObjectMeta {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Fields {
        name: Value,
        namespace: Value,
        uid: Value,
        resource_version: Value,
    }
    let found: Fields = serde_json::from_slice(metadata).unwrap_or_default();
    let text = |value: Value| value.as_str().map(str::to_owned);
    ObjectMeta {
        name: text(found.name),
        namespace: text(found.namespace),
        uid: text(found.uid),
        resource_version: text(found.resource_version),
        ..ObjectMeta::default()
    }
}
