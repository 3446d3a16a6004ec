//! A frame as a cache keeps it: the server's own bytes, from which the object is decoded at each read.
//!
//! The kept form is one byte that names the format, and then the object. It never leaves the process.

use std::panic::catch_unwind;

use kube_core::{ObjectMeta, TypeMeta};
use serde::de::DeserializeOwned;

use super::{
    Codec, DecodeError, Encoding, Frame, json,
    protobuf::{self, ManagedFields, meta_field},
};

const PROTOBUF: u8 = 0;
/// For a type that is made of metadata, the JSON is that of the metadata alone.
const JSON: u8 = 1;
/// The API version and the kind that a list gave for its items come before the JSON, each ended by [`END`].
const JSON_AFTER_TYPES: u8 = 2;
/// No UTF-8 text contains it.
const END: u8 = 0xff;

/// What was built of a frame to make sure that it decodes.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Checked<K> {
    /// The object. Only its `Deserialize` can tell whether JSON fits it.
    Object(K),
    /// Its metadata without managedFields. Protobuf can be checked without building the rest.
    Metadata(ObjectMeta),
}

/// The metadata that a cache holds beside the kept form, and fills in after decoding that.
///
/// It always holds the name, namespace, UID, resourceVersion, labels and owner references.
#[derive(Clone, Copy, Debug)]
pub struct Lifted {
    /// Whether it holds `generateName`.
    pub generate_name: bool,
    /// Whether it holds `creationTimestamp`.
    pub creation_timestamp: bool,
}

impl Lifted {
    fn includes(self, number: u32) -> bool {
        use meta_field::*;
        match number {
            NAME | NAMESPACE | UID | RESOURCE_VERSION | LABELS | OWNER_REFERENCES => true,
            GENERATE_NAME => self.generate_name,
            CREATION_TIMESTAMP => self.creation_timestamp,
            _ => false,
        }
    }
}

impl<K: DeserializeOwned> Frame<K> {
    /// Fails exactly as [`decode`](Self::decode) would, and builds as little as it takes to know.
    pub fn check(&mut self) -> Result<Checked<K>, Box<DecodeError>> {
        let metadata = match (&self.encoding, self.codec.built_in) {
            (Encoding::Protobuf, None) => protobuf::metadata(&self.bytes, ManagedFields::Check).ok(),
            (Encoding::Protobuf, Some(kind)) if protobuf::is_sound(kind, &self.bytes) => {
                protobuf::metadata(&self.bytes, ManagedFields::Skip).ok()
            }
            _ => None,
        };
        match metadata {
            Some(metadata) => Ok(Checked::Metadata(metadata)),
            None => self.build().map(Checked::Object),
        }
    }
}

impl<K> Frame<K> {
    /// Appends the kept form of a frame that has passed its [check](Self::check).
    ///
    /// Protobuf loses what is `lifted`, and so decodes without a name. JSON stays whole, because a program's own
    /// `Deserialize` may derive something from any part of it.
    pub fn keep(&self, lifted: Lifted, out: &mut Vec<u8>) {
        let Encoding::Json(marks) = &self.encoding else {
            out.push(PROTOBUF);
            return protobuf::append_without(&self.bytes, |number| lifted.includes(number), out);
        };
        if self.codec.from_metadata.is_some() {
            out.push(JSON);
            return out.extend_from_slice(json::metadata_text(&self.bytes, marks).unwrap_or_default());
        }
        match &self.item_types {
            Some(types) => {
                out.push(JSON_AFTER_TYPES);
                for text in [&types.api_version, &types.kind] {
                    out.extend_from_slice(text.as_bytes());
                    out.push(END);
                }
            }
            None => out.push(JSON),
        }
        out.extend_from_slice(&self.bytes);
    }
}

/// Decodes the kept form of the frames of one `Api`.
pub struct KeptDecoder<K> {
    codec: Codec<K>,
    /// Spares every reader of a cache the bound `DeserializeOwned`.
    decode: fn(Codec<K>, &[u8]) -> Option<K>,
}

impl<K> Clone for KeptDecoder<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for KeptDecoder<K> {}

impl<K> KeptDecoder<K> {
    pub(crate) fn new(codec: Codec<K>) -> Self
    where
        K: DeserializeOwned,
    {
        Self { codec, decode }
    }

    /// Gives its type to a frame of the same `Api` in its [untyped](crate::Api::untyped) form.
    pub fn adopt(&self, frame: Frame<()>) -> Frame<K> {
        frame.with_codec(self.codec)
    }

    /// `None` only if the type's `Deserialize` refuses what it once accepted, or panics on it.
    pub fn decode(&self, kept: &[u8]) -> Option<K> {
        catch_unwind(|| (self.decode)(self.codec, kept)).ok()?
    }
}

fn decode<K: DeserializeOwned>(codec: Codec<K>, kept: &[u8]) -> Option<K> {
    let (&format, bytes) = kept.split_first()?;
    match (format, codec.from_metadata) {
        (PROTOBUF, Some(build)) => protobuf::metadata(bytes, ManagedFields::Build).ok().map(build),
        (PROTOBUF, None) => protobuf::object(codec.built_in?, bytes).ok(),
        (JSON, Some(build)) => json::parse(bytes).ok().map(build),
        (JSON, None) => json::parse(bytes).ok(),
        _ => {
            let mut parts = bytes.splitn(3, |byte| *byte == END);
            let (api_version, kind, text) = (parts.next()?, parts.next()?, parts.next()?);
            let mut object = json::parse(text).ok()?;
            if let Some(types @ None) = (codec.types_of)(&mut object) {
                let (api_version, kind) = (str::from_utf8(api_version).ok()?, str::from_utf8(kind).ok()?);
                *types = Some(TypeMeta { api_version: api_version.into(), kind: kind.into() });
            }
            Some(object)
        }
    }
}
