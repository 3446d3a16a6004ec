//! A proxy that misbehaves on demand.
//!
//! All connections are served on one thread of the proxy's own, and handles reach them only through `State`.
//! Lock order: `listener`, then `log` or `cut`. No lock is held while a user's condition runs.

mod connection;
mod exchange;
mod lag;
mod log;
mod rule;

use std::{fmt, io, sync::Arc, task::Poll, time::Duration};

use futures::task::AtomicWaker;
use kube_client::{Client, Config};
pub use log::{LoggedRequest, Traffic};
use parking_lot::Mutex;
pub(crate) use rule::answer;
pub use rule::{Fault, Injection, Match};
use rustls::{ClientConfig, ServerConfig};
use tokio::{net::TcpListener, runtime::Handle, sync::watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    ControlPlane, Error, Result, User,
    access::{self, Endpoint},
    pki::Authority,
    port::{self, Port},
    upstream,
};

/// A TLS proxy in front of a [`ControlPlane`] that breaks connections and requests on demand, and logs them.
///
/// It speaks HTTP/2 and HTTP/1.1, streams bodies, and passes the caller's bearer token on. It runs on a
/// thread of its own, in real time, until the last clone is dropped. Other clients of the cluster see
/// none of its faults, so a test can change objects while the code under test is cut off.
///
/// ```no_run
/// # use kube_testkit::{ControlPlane, Error, FaultProxy};
/// # async fn test(cluster: ControlPlane) -> Result<(), Error> {
/// let proxy = FaultProxy::start(&cluster).await?;
/// let client = proxy.client().await?;
/// // Start a controller on `client`, then:
/// proxy.refuse();
/// // Change objects through `cluster.client()`, then:
/// proxy.heal();
/// # Ok(())
/// # }
/// ```
///
/// It passes on neither client certificates, nor exec and port-forward.
#[derive(Clone)]
pub struct FaultProxy(Arc<Inner>);

struct Inner {
    state: Arc<State>,
    endpoint: Endpoint,
    token: String,
    port: Port,
    runtime: Handle,
    _stop: DropGuard,
    _cluster: ControlPlane,
}

/// What the handle shares with the proxy's thread.
struct State {
    server_url: String,
    upstream_tls: ClientConfig,
    server_tls: Mutex<Arc<ServerConfig>>,
    /// `None` while connections are refused.
    listener: Mutex<Option<TcpListener>>,
    listening_again: AtomicWaker,
    /// The parent of the token of every open connection.
    cut: Mutex<CancellationToken>,
    /// Connections with a lower number pass no bytes.
    black_hole_below: watch::Sender<usize>,
    rules: Mutex<Vec<Injection>>,
    log: Mutex<log::Log>,
}

