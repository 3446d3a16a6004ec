//! When a request is sent again.
//!
//! A write is repeated only after the server has answered it with a refusal, never after a lost connection.

use std::{any::Any, error::Error as StdError, io, time::Duration};

use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use kube_core::error_chain;
use tower::BoxError;

use crate::{Error, auth::AuthError, body::Body, error::ConnectError};

const DELAY_AFTER_LOST_CONNECTION: Duration = Duration::from_secs(1);

/// The retry rules of client-go.
///
/// - Any request is repeated after a 429 or 5xx whose `Retry-After` header gives a number of seconds.
/// - A GET is also repeated, after one second, if its connection is lost before the response's headers arrive.
///
/// Nothing else is, so a write that may have taken effect is never sent twice. Neither is a streamed body.
///
/// A client built from a [`Config`](crate::Config) follows the default policy, or the one in a request's extensions.
/// For a stack of your own, this is a policy for [`tower::retry::RetryLayer`].
///
/// ```
/// use kube_client::client::retry::RetryPolicy;
///
/// let layer = tower::retry::RetryLayer::new(RetryPolicy::default().max_retries(3));
/// ```
#[derive(Clone, Debug)]
pub struct RetryPolicy {
    retries_left: u32,
    max_delay: Duration,
    /// The next wait of a policy that backs off by itself.
    backoff: Option<Duration>,
    server_aware: bool,
}

/// The delays given to [`RetryPolicy::new`] make no backoff.
#[derive(Debug, thiserror::Error)]
#[error("a backoff needs a longest delay that is above zero and no less than the shortest")]
#[non_exhaustive]
pub struct InvalidBackoff;

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { retries_left: 10, max_delay: Duration::from_secs(60), backoff: None, server_aware: true }
    }
}

impl RetryPolicy {
    /// A more eager policy, which needs no `Retry-After` to repeat any request after a 429, or a GET after a 503 or 504.
    ///
    /// Its waits double from `min_delay` to `max_delay`. If it is `server_aware`, it waits for as long as a
    /// `Retry-After` asks, up to `max_delay`.
    pub fn new(
        min_delay: Duration,
        max_delay: Duration,
        max_retries: u32,
        server_aware: bool,
    ) -> Result<Self, InvalidBackoff> {
        if max_delay.is_zero() || min_delay > max_delay {
            return Err(InvalidBackoff);
        }
        Ok(Self { retries_left: max_retries, max_delay, backoff: Some(min_delay), server_aware })
    }

    /// The default policy, which waits as long as the server asks.
    pub fn server_retry() -> Self {
        Self::default()
    }

    /// Sets how often one request is repeated at most. The default is 10.
    #[must_use]
    pub fn max_retries(self, retries: u32) -> Self {
        Self { retries_left: retries, ..self }
    }

    /// Sets the longest `Retry-After` to wait for. A response that asks for more is returned. The default is 60 s.
    #[must_use]
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }

    /// How long to wait before the next attempt, if there is to be one.
    pub(crate) fn next_delay<B>(
        &mut self,
        method: &Method,
        outcome: Result<&Response<B>, &(dyn StdError + 'static)>,
    ) -> Option<Duration> {
        let requested_delay = match outcome {
            Ok(response) => retry_after(response),
            Err(error) if method == Method::GET && is_connection_lost(error) => {
                Some(DELAY_AFTER_LOST_CONNECTION)
            }
            Err(_) => return None,
        };
        self.retries_left = self.retries_left.checked_sub(1)?;
        let Some(backoff) = self.backoff else {
            return requested_delay.filter(|delay| outcome.is_err() || *delay <= self.max_delay);
        };

        let is_busy = outcome.is_ok_and(|response| match response.status().as_u16() {
            429 => true,
            503 | 504 => method == Method::GET,
            _ => false,
        });
        self.backoff = Some(backoff.saturating_mul(2).min(self.max_delay));
        if !is_busy && requested_delay.is_none() {
            return None;
        }
        let obeys_server = self.server_aware && outcome.is_ok();
        let shortest = requested_delay.filter(|_| obeys_server).unwrap_or_default();
        Some(backoff.max(shortest).min(self.max_delay))
    }
}

fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let status = response.status();
    if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
        return None;
    }
    let header = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    header.parse().ok().map(Duration::from_secs)
}

