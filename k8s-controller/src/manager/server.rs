//! A small HTTP/1 server with bounded connections, headers and time.

use std::{collections::VecDeque, convert::Infallible, io, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::routes::Routes;
use crate::{listener::accept, thread};

/// Beyond this the oldest connection is closed, so that idle clients cannot keep the kubelet's probes out.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// A connection carries one request, and gets this long for it and for the response.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);

/// Serves on a thread of its own until `stop` is cancelled. The future completes when all connections are closed.
pub(super) fn start(
    listener: TcpListener,
    routes: Routes,
    stop: CancellationToken,
) -> io::Result<impl Future<Output = io::Result<()>>> {
    // A socket is driven by the runtime that it is registered with.
    let listener = listener.into_std()?;
    let ended = thread::spawn("probes", async move {
        stop.run_until_cancelled(serve(TcpListener::from_std(listener)?, routes)).await;
        Ok(())
    })?;
    Ok(async { ended.await? })
}

async fn serve(listener: TcpListener, routes: Routes) -> Infallible {
    if let Ok(address) = listener.local_addr() {
        tracing::info!(%address, "serving probes and metrics");
    }
    let routes = Arc::new(routes);
    let mut connections = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let socket = accept(&listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front();
        }
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(converse(socket, routes.clone()))));
    }
}

async fn converse(socket: TcpStream, routes: Arc<Routes>) {
    let answer = service_fn(|request| {
        let routes = Arc::clone(&routes);
        async move { Ok::<_, Infallible>(routes.answer(request).await.map(Full::new)) }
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
