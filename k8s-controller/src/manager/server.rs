//! A small HTTP/1 server with bounded connections, headers and time.

use std::{collections::VecDeque, convert::Infallible, future::ready, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::Routes;

/// Beyond this the oldest connection is closed, so that idle clients cannot keep the kubelet's probes out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// A connection carries one request, and gets this long for it and for the response.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
/// A failure to accept, as for want of file descriptors, would repeat at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Dropping the future closes all connections.
pub(super) async fn serve(listener: Option<TcpListener>, routes: Routes) -> Infallible {
    let Some(listener) = listener else { return std::future::pending().await };
    if let Ok(address) = listener.local_addr() {
        tracing::info!(%address, "serving probes and metrics");
    }
    let (routes, mut connections) = (Arc::new(routes), VecDeque::<AbortOnDropHandle<()>>::new());
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                connections.retain(|connection| !connection.is_finished());
                if connections.len() >= MAX_CONNECTIONS {
                    connections.pop_front();
                }
                connections.push_back(AbortOnDropHandle::new(tokio::spawn(converse(socket, routes.clone()))));
                // A flood of connections must leave the rest of the task's turn to the controllers.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn converse(socket: TcpStream, routes: Arc<Routes>) {
    let answer = service_fn(|request: http::Request<_>| {
        ready(Ok::<_, Infallible>(routes.answer(request.method(), request.uri().path())))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(socket), answer);
    if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_LIFETIME, connection).await {
        tracing::debug!(%error, "a connection failed");
    }
}
