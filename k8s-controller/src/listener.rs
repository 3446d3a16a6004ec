//! The sockets of the manager's and the webhooks' servers.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// A failure to accept, as for want of file descriptors, would repeat at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// That of `TcpListener::bind`.
const BACKLOG: u32 = 1024;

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
            Self::At(address) => bind(address).await.map_err(|error| failure(address, error)),
            Self::On(listener) => Ok(listener),
        }
    }
}

/// As in Go, an unspecified address of either family stands for all of both. A pod may have only one of them.
async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return TcpListener::bind(address).await;
    }
    let dual_stack = || {
        let socket = TcpSocket::new_v6()?;
        SockRef::from(&socket).set_only_v6(false)?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind((Ipv6Addr::UNSPECIFIED, address.port()).into())?;
        socket.listen(BACKLOG)
    };
    match dual_stack() {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        result => result,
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
