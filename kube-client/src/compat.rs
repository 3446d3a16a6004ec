//! What the `kube` facade exports where kube-rs's signature differs from one that this crate has released.

use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{BoxError, Layer, Service, ServiceExt, layer::layer_fn, util::BoxService};

use crate::{
    Client, Config, Error, Result,
    client::{self, Body, DynBody, Transport},
};

/// A builder of a client, whose transport is a `BoxService`, for a layer that names that type.
#[derive(Debug)]
#[must_use]
pub struct ClientBuilder<S>(client::ClientBuilder<S>);

impl<S> ClientBuilder<S> {
    /// See [`client::ClientBuilder::new`].
    pub fn new(service: S, default_namespace: impl Into<String>) -> Self {
        Self(client::ClientBuilder::new(service, default_namespace))
    }

    /// See [`client::ClientBuilder::with_layer`].
    pub fn with_layer<L: Layer<S>>(self, layer: &L) -> ClientBuilder<L::Service> {
        ClientBuilder(self.0.with_layer(layer))
    }

    /// See [`client::ClientBuilder::disable_protobuf`].
    pub fn disable_protobuf(self) -> Self {
        Self(self.0.disable_protobuf())
    }

    /// Makes the client.
    pub fn build<B>(self) -> Client
    where
        S: Service<Request<Body>, Response = Response<B>> + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: http_body::Body<Data = bytes::Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        self.0.build()
    }
}

impl TryFrom<Config> for ClientBuilder<BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>> {
    type Error = Error;

    fn try_from(config: Config) -> Result<Self> {
        let box_body = |body: Body| Box::new(body.map_err(BoxError::from)) as Box<DynBody>;
        let boxed =
            |transport: Transport| transport.map_response(move |response| response.map(box_body)).boxed();
        Ok(Self(client::ClientBuilder::try_from(config)?.with_layer(&layer_fn(boxed))))
    }
}
