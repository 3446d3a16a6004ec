//! One client's connection: a byte relay that can stall, then TLS, then HTTP.

use std::{io, sync::Arc};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream},
    net::TcpStream,
};
use tokio_rustls::TlsAcceptor;

use super::{State, Traffic, exchange::Handler};
use crate::{error::BoxError, upstream};

const BUFFER: usize = 64 * 1024;
/// What kube-apiserver allows on one HTTP/2 connection.
const MAX_STREAMS: u32 = 100;

/// Numbers and counts the connection at once, and gives the future that serves it.
pub(super) fn accept(state: Arc<State>, mut socket: TcpStream) -> impl Future<Output = ()> {
    let connection = {
        let traffic = &mut state.log.lock().traffic;
        traffic.open_connections += 1;
        traffic.total_connections += 1;
        traffic.total_connections - 1
    };
    let cut = state.cut.lock().child_token();
    async move {
        let _ = socket.set_nodelay(true);
        let (outer, inner) = tokio::io::duplex(BUFFER);
        let (from_client, to_client) = socket.split();
        let (from_server, to_server) = tokio::io::split(outer);
        let upstream = upstream::connect(state.upstream_tls.clone());
        let handler = Handler { state: state.clone(), connection, upstream, cut: cut.clone() };
        let server = async {
            if let Err(error) = serve(handler, inner).await {
                tracing::debug!(connection, %error, "a proxied connection failed");
            }
            // The relay ends the connection once it has passed on the last bytes.
            std::future::pending::<()>().await
        };
        tokio::select! {
            biased;
            () = cut.cancelled() => {}
            _ = relay(&state, connection, from_client, to_server, |all| &mut all.bytes_from_clients) => {}
            _ = relay(&state, connection, from_server, to_client, |all| &mut all.bytes_to_clients) => {}
            () = server => {}
        }
        state.log.lock().traffic.open_connections -= 1;
    }
}

async fn serve(handler: Handler, stream: DuplexStream) -> Result<(), BoxError> {
    let tls = handler.state.server_tls.lock().clone();
    let stream = TlsAcceptor::from(tls).accept(stream).await?;
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http2().max_concurrent_streams(MAX_STREAMS);
    server
        .serve_connection(TokioIo::new(stream), service_fn(move |request| handler.clone().handle(request)))
        .await
}

/// Copies until either side closes. A black hole holds back the bytes and the close alike.
async fn relay(
    state: &State,
    connection: usize,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    counter: fn(&mut Traffic) -> &mut u64,
) -> io::Result<()> {
    let mut black_hole = state.black_hole_below.subscribe();
    let mut buffer = vec![0; BUFFER];
    loop {
        let read = from.read(&mut buffer).await;
        black_hole.wait_for(|&below| connection >= below).await.map_err(io::Error::other)?;
        let bytes = &buffer[..read?];
        if bytes.is_empty() {
            return Ok(());
        }
        *counter(&mut state.log.lock().traffic) += bytes.len() as u64;
        to.write_all(bytes).await?;
    }
}
