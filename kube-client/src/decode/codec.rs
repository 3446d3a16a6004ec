//! Builds typed values from frames.

use kube_core::{
    ListMeta, ObjectList, ObjectMeta, Status, TypeMeta, WatchEvent,
    redact::Mismatch,
    watch::{Bookmark, BookmarkMeta},
};
use serde::de::DeserializeOwned;

use super::{
    DecodeError, Encoding, EventFrame, EventKind, Format, Frame, ListFrame, Span, json, malformed,
    protobuf::{self, Envelope, Kind, ManagedFields, meta_field},
};
use crate::{Error, Result};

/// How to build a `K`.
pub(crate) struct Codec<K> {
    /// Set if a `K` is made of metadata alone, which can be read from the protobuf of any kind.
    pub(crate) from_metadata: Option<fn(ObjectMeta) -> K>,
    /// Set if a `K` is a whole object that can be read from protobuf.
    pub(crate) built_in: Option<&'static Kind>,
    /// Whether `managedFields` is wanted.
    pub(crate) managed_fields: bool,
    /// Where a `K` keeps its kind and version, if its Rust type does not fix them.
    pub(crate) types_of: fn(&mut K) -> Option<&mut Option<TypeMeta>>,
}

impl<K> Clone for Codec<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Codec<K> {}

impl<K> Default for Codec<K> {
    fn default() -> Self {
        Self { from_metadata: None, built_in: None, managed_fields: true, types_of: |_| None }
    }
}

/// A decoded part of a list.
#[derive(Debug)]
pub(crate) enum ListPart<K> {
    Types(TypeMeta),
    Metadata(ListMeta),
    Item(K),
}

impl<K> Codec<K> {
    pub(crate) fn reads_protobuf(self) -> bool {
        self.from_metadata.is_some() || self.built_in.is_some()
    }

    /// One that cuts out the same frames.
    pub(crate) fn untyped(self) -> Codec<()> {
        let Self { built_in, managed_fields, .. } = self;
        Codec {
            from_metadata: self.from_metadata.map(|_| drop as _),
            built_in,
            managed_fields,
            ..Codec::default()
        }
    }

    /// Checks that a `K` can be read from an object's format, and takes the object out of its envelope.
    ///
    /// An envelope that is damaged, or holds another kind, stays on. [`build`](Self::build) then refuses that one
    /// object, and a watch goes on.
    fn locate(self, span: Span, bytes: &[u8]) -> Result<Span> {
        match span.encoding {
            Encoding::Json(_) => Ok(span),
            _ if !self.reads_protobuf() => {
                Err(malformed("it is protobuf, and the Rust type is read from JSON"))
            }
            Encoding::Protobuf => Ok(span),
            Encoding::WrappedProtobuf => match Envelope::open(&bytes[span.range.clone()]) {
                Ok(envelope) if envelope.is_status() => {
                    Err(Error::Api(protobuf::status(envelope.message)?.boxed()))
                }
                Ok(envelope)
                    if self.built_in.is_none_or(|kind| envelope.holds(kind.api_version, kind.name)) =>
                {
                    Ok(Span {
                        range: protobuf::range_in(bytes, envelope.message),
                        encoding: Encoding::Protobuf,
                    })
                }
                _ => Ok(span),
            },
        }
    }

    /// A copy of what [`locate`](Self::locate) found, without managedFields unless they are wanted.
    pub(super) fn copy_wanted(self, span: Span, bytes: &[u8]) -> (Vec<u8>, Encoding) {
        let bytes = &bytes[span.range];
        match span.encoding {
            Encoding::Json(marks) if !self.managed_fields => {
                let (copy, marks) = json::without_managed_fields(bytes, marks);
                (copy, Encoding::Json(marks))
            }
            Encoding::Protobuf if !self.managed_fields => {
                (protobuf_without_managed_fields(bytes), Encoding::Protobuf)
            }
            encoding => (bytes.to_vec(), encoding),
        }
    }

    pub(super) fn frame(self, span: Span, bytes: &[u8]) -> Result<Frame<K>> {
        Ok(Frame::listed(self, self.locate(span, bytes)?, bytes, None))
    }

    /// A part of a list, with its object left as a frame.
    pub(super) fn list_frame(self, frame: ListFrame, bytes: &mut [u8]) -> Result<ListPart<Frame<K>>> {
        Ok(match frame {
            ListFrame::Item(span, types) => {
                ListPart::Item(Frame::listed(self, self.locate(span, bytes)?, bytes, types))
            }
            ListFrame::Metadata(span) => ListPart::Metadata(list_meta(span, bytes)?),
            ListFrame::Types(types, format) => ListPart::Types(self.list_types(types, format)?),
        })
    }

    fn list_types(self, sent: TypeMeta, format: Format) -> Result<TypeMeta> {
        // A list of metadata has the same type whether or not the server sent whole objects.
        if self.from_metadata.is_some() {
            return Ok(TypeMeta {
                api_version: "meta.k8s.io/v1".into(),
                kind: "PartialObjectMetadataList".into(),
            });
        }
        // The items do not say their kind, and field numbers mean something else in every kind.
        let is_list_of = |kind: &Kind| {
            sent.api_version == kind.api_version && sent.kind.strip_suffix("List") == Some(kind.name)
        };
        if format == Format::Protobuf && self.built_in.is_some_and(|kind| !is_list_of(kind)) {
            return Err(malformed("it is a list of another kind"));
        }
        Ok(sent)
    }

