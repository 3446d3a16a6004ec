//! One HTTP connection, and the permit to send one request on it.
//!
//! A connection hands out no more permits than it has streams, so a request that holds one never waits for another.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use http::{
    HeaderValue, Request, Response, Uri,
    header::{HOST, PROXY_AUTHORIZATION},
};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    rt::Executor,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tower::BoxError;

use super::{
    dial::{Dialer, Socket},
    one_task::{self, Spawner},
    preface,
};
use crate::{Config, body::Body};

/// How much of a response the server may send ahead of its reader.
const STREAM_WINDOW: u32 = 1 << 20;
/// The most streams on one connection, whatever the server allows.
const MAX_STREAMS: usize = 1000;
/// Room for every stream's window at once, so that streams that nobody reads cannot starve the others.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (MAX_STREAMS as u32 + 1);
/// A response may carry many `Warning` headers.
const MAX_HEADER_BYTES: u32 = 256 << 10;
const MAX_HTTP1_HEADERS: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) struct KeepAlive {
    pub(crate) interval: Option<Duration>,
    pub(crate) timeout: Duration,
}

impl Default for KeepAlive {
    fn default() -> Self {
        Self::new(&Config::new(Uri::default()))
    }
}

impl KeepAlive {
    pub(super) fn new(config: &Config) -> Self {
        // hyper adds these to the time without checking for overflow.
        let clamp = |time: Duration| time.clamp(Duration::from_millis(1), Duration::from_secs(86_400));
        Self { interval: config.ping_interval.map(clamp), timeout: clamp(config.ping_timeout) }
    }
}

enum Sender {
    Http1(tokio::sync::Mutex<http1::SendRequest<Body>>),
    Http2(http2::SendRequest<Body>, Spawner),
}

/// The socket closes when this is dropped. Each permit holds a reference to it.
pub(super) struct Connection {
    sender: Sender,
    /// How many requests it can carry at once. The driver updates this when the server changes its limit.
    capacity: Arc<AtomicUsize>,
    /// How many permits exist.
    permits: AtomicUsize,
    recently_used: AtomicBool,
    retired: AtomicBool,
    /// The generation of the credential that it was opened with.
    pub(super) generation: u64,
}

/// Does a connection's I/O. It ends when the connection is closed or dropped.
pub(super) type Driver = BoxFuture<'static, hyper::Result<()>>;

/// Stays 5% below the limit, because the server still counts a stream for a moment after the client has closed it.
fn capacity_for(stream_limit: usize) -> usize {
    let limit = stream_limit.clamp(1, MAX_STREAMS);
    limit - limit / 20
}

impl Connection {
    pub(super) async fn http1(socket: Socket, generation: u64) -> Result<(Self, Driver), BoxError> {
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .max_headers(MAX_HTTP1_HEADERS)
            .handshake(TokioIo::new(socket))
            .await?;
        let capacity = Arc::new(AtomicUsize::new(1));
        let connection = Self::new(Sender::Http1(sender.into()), capacity, generation);
        Ok((connection, Box::pin(driver.with_upgrades())))
    }

    pub(super) async fn http2(
        socket: Socket,
        generation: u64,
        keep_alive: KeepAlive,
    ) -> Result<(Self, Driver), BoxError> {
        let (socket, preface) = preface::observe(socket);
        let (spawner, socket) = one_task::spawn(socket);
        let (sender, mut driver) = http2::Builder::new(spawner.clone())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .keep_alive_interval(keep_alive.interval)
            .keep_alive_timeout(keep_alive.timeout)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(socket))
            .await?;
        preface.await?;

