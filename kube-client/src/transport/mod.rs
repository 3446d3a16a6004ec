//! The way of a request from a [`Client`](crate::Client) to the API server.
//!
//! From the outside in: address and headers, retries, the rate limit, credentials, deadlines, the connection pool.
//!
//! A request always goes to the configured server, whatever host it names. A write is sent again only if the server
//! certainly did not act on it, or answered with a `Retry-After`.

mod connection;
mod deadline;
pub(crate) mod dial;
pub(crate) mod issuer;
pub mod middleware;
mod one_task;
mod pool;
mod preface;
mod proxy;
mod rate_limit;
mod response;
mod span;
pub(crate) mod tls;
mod warnings;

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{TryFutureExt, future::BoxFuture};
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{ACCEPT_ENCODING, UPGRADE, USER_AGENT},
};
use kube_core::error_chain::ErrorChain;
use tower::{BoxError, Service};

#[cfg(feature = "ws")]
pub(crate) use self::connection::KeepAlive;
use self::{
    deadline::{RequestKind, Timeouts},
    dial::Dialer,
    middleware::{BaseUriLayer, ExtraHeadersLayer},
    pool::Pool,
    rate_limit::RateLimiter,
    response::ResponseBody,
    warnings::WarningLog,
};
use crate::{
    Config, Error, Result,
    auth::{Authenticator, Credential},
    body::Body,
    dispatch::{Dispatch, ResponseFuture},
    retry::{RetryPolicy, try_clone},
    secret_data::Secrecy,
    stats::Counters,
};

const DEFAULT_USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
/// How often a request that the server certainly never acted on moves to another connection.
const MAX_RESENDS: usize = 5;

/// The standard way to a cluster, as a tower service that a [`ClientBuilder`](crate::client::ClientBuilder) can wrap.
pub(crate) struct Transport(pub(crate) Arc<Pipeline>);

/// Everything that a request passes through, in the order of the module's description.
pub(crate) struct Pipeline {
    base_uri: BaseUriLayer,
    headers: ExtraHeadersLayer,
    disable_compression: bool,
    retry: RetryPolicy,
    limiter: Option<RateLimiter>,
    authenticator: Option<Arc<Authenticator>>,
    timeouts: Timeouts,
    pool: Pool,
    warnings: Arc<WarningLog>,
    pub(crate) counters: Arc<Counters>,
}

