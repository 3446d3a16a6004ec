//! The parts of a configuration as tower layers and a connector.

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;

use super::middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer};
use crate::{
    Config, Error, Result,
    auth::{self, Authenticator},
    transport::{dial, issuer, tls},
};

/// The parts of a [`Config`], for a tower stack of your own.
///
/// Such a stack has only what you put in it: no proxy, deadlines, pings or retries. To add a layer and keep those,
/// use a [`ClientBuilder`](super::ClientBuilder).
///
/// ```no_run
/// use hyper_util::{client::legacy, rt::TokioExecutor};
/// use kube_client::{Client, Config, client::ConfigExt};
/// use tower::{BoxError, ServiceBuilder};
///
/// # async fn run() -> Result<(), BoxError> {
/// let config = Config::infer().await?;
/// let service = ServiceBuilder::new()
///     .layer(config.base_uri_layer())
///     .option_layer(config.auth_layer()?)
///     .map_err(BoxError::from)
///     .service(legacy::Client::builder(TokioExecutor::new()).build(config.rustls_https_connector()?));
/// let client = Client::new(service, config.default_namespace);
/// # Ok(())
/// # }
/// ```
pub trait ConfigExt: sealed::Sealed {
    /// A layer that points requests at the server.
    fn base_uri_layer(&self) -> BaseUriLayer;

    /// A layer for the user's credentials and impersonation, or `None` if there are neither.
    fn auth_layer(&self) -> Result<Option<AuthLayer>>;

    /// A layer for [`Config::headers`] and the impersonation headers.
    fn extra_headers_layer(&self) -> Result<ExtraHeadersLayer>;

    /// The trusted certificates and the client certificate. One from a plugin needs the auth layer to fetch it.
    fn rustls_client_config(&self) -> Result<rustls::ClientConfig>;

    /// An HTTP/1.1 connector with those TLS settings, for hyper-util's client.
    fn rustls_https_connector(&self) -> Result<HttpsConnector<HttpConnector>>;

    /// The same over a connector of your own.
    fn rustls_https_connector_with_connector<H>(&self, connector: H) -> Result<HttpsConnector<H>>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for crate::Config {}
}

impl ConfigExt for Config {
    fn base_uri_layer(&self) -> BaseUriLayer {
        BaseUriLayer::new(self.cluster_url.clone())
    }

    fn auth_layer(&self) -> Result<Option<AuthLayer>> {
        let authenticator = Authenticator::shared(&self.auth_info, self.exec_timeout, issuer::connect)?;
        let impersonation =
            auth::impersonation(&self.auth_info).map_err(|error| Error::Auth(error.into()))?;
        Ok((authenticator.is_some() || !impersonation.is_empty())
            .then(|| AuthLayer { authenticator, impersonation: ExtraHeadersLayer(impersonation.into()) }))
    }

    fn extra_headers_layer(&self) -> Result<ExtraHeadersLayer> {
        ExtraHeadersLayer::for_config(self).map_err(Error::Auth)
    }

    fn rustls_client_config(&self) -> Result<rustls::ClientConfig> {
        tls::client_config(self, Authenticator::shared(&self.auth_info, self.exec_timeout, issuer::connect)?)
            .map_err(Error::RustlsTls)
    }

    fn rustls_https_connector(&self) -> Result<HttpsConnector<HttpConnector>> {
        self.rustls_https_connector_with_connector(dial::tcp_connector(self))
    }

    fn rustls_https_connector_with_connector<H>(&self, connector: H) -> Result<HttpsConnector<H>> {
        let mut builder =
            HttpsConnectorBuilder::new().with_tls_config(self.rustls_client_config()?).https_or_http();
        if let Some(name) = &self.tls_server_name {
            let name = tls::server_name(name).map_err(Error::RustlsTls)?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(builder.enable_http1().wrap_connector(connector))
    }
}
