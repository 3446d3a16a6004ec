//! Opening a socket to the server: TCP, then the proxy, then TLS.

use std::{io, sync::Arc, time::Duration};

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{BoxError, ServiceExt};

use super::{proxy::Proxy, tls};
use crate::{
    Config, Error, Result,
    auth::Authenticator,
    error::ConnectError,
    url::{self, UrlError},
};

const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) type Socket = Box<dyn Io>;

pub(super) struct Dialer {
    pub(super) server: Uri,
    pub(super) proxy: Option<Proxy>,
    tcp: HttpConnector,
    /// `None` for a server that speaks plain HTTP.
    server_tls: Option<TlsHandshaker>,
    proxy_tls: Option<TlsHandshaker>,
}

/// Which versions of HTTP to offer.
#[derive(Clone, Copy)]
pub(super) enum Offer {
    AsConfigured,
    Http1,
}

struct TlsHandshaker {
    connector: TlsConnector,
    name: ServerName<'static>,
    timeout: Option<Duration>,
}

impl TlsHandshaker {
    async fn handshake(&self, socket: Socket, offer: Offer) -> Result<TlsStream<Socket>, BoxError> {
        let handshake = async {
            let outcome = match offer {
                Offer::AsConfigured => self.connector.connect(self.name.clone(), socket).await,
                Offer::Http1 => {
                    self.connector
                        .with_alpn(vec![b"http/1.1".to_vec()])
                        .connect(self.name.clone(), socket)
                        .await
                }
            };
            Ok(outcome.map_err(tls::explain_handshake_error)?)
        };
        with_timeout(self.timeout, "the TLS handshake", handshake).await
    }
}

/// Fails with `TimedOut` if `step` takes longer than `limit`.
pub(super) async fn with_timeout<T>(
    limit: Option<Duration>,
    name: &str,
    step: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let limit = limit.unwrap_or(Duration::MAX);
    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, format!("{name} timed out after {limit:?}"));
    tokio::time::timeout(limit, step).await.map_err(timed_out)?
}

/// A TCP connector with the socket options that `config` asks for.
pub(crate) fn tcp_connector(config: &Config) -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEPALIVE / 6));
    tcp.set_keepalive_retries(Some(3));
    // hyper-util divides this among the host's addresses, so a silent one leaves time to try the next.
    tcp.set_connect_timeout(config.connect_timeout);
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(config.write_timeout);
    tcp
}

impl Dialer {
    pub(super) fn new(config: &Config, authenticator: Option<Arc<Authenticator>>) -> Result<Self> {
        let invalid = |error: UrlError| Error::InvalidConfig(error.to_string());
        let server = url::parse("cluster_url", &config.cluster_url.to_string(), url::SERVER_SCHEMES)
            .map_err(invalid)?;
        let proxy = config.proxy_url.as_ref().map(Proxy::new).transpose().map_err(invalid)?;

        let handshaker = |peer: &Uri, name: Option<&str>, authenticator, protocols: &[&str]| {
            if peer.scheme_str() != Some("https") {
                return Ok(None);
            }
            let mut settings: ClientConfig = tls::client_config(config, authenticator)?;
            settings.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
            let name = tls::server_name(name.unwrap_or(url::host(peer)))?;
            Ok(Some(TlsHandshaker {
                connector: Arc::new(settings).into(),
                name,
                timeout: config.tls_handshake_timeout,
            }))
        };
        let protocols = if config.disable_http2 { &["http/1.1"][..] } else { &["h2", "http/1.1"] };
        let server_tls =
            handshaker(&server, config.tls_server_name.as_deref(), authenticator.clone(), protocols);
        // As in kubectl, an HTTPS proxy is held to the cluster's certificate authority.
        let proxy_tls =
            proxy.as_ref().map_or(Ok(None), |proxy| handshaker(&proxy.address, None, authenticator, &[]));
        Ok(Self {
            server: url::without_secrets(&server),
            proxy,
            tcp: tcp_connector(config),
            server_tls: server_tls.map_err(Error::RustlsTls)?,
            proxy_tls: proxy_tls.map_err(Error::RustlsTls)?,
        })
    }

    /// The socket, and whether the server chose HTTP/2.
    pub(super) async fn dial(&self, offer: Offer) -> Result<(Socket, bool), BoxError> {
        let first_hop = self.proxy.as_ref().map_or(&self.server, |proxy| &proxy.address);
        let tcp = self.tcp.clone().oneshot(first_hop.clone()).await?;
        let mut socket: Socket = Box::new(tcp.into_inner());
        if let Some(tls) = &self.proxy_tls {
            socket = Box::new(tls.handshake(socket, Offer::AsConfigured).await?);
        }
        if let Some(proxy) = self.proxy.as_ref().filter(|proxy| !proxy.forwards(&self.server)) {
            socket = proxy.tunnel(socket, &self.server).await?;
        }
        let Some(tls) = &self.server_tls else { return Ok((socket, false)) };
        let secured = tls.handshake(socket, offer).await?;
        let is_http2 = secured.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(secured), is_http2))
    }

    pub(super) fn error(&self, cause: BoxError) -> ConnectError {
        let target = match &self.proxy {
            Some(proxy) => format!("{} through the proxy {}", self.server, proxy.address),
            None => self.server.to_string(),
        };
        ConnectError { target, cause: cause.into() }
    }
}
