//! What went through the proxy.

use std::{collections::VecDeque, time::Instant};

use http::{HeaderMap, HeaderName, Method, Request, StatusCode, Uri, Version, header};

/// Past this many requests, the oldest are forgotten.
const CAPACITY: usize = 100_000;

/// A request that reached the proxy. It holds no credentials.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoggedRequest {
    /// The request's method.
    pub method: Method,
    /// Its path and query.
    pub uri: Uri,
    /// HTTP/1.1 or HTTP/2.
    pub version: Version,
    /// Its `Accept` header, or the empty string.
    pub accept: String,
    /// Its `User-Agent` header, or the empty string.
    pub user_agent: String,
    /// When it arrived.
    pub at: Instant,
    /// The number of its connection, counted from 0.
    pub connection: usize,
    /// The answer's status, once there is one.
    pub status: Option<StatusCode>,
    /// The answer's `Content-Type` header, or the empty string.
    pub content_type: String,
    /// The answer's `Content-Encoding` header, or the empty string.
    pub content_encoding: String,
    /// How many bytes of the answer's body have been passed on, before any decompression.
    pub response_bytes: u64,
    /// Whether the exchange is still going on, as a watch's is until it ends.
    pub open: bool,
}

impl LoggedRequest {
    pub(super) fn new<B>(request: &Request<B>, connection: usize) -> Self {
        Self {
            method: request.method().clone(),
            uri: request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default(),
            version: request.version(),
            accept: text(request.headers(), header::ACCEPT),
            user_agent: text(request.headers(), header::USER_AGENT),
            at: Instant::now(),
            connection,
            status: None,
            content_type: String::new(),
            content_encoding: String::new(),
            response_bytes: 0,
            open: true,
        }
    }

    pub(super) fn answered(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.status = Some(status);
        self.content_type = text(headers, header::CONTENT_TYPE);
        self.content_encoding = text(headers, header::CONTENT_ENCODING);
    }

    /// The decoded value of a query parameter.
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Whether this is a watch, which a streaming list is too.
    pub fn is_watch(&self) -> bool {
        matches!(self.query("watch").as_deref(), Some("true" | "1"))
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> String {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).unwrap_or_default()
}

/// Counts since the proxy started. Bytes are those on the wire between client and proxy, TLS included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Requests received.
    pub requests: usize,
    /// Bytes received from clients.
    pub bytes_from_clients: u64,
    /// Bytes sent to clients.
    pub bytes_to_clients: u64,
    /// Connections that are open now.
    pub open_connections: usize,
    /// Connections accepted.
    pub total_connections: usize,
}

#[derive(Default)]
pub(super) struct Log {
    /// The latest requests. The last has the number `traffic.requests - 1`.
    pub(super) requests: VecDeque<LoggedRequest>,
    pub(super) traffic: Traffic,
}

impl Log {
    /// Gives the request's number.
    pub(super) fn push(&mut self, request: LoggedRequest) -> usize {
        if self.requests.len() == CAPACITY {
            self.requests.pop_front();
        }
        self.requests.push_back(request);
        self.traffic.requests += 1;
        self.traffic.requests - 1
    }

    pub(super) fn get_mut(&mut self, number: usize) -> Option<&mut LoggedRequest> {
        let forgotten = self.traffic.requests - self.requests.len();
        self.requests.get_mut(number.checked_sub(forgotten)?)
    }
}
