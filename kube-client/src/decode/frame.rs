//! One object of a list or a watch, cut out of the response and not yet decoded.

use std::{borrow::Cow, fmt, sync::Arc};

use kube_core::{ObjectMeta, TypeMeta};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Codec, DecodeError, Encoding, Span, json,
    protobuf::{self, Envelope},
};

/// The bytes of one object as the server sent them, with their format and the means to build a `K` from them.
///
/// A cache can tell from a frame's [identity](Self::identity) and [content](Self::content) that it has the object
/// already, and so spare decoding it.
pub struct Frame<K> {
    /// Without managedFields, unless those are wanted.
    pub(super) bytes: Vec<u8>,
    /// Protobuf is still wrapped only if the object will not decode.
    pub(super) encoding: Encoding,
    /// It wants all that is left in `bytes`.
    pub(super) codec: Codec<K>,
    /// The kind and version that the list gave for its items.
    pub(super) item_types: Option<Arc<TypeMeta>>,
    is_deletion: bool,
}

/// What tells one state of one object from all others. A field that cannot be read is `None`.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity<'a> {
    /// `metadata.namespace`.
    pub namespace: Option<Cow<'a, str>>,
    /// `metadata.name`.
    pub name: Option<Cow<'a, str>>,
    /// `metadata.uid`.
    pub uid: Option<Cow<'a, str>>,
    /// `metadata.resourceVersion`.
    pub resource_version: Option<Cow<'a, str>>,
}

impl From<Identity<'_>> for ObjectMeta {
    fn from(identity: Identity<'_>) -> Self {
        Self {
            namespace: identity.namespace.map(Cow::into_owned),
            name: identity.name.map(Cow::into_owned),
            uid: identity.uid.map(Cow::into_owned),
            resource_version: identity.resource_version.map(Cow::into_owned),
            ..Self::default()
        }
    }
}

impl<K> Frame<K> {
    pub(super) fn listed(
        codec: Codec<K>,
        span: Span,
        bytes: &[u8],
        item_types: Option<Arc<TypeMeta>>,
    ) -> Self {
        let (bytes, encoding) = codec.copy_wanted(span, bytes);
        let codec = Codec { managed_fields: true, ..codec };
        Self { bytes, encoding, codec, item_types, is_deletion: false }
    }

    pub(super) fn watched(codec: Codec<K>, span: Span, bytes: &[u8], is_deletion: bool) -> Self {
        Self { is_deletion, ..Self::listed(codec, span, bytes, None) }
    }

    pub(super) fn with_codec<T>(self, codec: Codec<T>) -> Frame<T> {
        let Self { bytes, encoding, item_types, is_deletion, .. } = self;
        Frame { bytes, encoding, codec: Codec { managed_fields: true, ..codec }, item_types, is_deletion }
    }

    /// Reads the object's identity, and skips all else.
    pub fn identity(&self) -> Identity<'_> {
        match &self.encoding {
            Encoding::Json(marks) => json::identity_of(&self.bytes, marks).unwrap_or_default(),
            Encoding::Protobuf => protobuf::identity(&self.bytes),
            Encoding::WrappedProtobuf => Envelope::open(&self.bytes)
                .map(|envelope| protobuf::identity(envelope.message))
                .unwrap_or_default(),
        }
    }

    /// All that the server sent, for a frame that was asked for as JSON.
    pub(crate) fn to_json(&self) -> crate::Result<serde_json::Value> {
        serde_json::from_slice(&self.bytes).map_err(|_| super::malformed("it is not JSON"))
    }

    /// The bytes that are the same for one state of an object, whether it came in a list or in a watch.
    pub fn content(&self) -> &[u8] {
        match &self.encoding {
            Encoding::Json(marks) => json::without_leading_types(&self.bytes, marks),
            Encoding::Protobuf | Encoding::WrappedProtobuf => &self.bytes,
        }
    }
}

impl<K: DeserializeOwned> Frame<K> {
    /// Builds the object.
    pub fn decode(mut self) -> Result<K, Box<DecodeError>> {
        self.build()
    }

    /// Like [`decode`](Self::decode). It leaves the frame as it is, since the codec has nothing more to cut out of it.
    pub fn build(&mut self) -> Result<K, Box<DecodeError>> {
        let span = Span { range: 0..self.bytes.len(), encoding: self.encoding.clone() };
        let object = self.codec.build(span, &mut self.bytes, self.item_types.as_deref());
        object.map_err(|error| error.in_deletion(self.is_deletion))
    }
}

impl<K> fmt::Debug for Frame<K> {
    // The content may be a Secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Frame").field(&self.identity()).finish()
    }
}
