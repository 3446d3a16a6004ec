//! The sockets of the manager's and the webhooks' servers.

use std::{io, net::SocketAddr, time::Duration};

use tokio::net::{TcpListener, TcpStream};

/// A failure to accept, as for want of file descriptors, would repeat at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub(crate) enum Listen {
    At(SocketAddr),
    On(TcpListener),
}

impl Listen {
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        match self {
            Self::At(address) => Some(*address),
            Self::On(listener) => listener.local_addr().ok(),
        }
    }

    /// `failure` makes the error for an address that cannot be bound.
    pub(crate) async fn bind<E>(self, failure: fn(SocketAddr, io::Error) -> E) -> Result<TcpListener, E> {
        match self {
            Self::At(address) => TcpListener::bind(address).await.map_err(|error| failure(address, error)),
            Self::On(listener) => Ok(listener),
        }
    }
}

/// The next connection, however many attempts that takes.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    // A flood of connections must not keep those that were accepted from being answered.
    tokio::task::yield_now().await;
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
