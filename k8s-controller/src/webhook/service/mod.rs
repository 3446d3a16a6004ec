//! The webhooks as an HTTP service: routes, bounds, and the isolation of handlers.

mod answer;
mod body;
mod direct;
mod endpoint;
mod report;

use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{Client, ResourceExt, client};
use tokio::sync::OnceCell;
use tracing::Instrument;

pub use self::direct::Verdict;
pub(super) use self::{
    answer::{Answer, Outcome, Refusal, abridged},
    report::Metrics,
};
use self::{
    body::Budget,
    endpoint::{Endpoint, Purpose},
};
use super::{Conversion, Error, Hook, Readiness, admission::SharedCache};
use crate::response::text;

/// An object may have 3 MiB, and an update brings two.
const MAX_ADMISSION_BYTES: usize = 7 << 20;
/// Each webhook has a budget of its own, so that one which hangs keeps no other out.
const HOOK_BUDGET_BYTES: usize = 16 << 20;

/// Hooks and conversions, as a tower service that answers the API server's reviews. Clones are cheap, and share the
/// limits.
///
/// A hook is at `/NAME`, and a conversion at `/convert.PLURAL.GROUP`. A [`Server`](super::Server) adds TLS.
///
/// Each call of a handler has a thread of the runtime's blocking pool to itself. So one that panics, waits for ever or
/// blocks its thread fails only its own request.
#[derive(Clone)]
#[must_use]
pub struct Webhooks {
    endpoints: Arc<Vec<Arc<Endpoint>>>,
    pub(super) metrics: Metrics,
    client: Arc<OnceCell<Client>>,
    /// That of the server, for a pod whose manager serves no probes.
    pub(super) readiness: Option<Readiness>,
}

impl Webhooks {
    /// A service with no webhooks yet.
    pub fn new() -> Self {
        Self {
            endpoints: Arc::default(),
            metrics: Metrics::default(),
            client: Arc::default(),
            readiness: None,
        }
    }

    /// Adds a validator or a defaulter. Defaulters are called in the order in which they were added.
    ///
    /// # Errors
    ///
    /// If its name is taken, or if the API server would refuse its name, its operations or its timeout.
    #[expect(clippy::should_implement_trait, reason = "this is a builder's method, not a sum")]
    pub fn add(self, hook: Hook) -> Result<Self, Error> {
        hook.validate()?;
        let budget = Budget::new(MAX_ADMISSION_BYTES, HOOK_BUDGET_BYTES);
        self.with_endpoint(Endpoint::new(hook.name.clone(), budget, Purpose::Admission(Box::new(hook))))
    }

    /// Adds the conversion of a CRD.
    ///
    /// # Errors
    ///
    /// If the CRD has one already, or the types are not different versions of one kind.
    pub fn convert<Hub: 'static>(self, conversion: Conversion<Hub>) -> Result<Self, Error> {
        let crd = conversion.crd()?;
        let converter: Box<dyn super::conversion::Converter> = Box::new(conversion);
        let budget = Budget::new(converter.max_request_bytes(), converter.max_request_bytes());
        let name = format!("convert.{}", crd.name_any());
        self.with_endpoint(Endpoint::new(name, budget, Purpose::Conversion(converter, Box::new(crd))))
    }

    /// Sets the client with which validators read an object that is being scaled. By default it is that of the server's
    /// [managed certificates](super::Certificates::managed), or else [`Client::try_default`].
    pub fn with_client(mut self, client: Client) -> Self {
        self.client = Arc::new(client.with_own_connections().into());
        self
    }

    pub(super) fn or_client(self, client: Option<&Client>) -> Self {
        match client.filter(|_| !self.client.initialized()) {
            Some(client) => self.with_client(client.clone()),
            None => self,
        }
    }

    /// The hooks' caches that can sync while no pod is ready, and so can no conversion be reached.
    pub(super) fn caches_for_readiness(&self) -> Vec<SharedCache> {
        let is_converted = |cache: &SharedCache| {
            let kind = cache.access().kind;
            self.conversions()
                .any(|(_, crd)| crd.spec.group == kind.group && crd.spec.names.plural == kind.plural)
        };
        self.hooks().flat_map(|hook| &hook.caches).filter(|cache| !is_converted(cache)).cloned().collect()
    }

    /// Counts the requests in `metrics`. A [`Manager`](crate::Manager) does this with its own.
    #[cfg(feature = "prometheus")]
    pub fn with_metrics(mut self, metrics: &crate::PrometheusMetrics) -> Self {
        self.metrics = Metrics::exporting_to(metrics);
        self
    }

    fn with_endpoint(mut self, endpoint: Endpoint) -> Result<Self, Error> {
        if self.endpoints.iter().any(|known| known.name == endpoint.name) {
            return Err(Error::Duplicate(endpoint.name));
        }
        Arc::make_mut(&mut self.endpoints).push(Arc::new(endpoint));
        Ok(self)
    }

    pub(super) fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.endpoints.iter().filter_map(|endpoint| match &endpoint.purpose {
            Purpose::Admission(hook) => Some(&**hook),
            Purpose::Conversion(..) => None,
        })
    }

    /// The name of each conversion, and its CRD.
    pub(super) fn conversions(&self) -> impl Iterator<Item = (&str, &CustomResourceDefinition)> {
        self.endpoints.iter().filter_map(|endpoint| match &endpoint.purpose {
            Purpose::Admission(_) => None,
            Purpose::Conversion(_, crd) => Some((endpoint.name.as_str(), &**crd)),
        })
    }

    pub(super) async fn respond<B>(&self, request: Request<B>) -> Response<Bytes>
    where
        B: Body<Data = Bytes, Error: fmt::Display>,
    {
        if let Some(readiness) = self.readiness.as_ref().filter(|_| request.uri().path() == "/readyz") {
            return match readiness.check() {
                Ok(()) => text(StatusCode::OK, "ok\n"),
                Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            };
        }
        let name = request.uri().path().strip_prefix('/');
        let endpoint = self.endpoints.iter().find(|endpoint| Some(endpoint.name.as_str()) == name);
        // A path is the caller's text, and must not become a label.
        let name = endpoint.map_or("unknown", |endpoint| &endpoint.name);
        let report = self.metrics.start(name);
        let span = tracing::info_span!("webhook", name);
        let answer = match endpoint {
            None => Err(Refusal::new(StatusCode::NOT_FOUND, self.describe_routes())),
            Some(_) if request.method() != Method::POST => {
                Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "use POST"))
            }
            Some(endpoint) => {
                Arc::clone(endpoint)
                    .answer(request.into_body(), Arc::clone(&self.client))
                    .instrument(span.clone())
                    .await
            }
        };
        span.in_scope(|| report.finish(&answer));
        answer.map_or_else(Refusal::into_response, Answer::into_response)
    }

    fn describe_routes(&self) -> String {
        let paths: Vec<_> = self.endpoints.iter().map(|endpoint| format!("/{}", endpoint.name)).collect();
        format!("no webhook has this path; there are: {}", paths.join(", "))
    }
}

impl<B> tower::Service<Request<B>> for Webhooks
where
    B: Body<Data = Bytes, Error: fmt::Display> + Send + 'static,
{
    type Response = Response<client::Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let webhooks = self.clone();
        async move { Ok(webhooks.respond(request).await.map(client::Body::from)) }.boxed()
    }
}

impl Default for Webhooks {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.endpoints.iter().map(|endpoint| &endpoint.name).collect();
        f.debug_tuple("Webhooks").field(&names).finish()
    }
}
