//! Builds typed values from frames.

use kube_core::{
    ListMeta, ObjectMeta, Status, TypeMeta, WatchEvent,
    watch::{Bookmark, BookmarkMeta},
};
use serde::de::DeserializeOwned;

use super::{
    Encoding, EventFrame, EventKind, ListFrame, Span, json, malformed,
    protobuf::{self, Envelope},
};
use crate::{Error, Result};

/// How to build a `K`.
pub(crate) struct Codec<K> {
    /// Set if a `K` is made of metadata alone. Only such a type can be read from protobuf.
    pub(crate) from_metadata: Option<fn(ObjectMeta) -> K>,
    /// Whether `managedFields` is wanted.
    pub(crate) managed_fields: bool,
}

impl<K> Clone for Codec<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Codec<K> {}

impl<K> Default for Codec<K> {
    fn default() -> Self {
        Self { from_metadata: None, managed_fields: true }
    }
}

/// A decoded part of a list.
#[derive(Debug)]
pub(crate) enum ListPart<K> {
    Types(TypeMeta),
    Metadata(ListMeta),
    Item(K),
}

impl<K: DeserializeOwned> Codec<K> {
    pub(super) fn object(self, span: Span, bytes: &mut [u8]) -> Result<K> {
        match (self.from_metadata, &span.encoding) {
            (Some(build), _) => metadata(span, bytes, self.managed_fields).map(build),
            (None, Encoding::Json(marks)) => {
                Ok(json::object(&mut bytes[span.range], marks, self.managed_fields)?)
            }
            (None, _) => Err(malformed("it is protobuf, which only metadata can be read from")),
        }
    }

    pub(super) fn list_part(self, frame: ListFrame, bytes: &mut [u8]) -> Result<ListPart<K>> {
        match frame {
            ListFrame::Item(span) => self.object(span, bytes).map(ListPart::Item),
            ListFrame::Metadata(span) => list_meta(span, bytes).map(ListPart::Metadata),
            ListFrame::Types(_) if self.from_metadata.is_some() => Ok(ListPart::Types(TypeMeta {
                api_version: "meta.k8s.io/v1".into(),
                kind: "PartialObjectMetadataList".into(),
            })),
            ListFrame::Types(types) => Ok(ListPart::Types(types)),
        }
    }

    pub(super) fn event(
        self,
        EventFrame { kind, object }: EventFrame,
        bytes: &mut [u8],
    ) -> Result<WatchEvent<K>> {
        let wrap = match kind {
            EventKind::Added => WatchEvent::Added,
            EventKind::Modified => WatchEvent::Modified,
            EventKind::Deleted => WatchEvent::Deleted,
            EventKind::Bookmark => return bookmark(object, bytes).map(WatchEvent::Bookmark),
            EventKind::Error => {
                let status =
                    status(&object, bytes).ok_or_else(|| malformed("a watch's error holds no status"))?;
                return Ok(WatchEvent::Error(status));
            }
        };
        self.object(object, bytes).map(wrap).map_err(|mut error| {
            if let Error::Decode(error) = &mut error {
                error.deletion = kind == EventKind::Deleted;
            }
            error
        })
    }
}

fn metadata(span: Span, bytes: &mut [u8], managed_fields: bool) -> Result<ObjectMeta> {
    let bytes = &mut bytes[span.range];
    Ok(match span.encoding {
        Encoding::Json(marks) => json::metadata(bytes, &marks, managed_fields)?,
        Encoding::Protobuf => protobuf::metadata(bytes, managed_fields)?,
        Encoding::WrappedProtobuf => match Envelope::open(bytes)? {
            envelope if envelope.is_status() => {
                return Err(Error::Api(protobuf::status(envelope.message)?.boxed()));
            }
            envelope => protobuf::metadata(envelope.message, managed_fields)?,
        },
    })
}

fn list_meta(span: Span, bytes: &[u8]) -> Result<ListMeta> {
    let bytes = &bytes[span.range];
    let Encoding::Json(_) = span.encoding else { return Ok(protobuf::list_meta(bytes)?) };
    let mut meta: ListMeta = json::parse(bytes).map_err(|_| malformed("a list's metadata is not valid"))?;
    // Lists of custom resources spell out an empty token on their last page.
    meta.continue_.take_if(|token| token.is_empty());
    Ok(meta)
}

/// A bookmark is an object of the watched kind that lacks even required fields, so only its metadata is read.
fn bookmark(span: Span, bytes: &[u8]) -> Result<Bookmark> {
    let invalid = || malformed("a bookmark has no resource version");
    let bytes = &bytes[span.range];
    if let Encoding::Json(_) = span.encoding {
        return json::parse(bytes).map_err(|_| invalid());
    }
    let envelope = Envelope::open(bytes)?;
    let meta = protobuf::metadata(envelope.message, false).map_err(|_| invalid())?;
    let resource_version = meta.resource_version.ok_or_else(invalid)?;
    let metadata = BookmarkMeta { resource_version, annotations: meta.annotations.unwrap_or_default() };
    Ok(Bookmark { types: envelope.types()?, metadata })
}

pub(super) fn status(span: &Span, bytes: &[u8]) -> Option<Box<Status>> {
    let bytes = &bytes[span.range.clone()];
    match span.encoding {
        Encoding::Json(_) => serde_json::from_slice(bytes).ok(),
        _ => protobuf::status(Envelope::open(bytes).ok()?.message).ok().map(Box::new),
    }
}
