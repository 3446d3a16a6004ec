//! Which requests go wrong, and how.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use http::{Method, Response, StatusCode, header};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::LoggedRequest;

type Condition = Arc<dyn Fn(&LoggedRequest) -> bool + Send + Sync>;

/// Chooses the requests that meet a [`Fault`]. A request must pass every condition.
///
/// ```
/// use kube_testkit::Match;
///
/// let second_pages = Match::any().path_contains("/pods").when(|request| request.query("continue").is_some());
/// let next_write = Match::any().method(http::Method::PATCH).times(1);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Match {
    conditions: Vec<Condition>,
    times: usize,
}

impl Match {
    /// Every request.
    pub fn any() -> Self {
        Self { conditions: Vec::new(), times: usize::MAX }
    }

    /// Only requests with this method.
    pub fn method(self, method: Method) -> Self {
        self.when(move |request| request.method == method)
    }

    /// Only requests with this text in their path.
    pub fn path_contains(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.when(move |request| request.uri.path().contains(&text))
    }

    /// Only watches.
    pub fn watches(self) -> Self {
        self.when(LoggedRequest::is_watch)
    }

    /// Only requests for which `condition` holds. It runs on the proxy's thread.
    pub fn when(mut self, condition: impl Fn(&LoggedRequest) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Arc::new(condition));
        self
    }

    /// Only the next `count` such requests.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Match").field("times", &self.times).finish_non_exhaustive()
    }
}

/// What happens to a request instead of a plain trip to the server and back.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault(pub(super) Effect);

#[derive(Clone, Debug)]
pub(super) enum Effect {
    Answer {
        code: StatusCode,
        retry_after: Option<u32>,
    },
    Delay(Duration),
    Hang,
    Cut,
    LoseResponse,
    ResetResponse,
    /// Without a duration, until the injection is removed.
    Lag(Option<Duration>),
}

impl Fault {
    /// Answers with this code and a Kubernetes `Status` that has the code's usual reason.
    /// The server never sees the request.
    ///
    /// # Panics
    ///
    /// If `code` does not have three digits.
    pub fn status(code: u16) -> Self {
        Self::answer(code, None)
    }

    /// [`status`](Self::status) with a `Retry-After` header.
    pub fn status_with_retry_after(code: u16, seconds: u32) -> Self {
        Self::answer(code, Some(seconds))
    }

    fn answer(code: u16, retry_after: Option<u32>) -> Self {
        let code = StatusCode::from_u16(code).unwrap_or_else(|_| panic!("{code} is no HTTP status code"));
        Self(Effect::Answer { code, retry_after })
    }

    /// Holds the request this long, then passes it on.
    pub fn delay(duration: Duration) -> Self {
        Self(Effect::Delay(duration))
    }

    /// Never answers, even after healing. The connection and its other requests live on.
    pub fn hang() -> Self {
        Self(Effect::Hang)
    }

    /// Closes the request's connection. The server never sees the request.
    pub fn cut() -> Self {
        Self(Effect::Cut)
    }

    /// Lets the server act on the request, then closes the connection instead of answering.
    pub fn lose_response() -> Self {
        Self(Effect::LoseResponse)
    }

    /// Lets the server act on the request, then resets its stream instead of answering. The connection and its watches
    /// live on, except over HTTP/1.1, where a connection has one request at a time.
    pub fn reset_response() -> Self {
        Self(Effect::ResetResponse)
    }

    /// Passes each event of a watch on this long after the server sent it, in order. Other requests are not affected.
    ///
    /// ```no_run
    /// # use kube_testkit::{Fault, FaultProxy, Match};
    /// # fn test(proxy: FaultProxy) {
    /// let lag = Fault::delay_events(std::time::Duration::from_millis(500));
    /// proxy.inject(Match::any().path_contains("/jobs"), lag);
    /// # }
    /// ```
    pub fn delay_events(duration: Duration) -> Self {
        Self(Effect::Lag(Some(duration)))
    }

    /// Holds the events of a watch until the injection is [removed](Injection::remove), then passes them on in order.
    /// Other requests are not affected.
    pub fn hold_events() -> Self {
        Self(Effect::Lag(None))
    }
}

/// A fault that [`FaultProxy::inject`](super::FaultProxy::inject) set up. Dropping this leaves it in force.
#[derive(Clone, Debug)]
pub struct Injection(Arc<Rule>);

#[derive(Debug)]
struct Rule {
    requests: Match,
    fault: Fault,
    hits: AtomicUsize,
    removed: CancellationToken,
}

impl Injection {
    pub(super) fn new(requests: Match, fault: Fault) -> Self {
        Self(Arc::new(Rule { requests, fault, hits: AtomicUsize::new(0), removed: CancellationToken::new() }))
    }

    /// How many requests have met the fault.
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    /// Spares later requests this fault, and passes on the events that it holds back.
    pub fn remove(&self) {
        self.0.removed.cancel();
    }

    pub(super) fn is_removed(&self) -> bool {
        self.0.removed.is_cancelled()
    }

    pub(super) fn is_lag(&self) -> bool {
        matches!(self.0.fault.0, Effect::Lag(_))
    }

    pub(super) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Waits until this lag lets go of an event.
    pub(super) async fn released(&self, arrived: Instant) {
        let removed = self.0.removed.cancelled();
        match self.0.fault.0 {
            Effect::Lag(Some(delay)) => {
                let _ = tokio::time::timeout(delay.saturating_sub(arrived.elapsed()), removed).await;
            }
            _ => removed.await,
        }
    }

    /// Counts a hit if the request meets the fault. Only the proxy's one thread calls this.
    pub(super) fn effect_on(&self, request: &LoggedRequest) -> Option<Effect> {
        let Rule { requests, fault, hits, removed } = &*self.0;
        let armed = !removed.is_cancelled() && self.hits() < requests.times;
        let matches = armed && requests.conditions.iter().all(|holds| holds(request));
        if !matches {
            return None;
        }
        hits.fetch_add(1, SeqCst);
        Some(fault.0.clone())
    }
}

pub(crate) fn answer(code: StatusCode, retry_after: Option<u32>) -> Response<String> {
    let reason = match code.as_u16() {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        406 => "NotAcceptable",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    };
    let mut status = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": if code.is_success() { "Success" } else { "Failure" },
        "message": format!("the fault proxy answered {code}"),
        "reason": reason,
        "code": code.as_u16(),
    });
    let mut response = Response::new(String::new());
    if let Some(seconds) = retry_after {
        status["details"] = json!({ "retryAfterSeconds": seconds });
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    *response.status_mut() = code;
    response.map(|_| status.to_string())
}