        let capacity = Arc::new(AtomicUsize::new(capacity_for(driver.current_max_send_streams())));
        let connection = Self::new(Sender::Http2(sender, spawner), capacity.clone(), generation);
        let driver = poll_fn(move |cx| {
            capacity.store(capacity_for(driver.current_max_send_streams()), Relaxed);
            Pin::new(&mut driver).poll(cx)
        });
        Ok((connection, Box::pin(driver)))
    }

    fn new(sender: Sender, capacity: Arc<AtomicUsize>, generation: u64) -> Self {
        Self {
            sender,
            capacity,
            permits: 0.into(),
            recently_used: true.into(),
            retired: false.into(),
            generation,
        }
    }

    /// Runs the future that polls the connection's driver.
    pub(super) fn spawn(&self, driving: impl Future<Output = ()> + Send + 'static) {
        match &self.sender {
            Sender::Http1(_) => drop(tokio::spawn(driving)),
            Sender::Http2(_, spawner) => spawner.execute(driving),
        }
    }

    pub(super) fn is_http1(&self) -> bool {
        matches!(self.sender, Sender::Http1(_))
    }

    /// Takes no more requests. Those in progress go on.
    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    pub(super) fn has_capacity(&self) -> bool {
        self.permits.load(Relaxed) < self.capacity.load(Relaxed)
    }

    /// Whether there has been no request on it since this was last asked.
    pub(super) fn stayed_idle(&self) -> bool {
        !self.recently_used.swap(false, Relaxed) && self.permits.load(Relaxed) == 0
    }

    pub(super) fn try_acquire(self: &Arc<Self>) -> Option<StreamPermit> {
        let capacity = self.capacity.load(Relaxed);
        self.permits
            .fetch_update(Relaxed, Relaxed, |permits| (permits < capacity).then_some(permits + 1))
            .ok()?;
        Some(StreamPermit { connection: self.clone(), finished: false })
    }
}

/// One request's stream on a connection, held until its response ends.
pub(super) struct StreamPermit {
    connection: Arc<Connection>,
    finished: bool,
}

pub(super) struct SendError {
    pub(super) error: hyper::Error,
    /// Whether it is certain that the server has not acted on the request.
    pub(super) unprocessed: bool,
}

impl StreamPermit {
    /// Sends a request whose URI is absolute.
    pub(super) async fn send(
        &self,
        mut request: Request<Body>,
        dialer: &Dialer,
    ) -> Result<Response<Incoming>, SendError> {
        let sent = match &self.connection.sender {
            Sender::Http2(sender, _) => {
                let response = sender.clone().try_send_request(request);
                response.await
            }
            Sender::Http1(sender) => {
                address_for_http1(&mut request, dialer);
                let mut sender = sender.lock().await;
                sender.ready().await.map_err(|error| SendError { error, unprocessed: true })?;
                sender.try_send_request(request).await
            }
        };
        sent.map_err(|mut failure| {
            let unsent = failure.take_message().is_some();
            let error = failure.into_error();
            SendError { unprocessed: unsent || was_refused_unprocessed(&error), error }
        })
    }

    pub(super) fn retire_connection(&self) {
        self.connection.retire();
    }

    /// Gives the stream back after a response that was read to its end.
    pub(super) fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        // HTTP/1.1 has no way to abandon a response and keep the connection.
        if !self.finished && self.connection.is_http1() {
            self.connection.retire();
        }
        self.connection.recently_used.store(true, Relaxed);
        self.connection.permits.fetch_sub(1, Relaxed);
    }
}

/// A refused stream, or one that came after the last that a graceful GOAWAY promised to serve.
fn was_refused_unprocessed(error: &hyper::Error) -> bool {
    let source = std::error::Error::source(error);
    let Some(cause) = source.and_then(|source| source.downcast_ref::<h2::Error>()) else { return false };
    match cause.reason() {
        Some(h2::Reason::REFUSED_STREAM) => cause.is_remote(),
        Some(h2::Reason::NO_ERROR) => cause.is_remote() && cause.is_go_away(),
        _ => false,
    }
}

/// HTTP/1.1 names the host in a header, and keeps it in the URI only for a forwarding proxy.
fn address_for_http1(request: &mut Request<Body>, dialer: &Dialer) {
    if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().entry(HOST).or_insert(host);
    }
    let forwarding_proxy = dialer.proxy.as_ref().filter(|proxy| proxy.forwards(&dialer.server));
    match forwarding_proxy {
        Some(proxy) => {
            if let Some(authorization) = proxy.authorization() {
                request.headers_mut().insert(PROXY_AUTHORIZATION, authorization);
            }
        }
        None => {
            let path_and_query = request.uri().path_and_query().cloned();
            *request.uri_mut() = path_and_query.map(Uri::from).unwrap_or_default();
        }
    }
}