impl Pipeline {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let authenticator = Authenticator::new(&config.auth_info, config.exec_timeout, issuer::connect)?;
        let dialer = Dialer::new(config, authenticator.clone())?;
        Ok(Self {
            base_uri: BaseUriLayer::new(dialer.server.clone()),
            headers: ExtraHeadersLayer::for_config(config).map_err(Error::Auth)?,
            disable_compression: config.disable_compression,
            retry: if config.default_retry {
                RetryPolicy::default()
            } else {
                RetryPolicy::default().max_retries(0)
            },
            limiter: config.rate_limit.map(RateLimiter::new),
            authenticator,
            timeouts: Timeouts::new(config),
            pool: Pool::new(config, dialer),
            warnings: Arc::default(),
            counters: Arc::default(),
        })
    }

    /// A copy that waits for none of this pipeline's tasks, and has no rate limit.
    fn fork(&self) -> Self {
        Self {
            base_uri: self.base_uri.clone(),
            headers: self.headers.clone(),
            disable_compression: self.disable_compression,
            retry: self.retry.clone(),
            limiter: None,
            authenticator: self.authenticator.as_ref().map(|authenticator| Arc::new(authenticator.fork())),
            timeouts: self.timeouts,
            pool: self.pool.fork(),
            warnings: self.warnings.clone(),
            counters: self.counters.clone(),
        }
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>> {
        self.base_uri.apply(&mut request).map_err(Error::HttpError)?;
        let headers = request.headers_mut();
        self.headers.apply(headers);
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(DEFAULT_USER_AGENT));
        if self.disable_compression {
            headers.remove(ACCEPT_ENCODING);
        }

        let mut retry =
            request.extensions_mut().remove::<RetryPolicy>().unwrap_or_else(|| self.retry.clone());
        let mut attempts = 0;
        loop {
            let copy = try_clone(&request);
            let outcome = self.send_authenticated(request, &mut attempts).await;
            let Some(copy) = copy else { return outcome };
            let delay = retry.next_delay(copy.method(), outcome.as_ref().map_err(|error| error as _));
            let Some(delay) = delay else { return outcome };
            drop(outcome);
            tracing::debug!(method = %copy.method(), path = copy.uri().path(), ?delay, "retrying");
            tokio::time::sleep(delay).await;
            request = copy;
        }
    }

    /// A 401 means that the server did not act, so any request may be repeated once with new credentials.
    async fn send_authenticated(&self, request: Request<Body>, attempts: &mut u32) -> Result<Response<Body>> {
        if let Some(limiter) = &self.limiter
            && !matches!(RequestKind::of(request.uri()), RequestKind::Watch { .. })
        {
            limiter.acquire().await;
        }
        let Some(authenticator) = &self.authenticator else {
            return self.attempt(request, None, attempts).await;
        };
        let used = authenticator.current().await.map_err(Error::Auth)?;
        let copy = try_clone(&request);
        let response = self.attempt(request, Some(&used), attempts).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        match (authenticator.replace(&used).await.map_err(Error::Auth)?, copy) {
            (Some(renewed), Some(copy)) => {
                drop(response);
                self.attempt(copy, Some(&renewed), attempts).await
            }
            _ => Ok(response),
        }
    }

    /// Sends a request once, and traces, logs and counts the outcome.
    async fn attempt(
        &self,
        mut request: Request<Body>,
        credential: Option<&Credential>,
        attempts: &mut u32,
    ) -> Result<Response<Body>> {
        if let Some(credential) = credential {
            credential.authorize(request.headers_mut());
        }
        let method = request.method().clone();
        let uri = request.uri().clone();
        let secrecy = Secrecy::of(&method, uri.path());
        // The query of an exec holds its arguments, which may be secret.
        let is_upgrade = request.headers().contains_key(UPGRADE);
        let uri: &(dyn fmt::Display + Sync) = if is_upgrade { &uri.path() } else { &uri };
        let generation = credential.map_or(0, |credential| credential.generation);
        let span = span::start(&request, *attempts);
        *attempts += 1;
        // The span has no children, so it need not be entered.
        let outcome = self.exchange(request, generation).await;
        span::record_outcome(&span, &outcome);
        match &outcome {
            Ok(response) => {
                tracing::trace!(%method, %uri, status = response.status().as_u16(), "response");
                self.warnings.log(response.headers(), secrecy);
            }
            Err(error) => tracing::debug!(%method, %uri, error = %ErrorChain(error), "no response"),
        }
        self.counters.record(method, outcome)
    }

    /// Sends a request under its deadline. If a connection refuses it unprocessed, it moves to another.
    async fn exchange(&self, mut request: Request<Body>, generation: u64) -> Result<Response<Body>> {
        let kind = RequestKind::of(request.uri());
        let mut deadline = self.timeouts.start();
        let mut resends = 0;
        let is_upgrade = request.headers().contains_key(UPGRADE);
        loop {
            let permit = if is_upgrade {
                // Boxed, so that it adds nothing to the future of every other request.
                deadline.wait(Box::pin(self.pool.acquire_for_upgrade())).await?
            } else {
                deadline.wait(self.pool.acquire(generation)).await?
            };
            let permit = permit?;
            let copy = try_clone(&request).filter(|_| resends < MAX_RESENDS);
            let sent = deadline.wait(permit.send(request, self.pool.dialer())).await;
            // After a timeout the connection may be dead, so later requests get another.
            let sent = sent.inspect_err(|_timeout| permit.retire_connection())?;
            match sent {
                Ok(response) => {
                    self.timeouts.enter_body(&mut deadline, kind);
                    let (mut head, incoming) = response.into_parts();
                    if is_upgrade {
                        head.extensions.insert(self.pool.keep_alive());
                    }
                    let body = ResponseBody::new(incoming, deadline, permit);
                    return Ok(Response::from_parts(head, Body::wrap(body)));
                }
                Err(failure) if failure.unprocessed => {
                    permit.retire_connection();
                    request = copy.ok_or_else(|| Error::Service(failure.error.into()))?;
                    resends += 1;
                }
                Err(failure) => return Err(Error::Service(failure.error.into())),
            }
        }
    }
}

impl Dispatch for Pipeline {
    fn dispatch(self: Arc<Self>, request: Request<Body>) -> ResponseFuture {
        Box::pin(async move { self.send(request).await })
    }

    fn unrevocable(self: Arc<Self>) -> Option<Arc<dyn Dispatch>> {
        Some(self)
    }

    fn with_own_connections(self: Arc<Self>) -> Arc<dyn Dispatch> {
        Arc::new(self.fork())
    }
}

/// A request extension that tells the [`Transport`] under a stack of layers to use another pipeline.
#[derive(Clone)]
pub(crate) struct PipelineOverride {
    from: Arc<Pipeline>,
    to: Arc<Pipeline>,
}

impl PipelineOverride {
    pub(crate) fn to_own_connections(pipeline: &Arc<Pipeline>) -> Self {
        Self { from: pipeline.clone(), to: Arc::new(pipeline.fork()) }
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let pipeline = match request.extensions_mut().remove::<PipelineOverride>() {
            // A layer may have handed the request to the transport of another cluster, which must keep its own pipeline.
            Some(pipeline_override) if Arc::ptr_eq(&pipeline_override.from, &self.0) => pipeline_override.to,
            _ => self.0.clone(),
        };
        Box::pin(pipeline.dispatch(request).err_into())
    }
}
