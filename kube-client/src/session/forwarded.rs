//! The program's end of a forwarded connection.

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

/// Why the connection broke off. It is set before the other end of the stream is dropped.
pub(super) type Breakage = Arc<OnceLock<String>>;

/// A stream that gives an error in place of its end, if the connection broke off.
#[derive(Debug)]
pub(super) struct ForwardedStream {
    pub(super) stream: DuplexStream,
    pub(super) breakage: Breakage,
}

impl AsyncRead for ForwardedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        target: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let has_ended = ready!(super::output::poll_read_or_end(&mut self.stream, cx, target))?;
        Poll::Ready(match self.breakage.get() {
            Some(cause) if has_ended => Err(io::Error::new(io::ErrorKind::ConnectionAborted, cause.clone())),
            _ => Ok(()),
        })
    }
}

impl AsyncWrite for ForwardedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
