//! The TLS server, on a thread of its own.

mod address;
mod connection;
mod connections;
mod registration;

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use futures::TryFutureExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(super) use self::{address::Address, registration::Target};
use super::{Certificates, Error, Readiness, Webhooks};
use crate::{listener::Listen, thread};

const DEFAULT_PORT: u16 = 9443;
/// Ample for a terminating pod to leave the endpoints of its Service.
const DEFAULT_DRAIN_DELAY: Duration = Duration::from_secs(5);

/// Serves [`Webhooks`] over TLS. Hand it to [`Manager::webhooks`](crate::Manager::webhooks), or [`run`](Self::run) it.
///
/// It has a thread, a tokio runtime and sockets of its own, so a busy controller does not delay it. It does not
/// authenticate its callers.
///
#[doc = include_str!("server.md")]
#[must_use = "a server does nothing until it is run"]
pub struct Server {
    address: Address,
    webhooks: Webhooks,
    certificates: Certificates,
    readiness: Readiness,
    listen: Listen,
    drain_delay: Duration,
}

impl Server {
    /// A server that the API server reaches through the Service `name` in `namespace`. It listens on port 9443.
    ///
    /// The webhook configurations are named `NAME.NAMESPACE`, and the Secret of the certificate `NAME-webhook`.
    pub fn new(namespace: &str, name: &str, webhooks: Webhooks, certificates: Certificates) -> Self {
        Self {
            address: Address::new(namespace, name),
            readiness: Readiness::new(webhooks.caches_for_readiness()),
            webhooks: webhooks.or_client(certificates.client()),
            certificates,
            listen: Listen::At((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into()),
            drain_delay: DEFAULT_DRAIN_DELAY,
        }
    }

    /// Listens on another address.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = Listen::At(address);
        self
    }

    /// [`listen`](Self::listen) on a socket that is already bound.
    pub fn listen_on(mut self, listener: TcpListener) -> Self {
        self.listen = Listen::On(listener);
        self
    }

    /// Has the API server call `https://HOST:PORT` in place of the Service, for an operator outside the cluster.
    ///
    /// # Errors
    ///
    /// If the URL is not of that form.
    pub fn url(mut self, url: &str) -> Result<Self, Error> {
        self.address.set_url(url)?;
        Ok(self)
    }

    /// How long the server goes on accepting requests after shutdown begins: 5 s by default. A Service needs a moment to
    /// stop sending them.
    pub fn drain_delay(mut self, delay: Duration) -> Self {
        self.drain_delay = delay;
        self
    }

    /// A handle for a readiness probe of your own.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Serves until `shutdown` completes and the [delay](Self::drain_delay) has passed, and then finishes the requests
    /// under way. Dropping the future stops the server at once.
    ///
    /// # Errors
    ///
    /// If a setting is invalid or the address cannot be bound. Trouble with the certificate is logged, shows in the
    /// [`readiness`](Self::readiness), and is retried.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let draining = CancellationToken::new();
        let mut ended = std::pin::pin!(self.start(draining.clone(), draining.clone()).await?);
        tokio::select! {
            failed = &mut ended => return failed,
            () = shutdown => draining.cancel(),
        }
        ended.await
    }

    /// The server stops accepting when the delay has passed since `draining`, and `released` is cancelled too.
    pub(crate) async fn start(
        self,
        draining: CancellationToken,
        released: CancellationToken,
    ) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
        self.validate()?;
        let targets = self.targets();
        let Self { address, mut webhooks, certificates, readiness, listen, drain_delay } = self;
        webhooks.readiness = Some(readiness.clone());
        let listener = listen.bind(|address, source| Error::Listen { address, source }).await?;
        // A socket is driven by the runtime that it is registered with.
        let listener = listener.into_std().map_err(Error::Thread)?;

        let dropped = CancellationToken::new();
        let stop_if_dropped = dropped.clone().drop_guard();
        let work = async move {
            let last_call = async {
                draining.cancelled().await;
                readiness.shut_down();
                tokio::join!(tokio::time::sleep(drain_delay), released.cancelled());
            };
            let (listener, tls) = (TcpListener::from_std(listener)?, readiness.acceptor()?);
            tokio::select! {
                () = connections::serve(listener, tls, &webhooks, &draining, last_call) => {}
                never = certificates.maintain(&address, targets, &readiness, &webhooks.metrics) => match never {},
                () = dropped.cancelled() => readiness.shut_down(),
            }
            Ok(())
        };
        let ended = thread::spawn("webhooks", work).map_err(Error::Thread)?;
        let ended = async move {
            let _stop_if_dropped = stop_if_dropped;
            ended.await?
        };
        Ok(ended.map_err(Error::Thread))
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        self.address.validate()?;
        self.certificates.validate()
    }

    #[cfg(feature = "prometheus")]
    pub(crate) fn with_metrics(self, metrics: &crate::PrometheusMetrics) -> Self {
        Self { webhooks: self.webhooks.with_metrics(metrics), ..self }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("address", &self.address)
            .field("webhooks", &self.webhooks)
            .finish_non_exhaustive()
    }
}
