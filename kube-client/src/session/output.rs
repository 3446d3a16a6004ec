//! The buffer between the session and the reader of stdout or stderr.

use std::{
    fmt, io,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWriteExt, DuplexStream, ReadBuf},
    time::timeout,
};

use super::process::Interest;
use crate::{Error, error::SessionError};

/// A reader that takes nothing from a full buffer for this long is taken not to be reading.
const STALL: Duration = Duration::from_secs(2);

/// Stdout or stderr of an [`AttachedProcess`](super::AttachedProcess).
///
/// If it is incomplete, reading ends with an error in place of a clean end. That error wraps an [`Error`].
pub struct AttachedOutput {
    buffer: DuplexStream,
    shared: Arc<Shared>,
    _interest: Interest,
}

#[derive(Default)]
struct Shared {
    /// Whether the session waits for the reader however long it stalls.
    is_awaited: AtomicBool,
    /// Why the output is incomplete. It is set before the buffer is closed.
    fault: OnceLock<Error>,
}

/// The session's end of the buffer.
pub(super) struct OutputWriter {
    /// `None` once the rest is discarded, or if the stream was not asked for.
    buffer: Option<DuplexStream>,
    shared: Arc<Shared>,
    stream: &'static str,
    limit: usize,
}

pub(super) fn buffer(
    stream: &'static str,
    limit: usize,
    interest: Interest,
) -> (OutputWriter, AttachedOutput) {
    let ((writer, reader), shared) = (tokio::io::duplex(limit), Arc::<Shared>::default());
    let writer = OutputWriter { buffer: Some(writer), shared: shared.clone(), stream, limit };
    (writer, AttachedOutput { buffer: reader, shared, _interest: interest })
}

impl AttachedOutput {
    /// Makes a full buffer hold the session up for however long, so that nothing is discarded. Taking an output from
    /// its process does this.
    #[must_use]
    pub fn lossless(self) -> Self {
        self.shared.is_awaited.store(true, Relaxed);
        self
    }
}

impl OutputWriter {
    pub(super) async fn write(&mut self, mut bytes: &[u8]) {
        while let Some(buffer) = self.buffer.as_mut().filter(|_| !bytes.is_empty()) {
            match timeout(STALL, buffer.write(bytes)).await {
                Ok(Ok(written)) => bytes = &bytes[written..],
                // The program has dropped the reader.
                Ok(Err(_)) => self.buffer = None,
                Err(_stalled) if self.shared.is_awaited.load(Relaxed) => {}
                Err(_stalled) => {
                    self.fail(&Error::Session(SessionError::Overflow {
                        stream: self.stream,
                        limit: self.limit,
                    }));
                }
            }
        }
    }

    /// The output is complete.
    pub(super) fn finish(mut self) {
        self.buffer = None;
    }

    pub(super) fn fail(&mut self, error: &Error) {
        if let Some(_closed_after_this) = self.buffer.take() {
            self.shared.fault.get_or_init(|| copy(error));
        }
    }
}

impl Drop for OutputWriter {
    fn drop(&mut self) {
        // Only `finish` gives a clean end. This is what an aborted task gets to do.
        self.fail(&Error::Session(SessionError::Aborted));
    }
}

/// Every error of a running session can be copied.
fn copy(error: &Error) -> Error {
    error.duplicate().unwrap_or(Error::Session(SessionError::Aborted))
}

impl AsyncRead for AttachedOutput {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        target: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let has_ended = ready!(poll_read_or_end(&mut self.buffer, cx, target))?;
        Poll::Ready(match self.shared.fault.get() {
            Some(fault) if has_ended => Err(io::Error::other(copy(fault))),
            _ => Ok(()),
        })
    }
}

/// Reads as `poll_read` does, and tells whether the stream has ended.
pub(super) fn poll_read_or_end(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    target: &mut ReadBuf<'_>,
) -> Poll<io::Result<bool>> {
    let room = target.remaining();
    Pin::new(stream).poll_read(cx, target).map_ok(|()| room > 0 && target.remaining() == room)
}

impl fmt::Debug for AttachedOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttachedOutput").finish_non_exhaustive()
    }
}
