//! One connection, with a time limit for each stage of a request.
//!
//! It speaks HTTP/1.1 alone, as the API server does with every webhook outside its own host. The API server does not
//! repeat a request that it sent just as the connection was closed. So an idle connection is left for it to close, and at
//! shutdown a busy one is closed by a response that says so.

use std::{convert::Infallible, io, pin::pin, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncWriteExt, net::TcpStream, sync::watch, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{io::InspectReader, sync::CancellationToken};

use crate::{response::holding, webhook::Webhooks};

/// It bounds the headers, and how much of a body is read at once.
const BUFFER_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(1);
const LATE_HEADERS: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: text/plain\r\n\r\n\
    the headers did not arrive in time\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Handshake,
    Idle,
    Headers,
    /// The service has its own limits for the body and the handler.
    Handling,
    Responding,
}

impl Stage {
    pub(super) fn has_request(self) -> bool {
        matches!(self, Self::Handling | Self::Responding)
    }

    fn limit(self) -> Duration {
        Duration::from_secs(match self {
            Self::Handshake | Self::Headers => 5,
            // Go closes a connection that has been idle for 90 s.
            Self::Idle => 120,
            Self::Handling => 60,
            Self::Responding => 10,
        })
    }
}

pub(super) struct Connection {
    pub(super) webhooks: Webhooks,
    pub(super) stage: watch::Sender<Stage>,
    /// From then on, each response is the last of its connection.
    pub(super) draining: CancellationToken,
    /// From then on, a connection with no request is closed.
    pub(super) closing: CancellationToken,
}

/// Marks the connection as idle once the response has been written.
struct Responding(watch::Sender<Stage>);

impl Drop for Responding {
    fn drop(&mut self) {
        advance(&self.0, Stage::Responding, Stage::Idle);
    }
}

fn advance(stage: &watch::Sender<Stage>, from: Stage, to: Stage) {
    stage.send_if_modified(|stage| *stage == from && std::mem::replace(stage, to) == from);
}

impl Connection {
    pub(super) async fn serve(self, socket: TcpStream, tls: TlsAcceptor) {
        let Some(mut stream) = self.handshake(socket, tls).await else { return };
        self.stage.send_replace(Stage::Idle);
        let overdue = tokio::select! {
            ended = self.converse(&mut stream) => {
                ended.unwrap_or_else(|error| tracing::debug!(%error, "a connection failed"));
                None
            }
            stage = self.overdue() => Some(stage),
        };
        self.stage.send_replace(Stage::Idle);
        // The peer may be gone, in which case there is nobody to tell.
        let _ = timeout(LINGER, close(stream, overdue)).await;
    }

    async fn handshake(&self, socket: TcpStream, tls: TlsAcceptor) -> Option<TlsStream<TcpStream>> {
        let peer = socket.peer_addr().ok()?;
        let handshake = async {
            socket.set_nodelay(true)?;
            timeout(Stage::Handshake.limit(), tls.accept(socket)).await?
        };
        match handshake.await {
            Ok(stream) => return Some(stream),
            // This is how a caller that does not trust the certificate shows. A port scan or a TCP probe does not.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(%peer, %error, "a TLS handshake failed");
            }
            Err(error) => tracing::debug!(%peer, %error, "a TLS handshake did not end"),
        }
        None
    }

    async fn converse(&self, stream: &mut TlsStream<TcpStream>) -> hyper::Result<()> {
        let stream = InspectReader::new(stream, |_| advance(&self.stage, Stage::Idle, Stage::Headers));
        let service = service_fn(|request| self.respond(request));
        // With vectored writes, hyper holds a response's own bytes until they are written, and not a copy.
        let mut connection = pin!(
            http1::Builder::new()
                .max_buf_size(BUFFER_BYTES)
                .writev(true)
                .serve_connection(TokioIo::new(stream), service)
        );
        tokio::select! {
            biased;
            ended = connection.as_mut() => return ended,
            () = self.closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        self.stage.send_replace(Stage::Handling);
        let mut response = self.webhooks.respond(request).await;
        // After an error, some of the body may be unread.
        if self.draining.is_cancelled() || !response.status().is_success() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        self.stage.send_replace(Stage::Responding);
        Ok(response.map(|body| Full::new(holding(body, Responding(self.stage.clone())))))
    }

    /// Completes when a stage has lasted too long.
    async fn overdue(&self) -> Stage {
        let mut stages = self.stage.subscribe();
        loop {
            let stage = *stages.borrow_and_update();
            if timeout(stage.limit(), stages.changed()).await.is_err() {
                return stage;
            }
        }
    }
}

/// Closing a socket that has unread bytes resets it, and a caller who is still sending would lose the refusal.
async fn close(mut stream: TlsStream<TcpStream>, overdue: Option<Stage>) -> io::Result<u64> {
    if overdue == Some(Stage::Headers) {
        stream.write_all(LATE_HEADERS).await?;
    }
    stream.shutdown().await?;
    tokio::io::copy(stream.get_mut().0, &mut tokio::io::sink()).await
}
