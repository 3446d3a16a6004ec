//! Protobuf bodies: objects of built-in kinds, the metadata of any kind, and the statuses and envelopes around them.

mod check;
mod deserializer;
mod fields;
mod framers;
mod leaves;
mod members;
mod messages;
mod schema;
#[rustfmt::skip]
mod table;
#[cfg(test)]
mod tests;
mod trim;

use std::ops::Range;

use kube_core::redact::Mismatch;
use serde::de::DeserializeOwned;

pub(crate) use self::schema::Kind;
pub(super) use self::{
    check::is_sound,
    framers::{ListFramer, WatchFramer},
    messages::{Envelope, ManagedFields, identity, list_meta, metadata, status},
    trim::{append_without, meta_field},
};
use super::DecodeError;

/// What every protobuf body, and every object in a watch, starts with.
const MAGIC: &[u8] = b"k8s\0";

/// Decodes a whole object, which is a bare message.
pub(super) fn object<K: DeserializeOwned>(kind: &Kind, bytes: &[u8]) -> Result<K, Box<DecodeError>> {
    deserializer::object(kind, bytes).map_err(|mismatch| DecodeError::new(identity(bytes).into(), mismatch))
}

/// Where `part`, which is a slice of `whole`, lies in it.
pub(super) fn range_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

/// The bytes are not the message that they should be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Damaged;

impl From<prost::DecodeError> for Damaged {
    fn from(_: prost::DecodeError) -> Self {
        Self
    }
}

impl From<Damaged> for Mismatch {
    fn from(_: Damaged) -> Self {
        Self { path: String::new(), cause: "its protobuf is damaged".into() }
    }
}

impl From<Damaged> for crate::Error {
    fn from(_: Damaged) -> Self {
        super::malformed("its protobuf is damaged")
    }
}
