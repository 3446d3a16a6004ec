//! Turns response bodies into objects as they arrive.
//!
//! A [`Buffer`](buffer::Buffer) inflates the body in bounded steps, a [`Framer`] finds where each object ends,
//! and a [`Codec`] builds it, at once or later from a [`Frame`]. None of them does I/O: [`body`] drives them.

pub(crate) mod body;
mod buffer;
mod codec;
mod cutter;
mod error;
mod frame;
mod json;
mod kept;
mod protobuf;
mod read_ahead;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc};

use kube_core::TypeMeta;

pub(crate) use self::{
    body::ListFrames,
    codec::{Codec, ListPart},
    protobuf::Kind,
    read_ahead::SLOW_READER,
};
pub use self::{
    error::{DecodeError, ResponseError},
    frame::{Frame, Identity},
    kept::{Checked, KeptDecoder, Lifted},
};
use crate::{Error, Result};

/// The format of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Json,
    Protobuf,
}

impl Format {
    fn list_framer(self, limit: usize) -> BoxFramer<ListFrame> {
        match self {
            Self::Json => Box::new(json::ListFramer::default()),
            Self::Protobuf => Box::new(protobuf::ListFramer::new(limit)),
        }
    }

    fn watch_framer(self, limit: usize) -> BoxFramer<EventFrame> {
        match self {
            Self::Json => Box::new(json::WatchFramer::default()),
            Self::Protobuf => Box::new(protobuf::WatchFramer { limit }),
        }
    }
}

/// Finds the frames in a body.
trait Framer {
    type Frame;

    /// Looks at the bytes that have not been consumed. `None` asks to see them again with more behind them,
    /// and the framer remembers how far it got.
    fn cut(&mut self, input: &[u8]) -> Result<Option<Cut<Self::Frame>>>;

    /// Whether the body may end here, with `rest` unconsumed.
    fn may_end(&self, rest: &[u8]) -> bool;
}

type BoxFramer<F> = Box<dyn Framer<Frame = F> + Send>;

/// Bytes that a framer is done with, and the frame among them if there is one.
struct Cut<F> {
    consumed: usize,
    frame: Option<F>,
}

/// Where a value lies among the consumed bytes.
struct Span {
    range: Range<usize>,
    encoding: Encoding,
}

#[derive(Clone)]
enum Encoding {
    Json(json::Marks),
    /// A bare message, as in a list.
    Protobuf,
    /// A message inside the magic bytes and the envelope that names its type.
    WrappedProtobuf,
}

enum ListFrame {
    Types(TypeMeta, Format),
    Metadata(Span),
    /// An object, with its kind and version if the list has said them by now.
    Item(Span, Option<Arc<TypeMeta>>),
}

struct EventFrame {
    kind: EventKind,
    object: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl EventKind {
    fn parse(name: &[u8]) -> Result<Self> {
        match name {
            b"ADDED" => Ok(Self::Added),
            b"MODIFIED" => Ok(Self::Modified),
            b"DELETED" => Ok(Self::Deleted),
            b"BOOKMARK" => Ok(Self::Bookmark),
            b"ERROR" => Ok(Self::Error),
            _ => Err(malformed("a watch event has an unknown type")),
        }
    }
}

pub(crate) fn malformed(what: &'static str) -> Error {
    ResponseError::Malformed(what).into()
}
