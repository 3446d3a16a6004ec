//! The decoders, fed with bodies that are built here and cut into chunks at will.

mod cases;
mod properties;
pub(super) mod wire;

use std::convert::Infallible;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use kube_core::{ObjectMeta, WatchEvent};
use proptest::sample::Index;
use serde::de::DeserializeOwned;

use super::{Codec, Format, ListPart, body::Reply};
use crate::{Result, body::Body};

/// A response as it comes off the wire.
#[derive(Clone)]
pub(super) struct Sent {
    format: Format,
    gzip: bool,
    limit: usize,
    bytes: Vec<u8>,
    /// The sizes of the chunks, which repeat.
    chunks: Vec<usize>,
}

impl Sent {
    pub(super) fn new(format: Format, bytes: impl Into<Vec<u8>>) -> Self {
        Self { format, gzip: false, limit: 16 << 20, bytes: bytes.into(), chunks: vec![usize::MAX] }
    }

    fn gzipped(self, member_size: usize) -> Self {
        Self { gzip: true, bytes: self.bytes.chunks(member_size).flat_map(wire::gzip).collect(), ..self }
    }

    fn chunked(self, chunks: &[usize]) -> Self {
        Self { chunks: chunks.to_vec(), ..self }
    }

    pub(super) fn limited(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    fn reply(&self) -> Reply {
        let (mut rest, mut sizes) =
            (Bytes::from(self.bytes.clone()), self.chunks.clone().into_iter().cycle());
        let chunks = std::iter::from_fn(move || {
            let size = sizes.next()?.min(rest.len());
            (!rest.is_empty()).then(|| Ok::<_, Infallible>(Frame::data(rest.split_to(size))))
        });
        let media_type = match self.format {
            Format::Json => "application/json",
            Format::Protobuf => "application/vnd.kubernetes.protobuf;stream=watch",
        };
        let response = http::Response::builder()
            .header("content-type", media_type)
            .header("content-encoding", if self.gzip { "gzip" } else { "identity" })
            .body(Body::wrap(StreamBody::new(stream::iter(chunks))));
        Reply::accept(response.unwrap(), self.limit, crate::secret_data::Secrecy::None)
            .now_or_never()
            .unwrap()
            .unwrap()
    }

    pub(super) fn list<K: DeserializeOwned>(&self, codec: Codec<K>) -> Vec<Result<ListPart<K>>> {
        self.reply().list(codec).collect().now_or_never().unwrap()
    }

    pub(super) fn events<K: DeserializeOwned>(&self, codec: Codec<K>) -> Vec<Result<WatchEvent<K>>> {
        self.reply().events(codec).collect().now_or_never().unwrap()
    }

    /// The object that a watch adds first.
    pub(super) fn first_frame<K>(&self, codec: Codec<K>) -> super::Frame<K> {
        match self.reply().event_frames(codec).next().now_or_never().unwrap() {
            Some(Ok(WatchEvent::Added(frame))) => frame,
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn object<K: DeserializeOwned>(&self, codec: Codec<K>) -> Result<K> {
        self.reply().object(codec).now_or_never().unwrap()
    }
}

pub(super) fn metadata_codec(managed_fields: bool) -> Codec<ObjectMeta> {
    Codec { from_metadata: Some(|metadata| metadata), managed_fields, ..Codec::default() }
}

fn items<K>(parts: Vec<Result<ListPart<K>>>) -> Vec<K> {
    let item = |part| if let ListPart::Item(item) = part { Some(item) } else { None };
    parts.into_iter().map(Result::unwrap).filter_map(item).collect()
}

pub(super) fn damage(bytes: &mut Vec<u8>, edits: &[(Index, u8, u8)]) {
    for &(at, how, byte) in edits {
        let at = at.index(bytes.len());
        match how % 4 {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, b"\"\\{}[],:"[usize::from(byte) % 8]),
            2 => bytes[at] ^= 1 << (byte % 8),
            _ => drop(bytes.drain(at + 1..(at + usize::from(byte % 16) + 1).min(bytes.len()))),
        }
    }
}