/// Whether an established connection ended or went silent. A reset while connecting or fetching credentials does not count.
pub(crate) fn is_connection_lost(error: &(dyn StdError + 'static)) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let is_socket_lost = |error: &io::Error| {
        matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
    };
    let is_before_sending =
        |link: &(dyn StdError + 'static)| link.is::<ConnectError>() || link.is::<AuthError>();
    error_chain::links(error).take_while(|&link| !is_before_sending(link)).any(|link| {
        if let Some(error) = link.downcast_ref::<h2::Error>() {
            error.is_go_away() || error.get_io().is_some_and(is_socket_lost)
        } else if let Some(error) = link.downcast_ref::<hyper::Error>() {
            error.is_incomplete_message() || error.is_canceled() || error.is_closed() || error.is_timeout()
        } else {
            link.downcast_ref().is_some_and(is_socket_lost)
        }
    })
}

/// A copy of the request, unless its body is a stream.
pub(crate) fn try_clone(request: &Request<Body>) -> Option<Request<Body>> {
    let mut copy = Request::new(request.body().try_clone()?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    *copy.extensions_mut() = request.extensions().clone();
    Some(copy)
}

/// Views a service's error as a standard one, if it has one of the usual types.
///
/// For any other type a lost connection cannot be recognised, so only responses are retried.
fn as_error(error: &dyn Any) -> Option<&(dyn StdError + 'static)> {
    fn cast<E: StdError + 'static>(error: &dyn Any) -> Option<&(dyn StdError + 'static)> {
        error.downcast_ref::<E>().map(|error| error as _)
    }
    (error.downcast_ref::<BoxError>().map(|error| &**error as _))
        .or(cast::<Error>(error))
        .or(cast::<hyper::Error>(error))
        .or(cast::<hyper_util::client::legacy::Error>(error))
}

impl<B, E: 'static> tower::retry::Policy<Request<Body>, Response<B>, E> for RetryPolicy {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        request: &mut Request<Body>,
        outcome: &mut Result<Response<B>, E>,
    ) -> Option<Self::Future> {
        let outcome = match &*outcome {
            Ok(response) => Ok(response),
            Err(error) => Err(as_error(error)?),
        };
        self.next_delay(request.method(), outcome).map(tokio::time::sleep)
    }

    fn clone_request(&mut self, request: &Request<Body>) -> Option<Request<Body>> {
        // An exec is a GET, and yet may have started a command.
        if request.headers().contains_key(http::header::UPGRADE) { None } else { try_clone(request) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits, in seconds, if every attempt gets the same response.
    fn delays(mut policy: RetryPolicy, method: Method, status: u16, retry_after: &str) -> Vec<u64> {
        let response = Response::builder().status(status).header(RETRY_AFTER, retry_after).body(()).unwrap();
        std::iter::from_fn(|| policy.next_delay(&method, Ok(&response)))
            .map(|delay| delay.as_secs())
            .collect()
    }

    #[test]
    fn only_whole_seconds_count_as_retry_after() {
        assert_eq!(delays(RetryPolicy::default(), Method::PUT, 500, "2"), [2; 10]);
        for header in ["", "1.5", "-1", "Fri, 25 Dec 2026 05:00:00 GMT", "61", "99999999999999999999999"] {
            assert!(delays(RetryPolicy::default(), Method::GET, 429, header).is_empty(), "{header}");
        }
    }

    #[test]
    fn a_backoff_doubles_and_still_repeats_no_uncertain_write() {
        let policy =
            |aware| RetryPolicy::new(Duration::from_secs(1), Duration::from_secs(5), 4, aware).unwrap();
        assert_eq!(delays(policy(true), Method::GET, 503, ""), [1, 2, 4, 5]);
        assert_eq!(delays(policy(true), Method::POST, 429, "3"), [3, 3, 4, 5]);
        assert_eq!(delays(policy(false), Method::POST, 429, "3"), [1, 2, 4, 5]);
        assert!(delays(policy(true), Method::POST, 504, "").is_empty());
        assert!(delays(policy(true), Method::GET, 200, "1").is_empty());
        assert!(RetryPolicy::new(Duration::MAX, Duration::from_secs(1), 1, true).is_err());
    }
}
