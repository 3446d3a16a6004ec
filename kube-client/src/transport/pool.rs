//! The connections to one server: as few as its stream limit allows.
//!
//! - A request never queues behind another: if no connection has a free stream, a new one is opened.
//! - A retired connection takes no new requests, and closes when its last permit is dropped.
//! - The task that drives a connection holds only weak references, so dropping the pool and the permits ends it.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kube_core::error_chain::ErrorChain;
use parking_lot::Mutex;

use super::{
    connection::{Connection, Driver, KeepAlive, StreamPermit},
    dial::{self, Dialer, Offer},
};
use crate::{Config, error::ConnectError, single_flight::SingleFlight};

/// A connection is closed after one to two of these periods without a request.
const IDLE_PERIOD: Duration = Duration::from_secs(90);

pub(super) struct Pool {
    state: Arc<PoolState>,
    dialing: SingleFlight<Result<Arc<Connection>, ConnectError>>,
}

/// What the pool shares with the tasks that dial and drive its connections.
struct PoolState {
    dialer: Arc<Dialer>,
    connect_timeout: Option<Duration>,
    keep_alive: KeepAlive,
    /// Oldest first. Requests take the first with a free stream, so the extra connections of a burst become idle.
    connections: Mutex<Vec<Arc<Connection>>>,
    /// Whether the latest connection was HTTP/1.1. Each waiting request then needs a dial of its own.
    is_http1: AtomicBool,
}

impl Pool {
    pub(super) fn new(config: &Config, dialer: Dialer) -> Self {
        Self::empty(Arc::new(dialer), config.connect_timeout, KeepAlive::new(config))
    }

    /// A pool for the same server that shares no connection and no dial with this one.
    pub(super) fn fork(&self) -> Self {
        Self::empty(self.state.dialer.clone(), self.state.connect_timeout, self.state.keep_alive)
    }

    fn empty(dialer: Arc<Dialer>, connect_timeout: Option<Duration>, keep_alive: KeepAlive) -> Self {
        let state = PoolState {
            dialer,
            connect_timeout,
            keep_alive,
            connections: Mutex::default(),
            is_http1: false.into(),
        };
        Self { state: Arc::new(state), dialing: SingleFlight::default() }
    }

    pub(super) fn dialer(&self) -> &Dialer {
        &self.state.dialer
    }

    pub(super) fn keep_alive(&self) -> KeepAlive {
        self.state.keep_alive
    }

    /// A new HTTP/1.1 connection outside the pool, for a request that takes it over. HTTP/2 cannot be upgraded.
    pub(super) async fn acquire_for_upgrade(&self) -> Result<StreamPermit, ConnectError> {
        let opening = async { Connection::http1(self.dialer().dial(Offer::Http1).await?.0, 0).await };
        let opened = dial::with_timeout(self.state.connect_timeout, "connecting", opening).await;
        let (connection, driver) = opened.map_err(|cause| self.dialer().error(cause))?;
        connection.spawn(drive(driver, Weak::new(), Weak::new()));
        Ok(Arc::new(connection).try_acquire().expect("a new connection has room for one request"))
    }

    /// A stream on a connection that was opened with credentials of `generation` or later.
    pub(super) async fn acquire(&self, generation: u64) -> Result<StreamPermit, ConnectError> {
        loop {
            let connection = match self.state.find_with_capacity(generation) {
                Some(connection) => connection,
                None if self.state.is_http1.load(Relaxed) => Box::pin(self.state.open(generation)).await?,
                None => {
                    let dial = || self.state.clone().find_or_open(generation);
                    match self.dialing.join(dial).await {
                        Some(outcome) => outcome?,
                        None => return Err(self.dialer().error("the runtime shut down".into())),
                    }
                }
            };
            // A shared dial may have been for older credentials, or other callers may have taken all its streams.
            if connection.generation >= generation
                && let Some(permit) = connection.try_acquire()
            {
                return Ok(permit);
            }
        }
    }
}

impl PoolState {
    fn find_with_capacity(&self, generation: u64) -> Option<Arc<Connection>> {
        let mut connections = self.connections.lock();
        connections.retain(|connection| !connection.is_retired() && connection.generation >= generation);
        connections.iter().find(|connection| connection.has_capacity()).cloned()
    }

    /// Looks again first, because another dial may have finished since the caller found no free stream.
    async fn find_or_open(self: Arc<Self>, generation: u64) -> Result<Arc<Connection>, ConnectError> {
        match self.find_with_capacity(generation) {
            Some(connection) => Ok(connection),
            None => self.open(generation).await,
        }
    }

    async fn open(self: &Arc<Self>, generation: u64) -> Result<Arc<Connection>, ConnectError> {
        let opening = async {
            let (socket, is_http2) = self.dialer.dial(Offer::AsConfigured).await?;
            if is_http2 {
                Connection::http2(socket, generation, self.keep_alive).await
            } else {
                Connection::http1(socket, generation).await
            }
        };
        let opened = dial::with_timeout(self.connect_timeout, "connecting", opening).await;
        let (connection, driver) = opened.map_err(|cause| self.dialer.error(cause))?;
        tracing::debug!(server = %self.dialer.server, http2 = !connection.is_http1(), "connected");

        let connection = Arc::new(connection);
        self.is_http1.store(connection.is_http1(), Relaxed);
        self.connections.lock().push(connection.clone());
        connection.spawn(drive(driver, Arc::downgrade(&connection), Arc::downgrade(self)));
        Ok(connection)
    }
}

/// Runs a connection until it closes, and takes it out of the pool then or once it is idle.
async fn drive(mut driver: Driver, connection: Weak<Connection>, pool: Weak<PoolState>) {
    loop {
        let ended = tokio::time::timeout(IDLE_PERIOD, &mut driver).await.ok();
        if let Some(connection) = connection.upgrade()
            && (ended.is_some() || connection.stayed_idle() || connection.is_retired())
        {
            connection.retire();
            if let Some(pool) = pool.upgrade() {
                pool.connections.lock().retain(|connection| !connection.is_retired());
            }
        }
        match ended {
            Some(Ok(())) => return,
            Some(Err(error)) => return tracing::debug!("a connection failed: {}", ErrorChain(&error)),
            None => {}
        }
    }
}
