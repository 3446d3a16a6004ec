//! Protobuf bodies: metadata, and the statuses and envelopes around it.

mod fields;
mod framers;
mod messages;

use std::ops::Range;

pub(super) use self::{
    framers::{ListFramer, WatchFramer},
    messages::{Envelope, identity, list_meta, metadata, status},
};

/// What every protobuf body, and every object in a watch, starts with.
const MAGIC: &[u8] = b"k8s\0";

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

impl From<Damaged> for crate::Error {
    fn from(_: Damaged) -> Self {
        super::malformed("its protobuf is damaged")
    }
}
