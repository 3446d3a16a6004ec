//! Reaching the server through an HTTP or SOCKS5 proxy.

use std::{
    future::{Ready, ready},
    io,
    task::{Context, Poll},
};

use http::{HeaderValue, Uri};
use hyper_util::{
    client::legacy::connect::proxy::{SocksV5, Tunnel},
    rt::TokioIo,
};
use tower::{BoxError, Service, ServiceExt};

use super::dial::Socket;
use crate::{
    auth,
    url::{self, UrlError},
};

pub(super) struct Proxy {
    /// With its port, and without its user and password.
    pub(super) address: Uri,
    user_info: Option<(String, String)>,
}

impl Proxy {
    pub(super) fn new(proxy_url: &Uri) -> Result<Self, UrlError> {
        let parse = |text: String| url::parse("proxy_url", &text, url::PROXY_SCHEMES);
        let checked = parse(proxy_url.to_string())?;
        let scheme = checked.scheme_str().unwrap_or_default();
        let host = checked.host().unwrap_or_default();
        let address = parse(format!("{scheme}://{host}:{}", url::port(&checked)))?;
        Ok(Self { address, user_info: url::user_info(&checked) })
    }

    fn is_socks(&self) -> bool {
        !matches!(self.address.scheme_str(), Some("http" | "https"))
    }

    /// Whether requests for `server` are handed to the proxy one by one, and not sent through a tunnel.
    pub(super) fn forwards(&self, server: &Uri) -> bool {
        !self.is_socks() && server.scheme_str() == Some("http")
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        self.user_info.as_ref().map(|(user, password)| auth::basic(user, password))
    }

    /// Turns a connection to the proxy into one to `server`, whose name the proxy resolves.
    pub(super) async fn tunnel(&self, socket: Socket, server: &Uri) -> Result<Socket, BoxError> {
        let connected = OpenSocketConnector(Some(socket));
        let tunnel = if self.is_socks() {
            let mut socks = SocksV5::new(self.address.clone(), connected);
            if let Some((user, password)) = self.user_info.clone() {
                socks = socks.with_auth(user, password);
            }
            socks.oneshot(server.clone()).await?
        } else {
            let mut connect = Tunnel::new(self.address.clone(), connected);
            if let Some(authorization) = self.authorization() {
                connect = connect.with_auth(authorization);
            }
            connect.oneshot(server.clone()).await?
        };
        Ok(tunnel.into_inner())
    }
}

/// A connector that hands out a socket which is already open.
struct OpenSocketConnector(Option<Socket>);

impl Service<Uri> for OpenSocketConnector {
    type Response = TokioIo<Socket>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or_else(|| io::ErrorKind::NotConnected.into()))
    }
}
