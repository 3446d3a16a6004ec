//! Spreads TCP connections over webhook servers, as kube-proxy does for a Service.

use std::{
    collections::VecDeque,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Error, Result};

/// The next one to use is first.
type Endpoints = Arc<Mutex<VecDeque<SocketAddr>>>;

/// It has a thread of its own, since a test may block its runtime on purpose.
pub(super) struct Balancer {
    port: u16,
    endpoints: Endpoints,
    _stop: DropGuard,
}

impl Balancer {
    pub(super) fn start() -> Result<Self> {
        Self::try_start().map_err(Error::io("start the stand-in for a Service"))
    }

    fn try_start() -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (port, endpoints, stop) =
            (listener.local_addr()?.port(), Endpoints::default(), CancellationToken::new());
        let work = stop.clone().run_until_cancelled_owned(serve(listener, endpoints.clone()));
        std::thread::Builder::new().name("webhook-service".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(work).transpose()) {
                tracing::error!(%error, "the stand-in for a Service failed");
            }
        })?;
        Ok(Self { port, endpoints, _stop: stop.drop_guard() })
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn add(&self, address: SocketAddr) {
        self.endpoints.lock().push_front(address);
    }

    pub(super) fn remove(&self, address: SocketAddr) {
        self.endpoints.lock().retain(|known| *known != address);
    }
}

async fn serve(listener: std::net::TcpListener, endpoints: Endpoints) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (caller, _) = listener.accept().await?;
        let mut endpoints = endpoints.lock();
        // With no endpoint, or one that is down, the caller's connection is closed. No other endpoint is tried.
        let Some(endpoint) = endpoints.pop_front() else { continue };
        endpoints.push_back(endpoint);
        tokio::spawn(forward(caller, endpoint));
    }
}

async fn forward(mut caller: TcpStream, endpoint: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(endpoint).await?;
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut caller, &mut server).await.map(drop)
}
