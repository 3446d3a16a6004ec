//! Keeps a slow reader from holding up the response to a list.
//!
//! The API server resets any response but a watch after 60 s, even while it waits for the reader. So once the reader
//! has spent a while on the objects of one page, the rest of the page is fetched before it gets the next object.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::Body as _;
use tokio::time::Instant;

use crate::{Result, body::Body};

/// A reader that has spent this long on one page is slow. A quicker one needs no memory beyond one object.
pub(crate) const SLOW_READER: Duration = Duration::from_secs(10);
/// The most that is held for a slow reader, as it came over the wire.
const MAX_HELD_BYTES: usize = 64 << 20;

/// The chunks of a body, some of which may have been fetched before they were needed.
pub(super) struct ReadAhead {
    /// `None` once it has ended.
    body: Option<Body>,
    /// An error is the last of them.
    held: VecDeque<Result<Bytes>>,
    held_bytes: usize,
    /// Only a list has this. A watch has no such deadline.
    reader: Option<ReaderTime>,
}

/// The time between handing over each object and being asked for the next.
#[derive(Default)]
struct ReaderTime {
    total: Duration,
    handed_over: Option<Instant>,
}

impl ReadAhead {
    /// A body that is read only on demand, until it is [enabled](Self::enable).
    pub(super) fn new(body: Body) -> Self {
        Self { body: Some(body), held: VecDeque::new(), held_bytes: 0, reader: None }
    }

    pub(super) fn enable(&mut self) {
        self.reader = Some(ReaderTime::default());
    }

    /// The reader gets an object now.
    pub(super) fn note_handover(&mut self) {
        if let Some(reader) = &mut self.reader {
            reader.handed_over = Some(Instant::now());
        }
    }

    /// The reader asks for an object. If it is slow, this fetches as much of the body as may be held.
    pub(super) fn poll_ahead(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(reader) = &mut self.reader else { return Poll::Ready(()) };
        if let Some(handed_over) = reader.handed_over.take() {
            reader.total += handed_over.elapsed();
        }
        if reader.total < SLOW_READER {
            return Poll::Ready(());
        }
        while self.held_bytes < MAX_HELD_BYTES {
            let Some(chunk) = ready!(self.poll_body(cx)) else { break };
            self.held_bytes += cost(&chunk);
            // A chunk may be a small view of a large buffer, which it would keep alive.
            self.held.push_back(chunk.map(|bytes| Bytes::copy_from_slice(&bytes)));
        }
        Poll::Ready(())
    }

    /// The next chunk, or `None` at the end of the body.
    pub(super) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let Some(chunk) = self.held.pop_front() else { return self.poll_body(cx) };
        self.held_bytes -= cost(&chunk);
        Poll::Ready(Some(chunk))
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) {
            self.body = None;
        }
        // Trailers carry no data.
        Poll::Ready(frame.map(|frame| Ok(frame?.into_data().unwrap_or_default())))
    }
}

/// Even an empty chunk takes a place in the queue.
fn cost(chunk: &Result<Bytes>) -> usize {
    size_of_val(chunk) + chunk.as_ref().map_or(0, Bytes::len)
}
