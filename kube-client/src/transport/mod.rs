//! The way of a request from a [`Client`](crate::Client) to the API server.
//!
//! From the outside in: address and headers, retries, the rate limit, credentials, deadlines, the connection pool.

mod connection;
mod deadline;
pub(crate) mod dial;
mod greeting;
pub mod middleware;
mod pool;
mod proxy;
mod rate_limit;
mod response;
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
    header::{ACCEPT_ENCODING, USER_AGENT},
};
use kube_core::error_chain::ErrorChain;
use tower::{BoxError, Service};

use self::{
    deadline::{Kind, Timeouts},
    dial::Dialer,
    middleware::{BaseUriLayer, ExtraHeadersLayer},
    pool::Pool,
    rate_limit::Limiter,
    response::ResponseBody,
    warnings::Warnings,
};
use crate::{
    Config, Error, Result,
    auth::{Credential, Credentials},
    body::Body,
    dispatch::{Dispatch, ResponseFuture},
    retry::{RetryPolicy, try_clone},
    stats::Counters,
};

const DEFAULT_USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
/// How often a request that the server certainly never acted on moves to another connection.
const MAX_RESENDS: usize = 5;

/// The standard way to a cluster, as a tower service that a [`ClientBuilder`](crate::client::ClientBuilder) can wrap.
#[derive(Clone)]
pub struct Transport(pub(crate) Arc<Route>);

pub(crate) struct Route {
    base_uri: BaseUriLayer,
    headers: ExtraHeadersLayer,
    disable_compression: bool,
    retry: RetryPolicy,
    limiter: Option<Limiter>,
    credentials: Option<Arc<Credentials>>,
    timeouts: Timeouts,
    pool: Pool,
    warnings: Arc<Warnings>,
    pub(crate) counters: Arc<Counters>,
}

impl Route {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let credentials = Credentials::new(&config.auth_info, config.exec_timeout).map_err(Error::Auth)?;
        let dialer = Dialer::new(config, credentials.clone())?;
        Ok(Self {
            base_uri: BaseUriLayer::new(dialer.server.clone()),
            headers: ExtraHeadersLayer::for_config(config).map_err(Error::Auth)?,
            disable_compression: config.disable_compression,
            retry: if config.default_retry {
                RetryPolicy::default()
            } else {
                RetryPolicy::default().max_retries(0)
            },
            limiter: config.rate_limit.map(Limiter::new),
            credentials,
            timeouts: Timeouts::new(config),
            pool: Pool::new(config, dialer),
            warnings: Arc::default(),
            counters: Arc::default(),
        })
    }

    /// A copy that waits for none of this route's tasks, and has no rate limit.
    fn fork(&self) -> Self {
        Self {
            base_uri: self.base_uri.clone(),
            headers: self.headers.clone(),
            disable_compression: self.disable_compression,
            retry: self.retry.clone(),
            limiter: None,
            credentials: self.credentials.as_ref().map(|credentials| Arc::new(credentials.fork())),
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
        loop {
            let spare = try_clone(&request);
            let outcome = self.send_authenticated(request).await;
            let Some(spare) = spare else { return outcome };
            let Some(delay) = retry.next_delay(spare.method(), outcome.as_ref().map_err(|error| error as _))
            else {
                return outcome;
            };
            drop(outcome);
            tracing::debug!(method = %spare.method(), path = spare.uri().path(), ?delay, "retrying");
            tokio::time::sleep(delay).await;
            request = spare;
        }
    }

    /// A 401 means that the server did not act, so any request may be repeated once with new credentials.
    async fn send_authenticated(&self, request: Request<Body>) -> Result<Response<Body>> {
        if let Some(limiter) = &self.limiter
            && !matches!(Kind::of(request.uri()), Kind::Watch { .. })
        {
            limiter.acquire().await;
        }
        let Some(credentials) = &self.credentials else { return self.attempt(request, None).await };
        let used = credentials.current().await.map_err(Error::Auth)?;
        let spare = try_clone(&request);
        let response = self.attempt(request, Some(&used)).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        match (credentials.replace(&used).await.map_err(Error::Auth)?, spare) {
            (Some(renewed), Some(spare)) => {
                drop(response);
                self.attempt(spare, Some(&renewed)).await
            }
            _ => Ok(response),
        }
    }

    async fn attempt(
        &self,
        mut request: Request<Body>,
        credential: Option<&Credential>,
    ) -> Result<Response<Body>> {
        if let Some(credential) = credential {
            credential.authorize(request.headers_mut());
        }
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let outcome = self.exchange(request, credential.map_or(0, |credential| credential.generation)).await;
        match &outcome {
            Ok(response) => {
                tracing::trace!(%method, %uri, status = response.status().as_u16(), "response");
                self.warnings.log(response.headers());
            }
            Err(error) => tracing::debug!(%method, %uri, error = %ErrorChain(error), "no response"),
        }
        self.counters.record(method, outcome)
    }

    async fn exchange(&self, mut request: Request<Body>, generation: u64) -> Result<Response<Body>> {
        let kind = Kind::of(request.uri());
        let mut deadline = self.timeouts.start();
        let mut resends = 0;
        loop {
            let lease = deadline.wait(self.pool.lease(generation)).await?.map_err(Error::Connect)?;
            let spare = try_clone(&request).filter(|_| resends < MAX_RESENDS);
            let sent = deadline.wait(lease.send(request, self.pool.dialer())).await;
            // After a timeout the connection may be dead, and the next request should not have to find that out.
            match sent.inspect_err(|_| lease.retire_connection())? {
                Ok(response) => {
                    self.timeouts.enter_body(&mut deadline, kind);
                    return Ok(
                        response.map(|incoming| Body::wrap(ResponseBody::new(incoming, deadline, lease)))
                    );
                }
                Err(failure) if failure.unprocessed => {
                    lease.retire_connection();
                    request = spare.ok_or(Error::HyperError(failure.error))?;
                    resends += 1;
                }
                Err(failure) => return Err(Error::HyperError(failure.error)),
            }
        }
    }
}

impl Dispatch for Route {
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

/// A request extension that tells the [`Transport`] under a stack of layers to use another route.
#[derive(Clone)]
pub(crate) struct Reroute {
    from: Arc<Route>,
    to: Arc<Route>,
}

impl Reroute {
    pub(crate) fn to_own_connections(route: &Arc<Route>) -> Self {
        Self { from: route.clone(), to: Arc::new(route.fork()) }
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
        let route = match request.extensions_mut().remove::<Reroute>() {
            // A layer may have handed the request to the transport of another cluster, which must keep its own route.
            Some(reroute) if Arc::ptr_eq(&reroute.from, &self.0) => reroute.to,
            _ => self.0.clone(),
        };
        Box::pin(route.dispatch(request).err_into())
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").field("server", &self.0.pool.dialer().server).finish_non_exhaustive()
    }
}
