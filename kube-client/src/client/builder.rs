//! The ways to make a client.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use jiff::Timestamp;
use tower::{BoxError, Layer, Service, ServiceExt, util::BoxService};

use super::{
    Client, DynBody,
    stack::{InnerService, Stack},
    writes::ServerId,
};
use crate::{
    Config, Error, Result,
    body::Body,
    config::{Kubeconfig, limits::Limits},
    transport::{Pipeline, Transport},
};

/// Builds a [`Client`] with tower layers around its transport.
///
/// A layer sees each request once, before it has an address or credentials, and sees the outcome after any retries.
///
/// ```no_run
/// use kube_client::{Config, client::{Body, ClientBuilder}};
/// use tower::util::MapRequestLayer;
///
/// # async fn run() -> Result<(), tower::BoxError> {
/// let log = MapRequestLayer::new(|request: http::Request<Body>| {
///     println!("{} {}", request.method(), request.uri());
///     request
/// });
/// let client = ClientBuilder::try_from(Config::infer().await?)?.with_layer(&log).build();
/// # Ok(())
/// # }
/// ```
#[must_use]
pub struct ClientBuilder<S> {
    service: S,
    default_namespace: String,
    limits: Limits,
    disable_protobuf: bool,
    valid_until: Option<Timestamp>,
    inner: InnerService,
}

impl<S> ClientBuilder<S> {
    /// Starts from a service of your own, as [`Client::new`] does.
    pub fn new(service: S, default_namespace: impl Into<String>) -> Self {
        Self {
            service,
            default_namespace: default_namespace.into(),
            limits: Limits::default(),
            disable_protobuf: false,
            valid_until: None,
            inner: InnerService::Custom(Arc::default()),
        }
    }

    /// Wraps everything so far in `layer`.
    pub fn with_layer<L: Layer<S>>(self, layer: &L) -> ClientBuilder<L::Service> {
        let Self { service, default_namespace, limits, disable_protobuf, valid_until, inner } = self;
        ClientBuilder {
            service: layer.layer(service),
            default_namespace,
            limits,
            disable_protobuf,
            valid_until,
            inner,
        }
    }

    /// Sets [`Config::disable_protobuf`], also for a service that was not made from a `Config`.
    pub fn disable_protobuf(self) -> Self {
        Self { disable_protobuf: true, ..self }
    }

    /// Sets [`Client::valid_until`].
    pub fn with_valid_until(self, valid_until: Option<Timestamp>) -> Self {
        Self { valid_until, ..self }
    }

    /// Makes the client.
    pub fn build<B>(self) -> Client
    where
        S: Service<Request<Body>, Response = Response<B>> + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let counters = self.inner.counters();
        let stack = Stack::new(self.service, self.inner);
        Client::from_parts(
            Arc::new(stack),
            ServerId::unique(),
            counters,
            self.default_namespace,
            self.limits,
            self.disable_protobuf,
        )
        .with_valid_until(self.valid_until)
    }
}

impl<S> fmt::Debug for ClientBuilder<S> {
    // A service of the program's own may hold credentials.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("default_namespace", &self.default_namespace)
            .finish_non_exhaustive()
    }
}

impl TryFrom<Config> for ClientBuilder<BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>> {
    type Error = Error;

    fn try_from(config: Config) -> Result<Self> {
        let pipeline = Arc::new(Pipeline::new(&config)?);
        let box_body = |body: Body| Box::new(body.map_err(BoxError::from)) as Box<DynBody>;
        Ok(Self {
            inner: InnerService::Transport(pipeline.clone()),
            service: Transport(pipeline).map_response(move |response| response.map(box_body)).boxed(),
            default_namespace: config.default_namespace,
            limits: config.limits,
            disable_protobuf: config.disable_protobuf,
            valid_until: None,
        })
    }
}

impl TryFrom<Config> for Client {
    type Error = Error;

    /// Checks the configuration and reads its files. Nothing is sent or run until the first request.
    fn try_from(config: Config) -> Result<Self> {
        let pipeline = Arc::new(Pipeline::new(&config)?);
        Ok(Self::from_parts(
            pipeline.clone(),
            ServerId::of_config(&config),
            pipeline.counters.clone(),
            config.default_namespace,
            config.limits,
            config.disable_protobuf,
        ))
    }
}

impl TryFrom<Kubeconfig> for Client {
    type Error = Error;

    /// Uses the current context.
    fn try_from(kubeconfig: Kubeconfig) -> Result<Self> {
        Config::try_from(kubeconfig)?.try_into()
    }
}
