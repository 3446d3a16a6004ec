//! When a request is sent again.

use std::{any::Any, error::Error as StdError, io, time::Duration};

use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use tower::BoxError;

use super::Body;
use crate::Error;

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
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { retries_left: 10, max_delay: Duration::from_secs(60) }
    }
}

impl RetryPolicy {
    /// The default policy, which waits as long as the server asks.
    pub fn server_retry() -> Self {
        Self::default()
    }

    /// Sets how often one request is repeated at most. The default is 10.
    #[must_use]
    pub fn max_retries(self, retries: u32) -> Self {
        Self { retries_left: retries, ..self }
    }

    /// Sets the longest `Retry-After` to sit out. A response that asks for more is returned. The default is 60 s.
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
        let delay = match outcome {
            Ok(response) => retry_after(response).filter(|delay| *delay <= self.max_delay)?,
            Err(error) if method == Method::GET && is_connection_lost(error) => DELAY_AFTER_LOST_CONNECTION,
            Err(_) => return None,
        };
        self.retries_left = self.retries_left.checked_sub(1)?;
        Some(delay)
    }
}

fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let status = response.status();
    let header = response.headers().get(RETRY_AFTER);
    let header = header.filter(|_| status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error())?;
    header.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

fn is_connection_lost(error: &(dyn StdError + 'static)) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let is_lost = |error: &io::Error| {
        matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
    };
    // A failure to connect, even by a reset, goes to the caller at once.
    std::iter::successors(Some(error), |&error| error.source())
        .take_while(|error| !matches!(error.downcast_ref(), Some(Error::Connect(_) | Error::Auth(_))))
        .any(|error| {
            error.downcast_ref().is_some_and(is_lost)
                || error.downcast_ref().is_some_and(|error: &h2::Error| {
                    error.is_go_away() || error.get_io().is_some_and(is_lost)
                })
                || error.downcast_ref().is_some_and(|error: &hyper::Error| {
                    error.is_incomplete_message()
                        || error.is_canceled()
                        || error.is_closed()
                        || error.is_timeout()
                })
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

/// The errors that a stack is likely to have. Services with any other type get the retries on responses only.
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
        try_clone(request)
    }
}
