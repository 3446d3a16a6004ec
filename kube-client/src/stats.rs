//! Counts of what a client has sent and received.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use crate::{Result, body::Body};

/// What a [`Client`](crate::Client) and its clones have sent and received so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestStats {
    /// One entry for each pair of method and outcome that has occurred. Every retry counts as a request.
    pub requests: Vec<RequestCount>,
    /// Bytes of response bodies read, as they came over the wire: before decompression, without headers and TLS.
    pub bytes_received: u64,
}

impl RequestStats {
    /// The number of requests of any method and outcome.
    pub fn total(&self) -> u64 {
        self.requests.iter().map(|entry| entry.count).sum()
    }
}

/// How many requests of one method had one outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestCount {
    /// The HTTP method.
    pub method: Method,
    /// The status of the response, or `None` if the request failed before one came.
    pub status: Option<StatusCode>,
    /// The number of such requests.
    pub count: u64,
}

/// The live counters behind [`RequestStats`].
#[derive(Default)]
pub(crate) struct Counters {
    requests: Mutex<Vec<RequestCount>>,
    bytes_received: AtomicU64,
}

impl Counters {
    /// Counts one attempt now, and its body's bytes as they are read.
    pub(crate) fn record(
        self: &Arc<Self>,
        method: Method,
        outcome: Result<Response<Body>>,
    ) -> Result<Response<Body>> {
        let status = outcome.as_ref().ok().map(Response::status);
        let mut requests = self.requests.lock();
        match requests.iter_mut().find(|entry| entry.method == method && entry.status == status) {
            Some(entry) => entry.count += 1,
            None => requests.push(RequestCount { method, status, count: 1 }),
        }
        drop(requests);

        let counters = self.clone();
        Ok(outcome?.map(|body| {
            Body::wrap(body.inspect_frame(move |frame| {
                let length = frame.data_ref().map_or(0, |data| data.len() as u64);
                counters.bytes_received.fetch_add(length, Ordering::Relaxed);
            }))
        }))
    }

    pub(crate) fn snapshot(&self) -> RequestStats {
        RequestStats {
            requests: self.requests.lock().clone(),
            bytes_received: self.bytes_received.load(Ordering::Relaxed),
        }
    }
}
