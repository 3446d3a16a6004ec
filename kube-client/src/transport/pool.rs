//! The connections to one server: as few as its stream limit allows.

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
    connection::{Connection, Driver, Lease, Pings},
    dial::{self, ConnectError, Dialer},
};
use crate::{Config, single_flight::SingleFlight};

/// A connection is closed after one to two of these periods without a request.
const IDLE_PERIOD: Duration = Duration::from_secs(90);

pub(super) struct Pool {
    shared: Arc<Shared>,
    dialing: SingleFlight<Result<Arc<Connection>, ConnectError>>,
}

struct Shared {
    dialer: Arc<Dialer>,
    connect_timeout: Option<Duration>,
    pings: Pings,
    /// Oldest first. Requests take the first with room, so that the surplus after a burst falls idle.
    connections: Mutex<Vec<Arc<Connection>>>,
    /// Whether the latest connection was HTTP/1.1, where there is no point in sharing a dial.
    is_http1: AtomicBool,
}

impl Pool {
    pub(super) fn new(config: &Config, dialer: Dialer) -> Self {
        Self::empty(Arc::new(dialer), config.connect_timeout, Pings::new(config))
    }

    /// A pool for the same server that shares no connection and no dial with this one.
    pub(super) fn fork(&self) -> Self {
        Self::empty(self.shared.dialer.clone(), self.shared.connect_timeout, self.shared.pings)
    }

    fn empty(dialer: Arc<Dialer>, connect_timeout: Option<Duration>, pings: Pings) -> Self {
        let shared =
            Shared { dialer, connect_timeout, pings, connections: Mutex::default(), is_http1: false.into() };
        Self { shared: Arc::new(shared), dialing: SingleFlight::default() }
    }

    pub(super) fn dialer(&self) -> &Dialer {
        &self.shared.dialer
    }

    /// A place on a connection that was opened with credentials of `generation` or later.
    pub(super) async fn lease(&self, generation: u64) -> Result<Lease, ConnectError> {
        loop {
            let connection = match self.shared.with_room(generation) {
                Some(connection) => connection,
                None if self.shared.is_http1.load(Relaxed) => Box::pin(self.shared.open(generation)).await?,
                None => {
                    let dial = || self.shared.clone().find_or_open(generation);
                    self.dialing
                        .join(dial)
                        .await
                        .ok_or_else(|| self.dialer().error("the runtime shut down".into()))??
                }
            };
            if connection.generation >= generation
                && let Some(lease) = connection.try_lease()
            {
                return Ok(lease);
            }
        }
    }
}

impl Shared {
    fn with_room(&self, generation: u64) -> Option<Arc<Connection>> {
        let mut connections = self.connections.lock();
        connections.retain(|connection| !connection.is_retired() && connection.generation >= generation);
        connections.iter().find(|connection| connection.has_room()).cloned()
    }

    /// Another dial may have ended between the caller's look and the start of this one.
    async fn find_or_open(self: Arc<Self>, generation: u64) -> Result<Arc<Connection>, ConnectError> {
        match self.with_room(generation) {
            Some(connection) => Ok(connection),
            None => self.open(generation).await,
        }
    }

    async fn open(self: &Arc<Self>, generation: u64) -> Result<Arc<Connection>, ConnectError> {
        let opening = async {
            match self.dialer.dial().await? {
                (socket, true) => Connection::http2(socket, generation, self.pings).await,
                (socket, false) => Connection::http1(socket, generation).await,
            }
        };
        let opened = dial::within(self.connect_timeout, "connecting", opening).await;
        let (connection, driver) = opened.map_err(|cause| self.dialer.error(cause))?;
        tracing::debug!(server = %self.dialer.server, http2 = !connection.is_http1(), "connected");

        let connection = Arc::new(connection);
        self.is_http1.store(connection.is_http1(), Relaxed);
        self.connections.lock().push(connection.clone());
        tokio::spawn(drive(driver, Arc::downgrade(&connection), Arc::downgrade(self)));
        Ok(connection)
    }
}

/// Runs a connection until it closes, and takes it out of the pool then or once it is idle.
async fn drive(mut driver: Driver, connection: Weak<Connection>, pool: Weak<Shared>) {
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
