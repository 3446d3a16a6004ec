//! Feeds a response's body to the decoders.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use either::Either;
use futures::{Stream, TryStreamExt, stream};
use http::{
    HeaderMap, Response, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER},
};
use kube_core::{ObjectMeta, Status, TypeMeta, WatchEvent};
use serde::de::DeserializeOwned;
use tokio::task::coop;

use super::{
    BoxFramer, Codec, Encoding, Format, Frame, ListFrame, ListPart, ResponseError, Span,
    buffer::Buffer,
    codec,
    cutter::{Cutter, Progress},
    json::Marks,
    malformed,
    protobuf::{self, Envelope, ManagedFields},
    read_ahead::ReadAhead,
};
use crate::{Error, Result, body::Body, secret_data::Secrecy};

/// The most of an error's body that is read.
const MAX_ERROR_BYTES: usize = 1 << 20;
/// The most of it that is quoted if it is no `Status`.
const MAX_QUOTED_BYTES: usize = 1 << 10;

/// The body of a successful response, with what its headers say about it.
pub(crate) struct Reply {
    body: ReadAhead,
    format: Format,
    buffer: Buffer,
    limit: usize,
}

impl Reply {
    /// Turns a response without a 2xx status into [`Error::Api`].
    pub(crate) async fn accept(response: Response<Body>, limit: usize, secrecy: Secrecy) -> Result<Self> {
        let (head, body) = response.into_parts();
        let reply = Self::new(&head.headers, body, limit);
        if head.status.is_success() {
            return reply;
        }
        let mut status = match reply {
            Ok(reply) => reply.into_failure(head.status, secrecy).await,
            Err(_) => plain_failure(head.status, b""),
        };
        if status.code == 0 {
            status.code = head.status.as_u16();
        }
        if let Some(seconds) =
            head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok())
        {
            status.details.get_or_insert_default().retry_after_seconds = seconds;
        }
        secrecy.clean(&mut status);
        Err(Error::Api(status))
    }

    fn new(headers: &HeaderMap, body: Body, limit: usize) -> Result<Self> {
        let header =
            |name| headers.get(name).map(|value| value.as_bytes().to_ascii_lowercase()).unwrap_or_default();
        let gzip = match header(CONTENT_ENCODING).as_slice() {
            b"" | b"identity" => false,
            b"gzip" | b"x-gzip" => true,
            _ => return Err(malformed("its Content-Encoding is not gzip")),
        };
        let protobuf = header(CONTENT_TYPE).starts_with(b"application/vnd.kubernetes.protobuf");
        let format = if protobuf { Format::Protobuf } else { Format::Json };
        Ok(Self { body: ReadAhead::new(body), format, buffer: Buffer::new(gzip), limit })
    }

    async fn into_failure(mut self, code: StatusCode, secrecy: Secrecy) -> Box<Status> {
        self.limit = self.limit.min(MAX_ERROR_BYTES);
        // The code matters more than a body that is too long or breaks off, so what arrived has to do.
        let _ = self.read_to_end().await;
        let status = codec::status(&self.whole(), self.buffer.unread());
        match status
            .filter(|status| status.is_failure() || !status.message.is_empty() || !status.reason.is_empty())
        {
            Some(status) => status,
            None if self.format == Format::Protobuf || secrecy != Secrecy::None => plain_failure(code, b""),
            None => plain_failure(code, self.buffer.unread()),
        }
    }

    /// Adds to the buffer. False means that the body has ended.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        let budget = ready!(coop::poll_proceed(cx));
        if self.buffer.fill()? || ready!(poll_chunk(&mut self.body, &mut self.buffer, cx))? {
            budget.made_progress();
            return Poll::Ready(Ok(true));
        }
        Poll::Ready(self.buffer.finish().map(|()| false))
    }

    async fn read_to_end(&mut self) -> Result<()> {
        while self.buffer.unread().len() <= self.limit {
            if !poll_fn(|cx| self.poll_fill(cx)).await? {
                return Ok(());
            }
        }
        Err(ResponseError::FrameTooLarge { limit: self.limit }.into())
    }

    fn whole(&self) -> Span {
        let bytes = self.buffer.unread();
        let encoding = match self.format {
            Format::Json => Encoding::Json(Marks::of(bytes)),
            Format::Protobuf => Encoding::WrappedProtobuf,
        };
        Span { range: 0..bytes.len(), encoding }
    }

    fn decode_whole<K: DeserializeOwned>(&mut self, codec: Codec<K>) -> Result<K> {
        let span = self.whole();
        let bytes = self.buffer.consume(span.range.end);
        codec.object(span, bytes)
    }

    /// Reads a `T` from the body, or from its metadata if it is protobuf, and leaves the body to be read again.
    ///
    /// It is `None` if the body is no `T`, or is too large for one frame, as a list may be.
    pub(crate) async fn peek<T: DeserializeOwned + From<ObjectMeta>>(&mut self) -> Result<Option<T>> {
        match self.read_to_end().await {
            Err(Error::Response(ResponseError::FrameTooLarge { .. })) => return Ok(None),
            other => other?,
        }
        let bytes = self.buffer.unread();
        Ok(match self.format {
            Format::Json => serde_json::from_slice(bytes).ok(),
            Format::Protobuf => Envelope::open(bytes)
                .ok()
                .and_then(|envelope| protobuf::metadata(envelope.message, ManagedFields::Skip).ok())
                .map(T::from),
        })
    }

    /// Reads the body as one frame.
    pub(crate) async fn bytes(mut self) -> Result<Vec<u8>> {
        self.read_to_end().await?;
        Ok(self.buffer.unread().to_vec())
    }

    pub(crate) async fn object<K: DeserializeOwned>(mut self, codec: Codec<K>) -> Result<K> {
        self.read_to_end().await?;
        self.decode_whole(codec)
    }

    pub(crate) async fn frame<K>(mut self, codec: Codec<K>) -> Result<Frame<K>> {
        self.read_to_end().await?;
        codec.frame(self.whole(), self.buffer.unread())
    }

    /// Reads a JSON body that may be a `Status` instead of the object.
    pub(crate) async fn object_or_status<K: DeserializeOwned>(
        mut self,
        codec: Codec<K>,
    ) -> Result<Either<K, Status>> {
        self.read_to_end().await?;
        // A custom kind may be called Status too.
        let is_status = |types: TypeMeta| types.kind == "Status" && types.api_version == "v1";
        if serde_json::from_slice(self.buffer.unread()).is_ok_and(is_status) {
            self.decode_whole(Codec::default()).map(Either::Right)
        } else {
            self.decode_whole(codec).map(Either::Left)
        }
    }

    /// The body in pieces of bounded size.
    pub(crate) fn chunks(self) -> impl Stream<Item = Result<Bytes>> + Send + Unpin {
        let mut open = Some(self);
        stream::poll_fn(move |cx| {
            while let Some(reply) = &mut open {
                let available = reply.buffer.unread().len();
                if available > 0 {
                    return Poll::Ready(Some(Ok(Bytes::copy_from_slice(reply.buffer.consume(available)))));
                }
                if let Some(plain) = reply.buffer.take_plain() {
                    return Poll::Ready(Some(Ok(plain)));
                }
                let filled = ready!(reply.poll_fill(cx));
                if !matches!(filled, Ok(true)) {
                    open = None;
                    filled?;
                }
            }
            Poll::Ready(None)
        })
    }

    pub(crate) fn list<K: DeserializeOwned>(
        self,
        codec: Codec<K>,
    ) -> impl Stream<Item = Result<ListPart<K>>> + Send + Unpin {
        self.list_cutter().read_with(move |frame, bytes| codec.list_part(frame, bytes))
    }

    /// Like [`list`](Self::list), for a reader that keeps every part: it fails once they add up to more than `limit`.
    pub(crate) fn list_within<K: DeserializeOwned>(
        self,
        codec: Codec<K>,
        limit: usize,
    ) -> impl Stream<Item = Result<ListPart<K>>> + Send + Unpin {
        let left = Cell::new(limit);
        self.list_cutter().read_with(move |frame, bytes| {
            // Three bytes of JSON can stand for a struct of kilobytes.
            let cost = bytes.len().max(size_of::<K>());
            left.set(left.get().checked_sub(cost).ok_or(ResponseError::ListTooLarge { limit })?);
            codec.list_part(frame, bytes)
        })
    }

    pub(crate) fn list_frames<K>(self, codec: Codec<K>) -> ListFrames<K> {
        ListFrames { body: self.list_cutter(), codec }
    }

    pub(crate) fn events<K: DeserializeOwned>(
        self,
        codec: Codec<K>,
    ) -> impl Stream<Item = Result<WatchEvent<K>>> + Send + Unpin {
        let framer = self.format.watch_framer(self.limit);
        self.cut_by(framer).read_with(move |frame, bytes| codec.event(frame, bytes)).map_err(Error::in_watch)
    }

    pub(crate) fn event_frames<K>(
        self,
        codec: Codec<K>,
    ) -> impl Stream<Item = Result<WatchEvent<Frame<K>>>> + Send + Unpin {
        let framer = self.format.watch_framer(self.limit);
        self.cut_by(framer)
            .read_with(move |frame, bytes| codec.event_frame(frame, bytes))
            .map_err(Error::in_watch)
    }

    fn list_cutter(mut self) -> FramedBody<ListFrame> {
        self.body.enable();
        let framer = self.format.list_framer(self.limit);
        self.cut_by(framer)
    }

    fn cut_by<F>(self, framer: BoxFramer<F>) -> FramedBody<F> {
        FramedBody(Some((self.body, Cutter::new(self.buffer, framer, self.limit))))
    }
}

