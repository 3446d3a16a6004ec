//! The kubelet's streaming routes. The API server checks no certificate of a kubelet unless it is told to.

use std::{collections::HashMap, convert::Infallible, net::Ipv4Addr, sync::Arc};

use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{
    play::{RESIZE, STATUS, STDERR, STDIN, STDOUT, Session},
    spdy, websocket,
};
use crate::{Error, Result, error::BoxError, pki::Authority};

const PROTOCOL: &str = "v4.channel.k8s.io";

/// What all containers of a pod have logged, by `NAMESPACE/NAME`.
pub(crate) type Logs = Arc<Mutex<HashMap<String, String>>>;

/// Serves in `tasks`, and gives the port.
pub(crate) async fn start(tasks: &mut JoinSet<()>, logs: Logs) -> Result<u16> {
    let tls = TlsAcceptor::from(Arc::new(Authority::new("test-node-ca")?.server_tls(&["http/1.1"])?));
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::io("listen on loopback"))?;
    let port = listener.local_addr().map_err(Error::io("listen on loopback"))?.port();
    tasks.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let served = serve(socket, tls.clone(), logs.clone());
            connections.spawn(async {
                served.await.unwrap_or_else(|error| tracing::debug!(%error, "a session failed"))
            });
        }
    });
    Ok(port)
}

async fn serve(socket: TcpStream, tls: TlsAcceptor, logs: Logs) -> Result<(), BoxError> {
    socket.set_nodelay(true)?;
    let accepted = Mutex::new(None);
    let answer = service_fn(|request: Request<Incoming>| {
        let response = log_of(&request, &logs).map_or_else(|| answer(&request), Response::new);
        *accepted.lock() = Some(request).filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(tls.accept(socket).await?), answer)
        .with_upgrades()
        .await?;
    let Some(mut request) = accepted.into_inner() else { return Ok(()) };
    let socket = TokioIo::new(hyper::upgrade::on(&mut request).await?);

    let query = request.uri().query().unwrap_or_default().as_bytes();
    let values = |key: &'static str| {
        form_urlencoded::parse(query).filter(move |(name, _)| name == key).map(|(_, it)| it.into_owned())
    };
    let (node, caller) = Session::pair();
    if request.uri().path().starts_with("/portForward/") {
        let port = values("port").next().ok_or("no port")?.parse()?;
        return tokio::join!(websocket::carry(socket, caller), node.play_port(port)).0;
    }

    let is_on = |key| values(key).any(|value| value == "1");
    let play = node.play_command(values("command").collect(), is_on("input"));
    if request.headers().contains_key(header::SEC_WEBSOCKET_KEY) {
        return tokio::join!(websocket::carry(socket, caller), play).0;
    }
    // The order in which client-go opens its streams.
    let asked = [
        (STATUS, true),
        (STDIN, is_on("input")),
        (STDOUT, is_on("output")),
        (STDERR, is_on("error")),
        (RESIZE, is_on("tty")),
    ];
    let channels = asked.into_iter().filter_map(|(channel, is_asked)| is_asked.then_some(channel)).collect();
    tokio::join!(spdy::carry(socket, channels, caller), play).0
}

/// `None` if the request is for something else. A followed log ends at once, since nothing more is ever logged.
fn log_of(request: &Request<Incoming>, logs: &Logs) -> Option<String> {
    let (pod, _container) = request.uri().path().strip_prefix("/containerLogs/")?.rsplit_once('/')?;
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let tail = query.find(|(name, _)| name == "tailLines").and_then(|(_, count)| count.parse().ok());
    let text = logs.lock().get(pod).cloned().unwrap_or_default();
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    Some(lines[lines.len().saturating_sub(tail.unwrap_or(usize::MAX))..].concat())
}

fn answer(request: &Request<Incoming>) -> Response<String> {
    let is_known =
        ["/exec/", "/attach/", "/portForward/"].iter().any(|route| request.uri().path().starts_with(route));
    let switching =
        Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header(header::CONNECTION, "Upgrade");
    let response = match request.headers().get(header::SEC_WEBSOCKET_KEY) {
        _ if !is_known => Response::builder().status(StatusCode::NOT_FOUND),
        Some(key) => switching
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()))
            .header(header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL),
        None if request.uri().path().starts_with("/portForward/") => {
            Response::builder().status(StatusCode::NOT_IMPLEMENTED)
        }
        None => switching.header(header::UPGRADE, "SPDY/3.1").header("x-stream-protocol-version", PROTOCOL),
    };
    response.body(String::new()).expect("the headers are valid")
}