    /// Gives their type to the items of a list that said its own only after them, as one with sorted keys does.
    pub(crate) fn fill_in_types(self, list: &mut ObjectList<K>) {
        let item_types = json::types_of_items(list.types.clone());
        for object in &mut list.items {
            if let Some(types @ None) = (self.types_of)(object) {
                types.clone_from(&item_types);
            }
        }
    }

    /// An event of a watch, with its object left as a frame.
    pub(super) fn event_frame(self, event: EventFrame, bytes: &mut [u8]) -> Result<WatchEvent<Frame<K>>> {
        read_event(event, bytes, |span, bytes, is_deletion| {
            Ok(Frame::watched(self, self.locate(span, bytes)?, bytes, is_deletion))
        })
    }
}

impl<K: DeserializeOwned> Codec<K> {
    pub(super) fn object(self, span: Span, bytes: &mut [u8]) -> Result<K> {
        Ok(self.build(self.locate(span, bytes)?, bytes, None)?)
    }

    /// Decodes what [`locate`](Self::locate) found. The items of a list of a built-in kind do not say their type, so
    /// they take `item_types`.
    pub(super) fn build(
        self,
        span: Span,
        bytes: &mut [u8],
        item_types: Option<&TypeMeta>,
    ) -> Result<K, Box<DecodeError>> {
        let bytes = &mut bytes[span.range];
        match (span.encoding, self.from_metadata, self.built_in) {
            (Encoding::Json(marks), Some(build), _) => {
                json::metadata(bytes, &marks, self.managed_fields).map(build)
            }
            (Encoding::Json(marks), None, _) => {
                let mut object = json::object(bytes, &marks, self.managed_fields)?;
                if let Some(types @ None) = (self.types_of)(&mut object) {
                    *types = item_types.cloned();
                }
                Ok(object)
            }
            (Encoding::Protobuf, Some(build), _) => {
                let managed_fields =
                    if self.managed_fields { ManagedFields::Build } else { ManagedFields::Skip };
                protobuf::metadata(bytes, managed_fields).map(build)
            }
            (Encoding::Protobuf, None, Some(kind)) if self.managed_fields => protobuf::object(kind, bytes),
            (Encoding::Protobuf, None, Some(kind)) => {
                protobuf::object(kind, &protobuf_without_managed_fields(bytes))
            }
            (Encoding::Protobuf | Encoding::WrappedProtobuf, ..) => Err(refusal_of_envelope(bytes)),
        }
    }

    pub(super) fn list_part(self, frame: ListFrame, bytes: &mut [u8]) -> Result<ListPart<K>> {
        Ok(match frame {
            ListFrame::Item(span, types) => {
                ListPart::Item(self.build(self.locate(span, bytes)?, bytes, types.as_deref())?)
            }
            ListFrame::Metadata(span) => ListPart::Metadata(list_meta(span, bytes)?),
            ListFrame::Types(types, format) => ListPart::Types(self.list_types(types, format)?),
        })
    }

    pub(super) fn event(self, event: EventFrame, bytes: &mut [u8]) -> Result<WatchEvent<K>> {
        read_event(event, bytes, |span, bytes, is_deletion| {
            let object = self.build(self.locate(span, bytes)?, bytes, None);
            Ok(object.map_err(|error| error.in_deletion(is_deletion))?)
        })
    }
}

fn protobuf_without_managed_fields(object: &[u8]) -> Vec<u8> {
    let mut copy = Vec::new();
    protobuf::append_without(object, |number| number == meta_field::MANAGED_FIELDS, &mut copy);
    copy
}

/// Why [`Codec::locate`] left an object in its envelope.
fn refusal_of_envelope(wrapped: &[u8]) -> Box<DecodeError> {
    match Envelope::open(wrapped) {
        Ok(envelope) => {
            let mismatch = Mismatch { path: String::new(), cause: "it is of another kind".into() };
            DecodeError::new(protobuf::identity(envelope.message).into(), mismatch)
        }
        Err(damaged) => DecodeError::new(ObjectMeta::default(), damaged.into()),
    }
}

/// `read_object` is also told whether the event is a deletion.
fn read_event<T>(
    EventFrame { kind, object }: EventFrame,
    bytes: &mut [u8],
    read_object: impl FnOnce(Span, &mut [u8], bool) -> Result<T>,
) -> Result<WatchEvent<T>> {
    match kind {
        EventKind::Added => read_object(object, bytes, false).map(WatchEvent::Added),
        EventKind::Modified => read_object(object, bytes, false).map(WatchEvent::Modified),
        EventKind::Deleted => read_object(object, bytes, true).map(WatchEvent::Deleted),
        EventKind::Bookmark => bookmark(object, bytes).map(WatchEvent::Bookmark),
        EventKind::Error => {
            let status =
                status(&object, bytes).ok_or_else(|| malformed("a watch's error holds no status"))?;
            Ok(WatchEvent::Error(status))
        }
    }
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
    let meta = protobuf::metadata(envelope.message, ManagedFields::Skip).map_err(|_| invalid())?;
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