/// The parts of a list, with each object as a frame.
pub(crate) struct ListFrames<K> {
    body: FramedBody<ListFrame>,
    codec: Codec<K>,
}

impl<K> Stream for ListFrames<K> {
    type Item = Result<ListPart<Frame<K>>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { body, codec } = self.get_mut();
        body.poll_read(|frame, bytes| codec.list_frame(frame, bytes), cx)
    }
}

/// A body that is cut into frames. It is `None` once it has ended, which frees the response at once.
struct FramedBody<F>(Option<(ReadAhead, Cutter<F>)>);

impl<F> FramedBody<F> {
    fn read_with<T>(
        mut self,
        read: impl Fn(F, &mut [u8]) -> Result<T> + Send,
    ) -> impl Stream<Item = Result<T>> + Send + Unpin {
        stream::poll_fn(move |cx| self.poll_read(&read, cx))
    }

    /// Reads the next frame. Any error but that of one undecodable object ends the body.
    fn poll_read<T>(
        &mut self,
        read: impl Fn(F, &mut [u8]) -> Result<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<T>>> {
        let Some((body, cutter)) = &mut self.0 else { return Poll::Ready(None) };
        ready!(body.poll_ahead(cx));
        let item = ready!(poll_frame(body, cutter, read, cx));
        body.note_handover();
        let goes_on = match &item {
            Some(Ok(_)) => true,
            Some(Err(error)) => error.decode_error().is_some(),
            None => false,
        };
        if !goes_on {
            self.0 = None;
        }
        Poll::Ready(item)
    }
}

fn poll_frame<F, T>(
    body: &mut ReadAhead,
    cutter: &mut Cutter<F>,
    read: impl Fn(F, &mut [u8]) -> Result<T>,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<T>>> {
    loop {
        // One chunk can inflate to thousands of frames, which must not keep other tasks from running. A poll that
        // finds nothing is free, or a task with many idle watches would never reach its last one.
        let budget = ready!(coop::poll_proceed(cx));
        match cutter.step()? {
            Progress::Frame(frame, bytes) => {
                budget.made_progress();
                return Poll::Ready(Some(read(frame, bytes)));
            }
            Progress::Again => {}
            Progress::Starved => {
                if !ready!(poll_chunk(body, &mut cutter.buffer, cx))? {
                    return Poll::Ready(cutter.finish().err().map(Err));
                }
            }
        }
        budget.made_progress();
    }
}

/// Moves the body's next chunk into the buffer. False means that the body has ended.
fn poll_chunk(body: &mut ReadAhead, buffer: &mut Buffer, cx: &mut Context<'_>) -> Poll<Result<bool>> {
    let Poll::Ready(chunk) = body.poll_chunk(cx) else {
        buffer.rest();
        return Poll::Pending;
    };
    let Some(chunk) = chunk.transpose()? else { return Poll::Ready(Ok(false)) };
    buffer.push(chunk);
    Poll::Ready(Ok(true))
}

/// Stands in for the `Status` that a proxy, or the server for a group that it does not serve, leaves out.
fn plain_failure(code: StatusCode, body: &[u8]) -> Box<Status> {
    let phrase = code.canonical_reason().unwrap_or("Unknown");
    let text = String::from_utf8_lossy(body[..body.len().min(MAX_QUOTED_BYTES)].trim_ascii());
    let message = if text.is_empty() { phrase } else { &text };
    Status::failure(message, &phrase.replace(' ', "")).with_code(code.as_u16()).boxed()
}
