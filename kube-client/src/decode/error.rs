//! Why a body, or one object in it, could not be read.

use std::fmt;

use kube_core::{ObjectMeta, redact::Mismatch};

/// A response cannot be read any further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResponseError {
    /// One object, watch event or other frame is larger than [`Limits`](crate::client::Limits) allows.
    #[error("a frame of the response exceeds the limit of {limit} bytes")]
    FrameTooLarge {
        /// The limit, in bytes after decompression.
        limit: usize,
    },
    /// A list is larger than [`Limits`](crate::client::Limits) allows to be collected in memory.
    #[error("the list exceeds the limit of {limit} bytes; use list_stream, or raise max_list_bytes")]
    ListTooLarge {
        /// The limit, in bytes after decompression.
        limit: usize,
    },
    /// The body ended in the middle of a frame or a list.
    #[error("the response was cut short")]
    Truncated,
    /// The body breaks the rules of its format.
    #[error("the response is malformed: {0}")]
    Malformed(&'static str),
}

/// One object does not fit its Rust type. A list or watch stream goes on after it.
///
/// It names the object and the field, and holds none of the object's values, so it is safe to log even for a Secret.
#[derive(Clone, Debug)]
pub struct DecodeError {
    metadata: ObjectMeta,
    mismatch: Mismatch,
    deletion: bool,
}

impl DecodeError {
    pub(super) fn new(metadata: ObjectMeta, mismatch: Mismatch) -> Box<Self> {
        let ObjectMeta { name, namespace, uid, resource_version, .. } = metadata;
        let metadata = ObjectMeta { name, namespace, uid, resource_version, ..ObjectMeta::default() };
        Box::new(Self { metadata, mismatch, deletion: false })
    }

    pub(super) fn in_deletion(mut self: Box<Self>, deletion: bool) -> Box<Self> {
        self.deletion = deletion;
        self
    }

    /// The object's name, namespace, UID and resource version, as far as they could be read.
    pub fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    /// The path of the field at fault, such as `spec.ports[0].port`. It is empty for the object as a whole,
    /// and in one that is nested more than 64 levels deep.
    pub fn path(&self) -> &str {
        &self.mismatch.path
    }

    /// Whether the object came in a `DELETED` event.
    pub fn is_deletion(&self) -> bool {
        self.deletion
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.metadata.namespace, &self.metadata.name) {
            (Some(namespace), Some(name)) => write!(f, "cannot decode {namespace}/{name}: {}", self.mismatch),
            (None, Some(name)) => write!(f, "cannot decode {name}: {}", self.mismatch),
            (_, None) => write!(f, "cannot decode an object: {}", self.mismatch),
        }
    }
}

impl std::error::Error for DecodeError {}
