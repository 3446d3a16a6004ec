//! Revocation for a connection that has left HTTP behind, and so has no response body to take away.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Response, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Revocable, SlotTable};
use crate::transport::dial::Socket;

/// An extension of a 101 response: the views that its request went through.
#[derive(Clone, Default)]
pub(crate) struct Revocations(Vec<Arc<SlotTable>>);

impl Revocations {
    pub(super) fn noting<B>(mut response: Response<B>, view: &Arc<SlotTable>) -> Response<B> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            response.extensions_mut().get_or_insert_default::<Self>().0.push(view.clone());
        }
        response
    }

    /// A socket that closes, and fails with [`Error::Revoked`](crate::Error::Revoked), when any of the views is revoked.
    pub(crate) fn guard(self, socket: Socket) -> Socket {
        self.0.iter().fold(socket, |socket, table| {
            let [reader, writer] = [(); 2].map(|()| Revocable::new(table, ()));
            Box::new(RevocableSocket { socket: Revocable::new(table, socket), reader, writer })
        })
    }
}

struct RevocableSocket {
    socket: Revocable<Socket>,
    /// A slot wakes only the task that polled it last, and two tasks may read and write. So each direction has one.
    reader: Revocable<()>,
    writer: Revocable<()>,
}

impl RevocableSocket {
    fn poll<T>(
        &self,
        direction: &Revocable<()>,
        cx: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut Socket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let _noted_waker = direction.poll(cx, |(), _| Poll::Ready(()));
        let polled = self.socket.poll(cx, |socket, cx| poll(Pin::new(socket), cx));
        polled.map(|result| result.map_err(io::Error::other)?)
    }
}

impl AsyncRead for RevocableSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        target: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(&self.reader, cx, |socket, cx| socket.poll_read(cx, target))
    }
}

impl AsyncWrite for RevocableSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll(&self.writer, cx, |socket, cx| socket.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(&self.writer, cx, |socket, cx| socket.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(&self.writer, cx, |socket, cx| socket.poll_shutdown(cx))
    }
}
