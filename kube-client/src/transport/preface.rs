//! Waiting for an HTTP/2 server's connection preface, its first `SETTINGS` frame, which hyper's handshake does not do.
//!
//! That frame holds the stream limit. And under TLS 1.3 it is the first sign that the server accepted the client's
//! certificate, so a refusal becomes a failure to connect and not a lost request.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::oneshot,
};

use super::dial::Socket;

/// A socket that reports when its first bytes have been processed.
pub(super) struct PrefaceSocket {
    socket: Socket,
    has_read: bool,
    report: Option<oneshot::Sender<io::Result<()>>>,
}

/// Wraps a socket. The future ends when h2 has processed the first bytes from it, or failed to get any.
pub(super) fn observe(socket: Socket) -> (PrefaceSocket, impl Future<Output = io::Result<()>>) {
    let (report, reported) = oneshot::channel();
    let socket = PrefaceSocket { socket, has_read: false, report: Some(report) };
    let preface = async move {
        let closed = |_| io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection");
        reported.await.map_err(closed)?
    };
    (socket, preface)
}

impl AsyncRead for PrefaceSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // h2 reads again only after it has processed the earlier bytes, so a second read means that the settings apply.
        if self.has_read
            && let Some(report) = self.report.take()
        {
            let _ = report.send(Ok(()));
        }
        let filled = buf.filled().len();
        let read = Pin::new(&mut self.socket).poll_read(cx, buf);
        self.has_read |= buf.filled().len() > filled;
        if let Poll::Ready(Err(error)) = &read
            && let Some(report) = self.report.take()
        {
            let _ = report.send(Err(io::Error::new(error.kind(), error.to_string())));
        }
        read
    }
}

impl AsyncWrite for PrefaceSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