impl FaultProxy {
    /// Starts a healthy proxy on a free loopback port.
    ///
    /// On an existing cluster, this makes a ServiceAccount with all permissions.
    pub async fn start(cluster: &ControlPlane) -> Result<Self> {
        let token = cluster.token().await?;
        let authority = Authority::new("test-proxy-ca")?;
        let port = Port::reserve()?;
        let state = Arc::new(State {
            server_url: cluster.url().into(),
            upstream_tls: upstream::tls(&cluster.endpoint().ca_pem)?,
            server_tls: Mutex::new(Arc::new(authority.server_tls(&["h2", "http/1.1"])?)),
            listener: Mutex::default(),
            listening_again: AtomicWaker::new(),
            cut: Mutex::default(),
            black_hole_below: watch::Sender::new(0),
            rules: Mutex::default(),
            log: Mutex::default(),
        });

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::io("start the proxy's runtime"))?;
        let stop = CancellationToken::new();
        let proxy = Self(Arc::new(Inner {
            state: state.clone(),
            endpoint: Endpoint {
                url: format!("https://{}", port.address()),
                ca_pem: authority.certified_key().certificate_pem,
            },
            token,
            port,
            runtime: runtime.handle().clone(),
            _stop: stop.clone().drop_guard(),
            _cluster: cluster.clone(),
        }));
        std::thread::spawn(move || runtime.block_on(stop.run_until_cancelled(accept(state))));
        proxy.listen().map_err(Error::io("listen on the proxy's port"))?;
        Ok(proxy)
    }

    fn listen(&self) -> io::Result<()> {
        let mut listener = self.0.state.listener.lock();
        if listener.is_none() {
            let socket = std::net::TcpListener::bind(self.0.port.address())?;
            socket.set_nonblocking(true)?;
            let _on_proxy_thread = self.0.runtime.enter();
            *listener = Some(TcpListener::from_std(socket)?);
            self.0.state.listening_again.wake();
        }
        Ok(())
    }

    /// A new administrator's client that goes through the proxy.
    pub async fn client(&self) -> Result<Client> {
        access::client(&self.kubeconfig()).await
    }

    /// A new client that goes through the proxy as `user`.
    pub async fn client_for(&self, user: &User) -> Result<Client> {
        access::client(&self.kubeconfig_for(user)).await
    }

    /// The configuration of an administrator's client that goes through the proxy.
    pub async fn config(&self) -> Result<Config> {
        access::config(&self.kubeconfig()).await
    }

    /// The text of a self-contained kubeconfig that goes through the proxy as an administrator.
    pub fn kubeconfig(&self) -> String {
        self.0.endpoint.kubeconfig(&self.0.token)
    }

    /// The text of a self-contained kubeconfig that goes through the proxy as `user`.
    pub fn kubeconfig_for(&self, user: &User) -> String {
        self.0.endpoint.kubeconfig(user.token())
    }

    /// The proxy's address, such as `https://127.0.0.1:16443`.
    pub fn url(&self) -> &str {
        &self.0.endpoint.url
    }

    /// The CA of the proxy's certificate, in PEM. It is not the cluster's.
    pub fn ca_pem(&self) -> &str {
        &self.0.endpoint.ca_pem
    }

    /// Offers new connections HTTP/1.1 alone from now on, as some load balancers do.
    pub fn disable_http2(&self) {
        Arc::make_mut(&mut self.0.state.server_tls.lock())
            .alpn_protocols
            .retain(|protocol| protocol != b"h2");
    }

    /// Closes every open connection without warning. New ones are accepted.
    pub fn cut(&self) {
        std::mem::take(&mut *self.0.state.cut.lock()).cancel();
    }

    /// Acts like a server that is down: closes every open connection and refuses new ones.
    pub fn refuse(&self) {
        // The lock lasts until the port is free, so that `heal` can bind it.
        if let Some(Ok(listener)) = self.0.state.listener.lock().take().map(TcpListener::into_std) {
            port::stop_listening(listener);
        }
        self.cut();
    }

    /// Acts like a network partition: no byte passes in either direction, HTTP/2 pings included, and
    /// nothing is closed. New connections hang in their TLS handshake.
    ///
    /// As with TCP, what was sent in the meantime arrives after [`heal`](Self::heal). To lose it,
    /// [`cut`](Self::cut) first.
    pub fn black_hole(&self) {
        self.0.state.black_hole_below.send_replace(usize::MAX);
    }

    /// Acts like a NAT that forgot its table: [`black_hole`](Self::black_hole) for the connections that are
    /// open now, while new ones work.
    pub fn black_hole_open_connections(&self) {
        self.0.state.black_hole_below.send_replace(self.traffic().total_connections);
    }

    /// Holds every new request this long. Short for injecting [`Fault::delay`] into [`Match::any`].
    pub fn delay(&self, duration: Duration) -> Injection {
        self.inject(Match::any(), Fault::delay(duration))
    }

    /// Makes new requests that match meet a fault. Where several injections match, the earliest applies.
    /// Watches that are already open go on: [`cut`](Self::cut) them to have them sent again.
    ///
    /// [`Fault::delay_events`] and [`Fault::hold_events`] do reach open watches, and hide no other injection.
    pub fn inject(&self, requests: Match, fault: Fault) -> Injection {
        let injection = Injection::new(requests, fault);
        self.0.state.rules.lock().push(injection.clone());
        injection
    }

    /// Ends refusal, black holes and every injection.
    ///
    /// # Panics
    ///
    /// If an unrelated program took the proxy's port while it refused connections.
    pub fn heal(&self) {
        self.0.state.rules.lock().drain(..).for_each(|injection| injection.remove());
        self.0.state.black_hole_below.send_replace(0);
        self.listen().unwrap_or_else(|error| panic!("cannot listen on {} again: {error}", self.url()));
    }

    /// The requests since the last [`clear_requests`](Self::clear_requests), oldest first; at most the
    /// latest 100,000.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.0.state.log.lock().requests.iter().cloned().collect()
    }

    /// Empties the log of requests, open ones included. [`traffic`](Self::traffic) counts on.
    pub fn clear_requests(&self) {
        self.0.state.log.lock().requests.clear();
    }

    /// The counts of requests, bytes and connections.
    pub fn traffic(&self) -> Traffic {
        self.0.state.log.lock().traffic
    }
}

impl fmt::Debug for FaultProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultProxy").field("url", &self.url()).finish_non_exhaustive()
    }
}

async fn accept(state: Arc<State>) {
    loop {
        let accepted = std::future::poll_fn(|context| {
            state.listening_again.register(context.waker());
            // Under the lock, so that `refuse` either cuts a connection or comes before it.
            let listener = state.listener.lock();
            let Some(listener) = &*listener else { return Poll::Pending };
            listener.poll_accept(context).map_ok(|(socket, _)| connection::accept(state.clone(), socket))
        });
        match accepted.await {
            Ok(connection) => drop(tokio::spawn(connection)),
            Err(error) => {
                tracing::warn!(%error, "the fault proxy cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
