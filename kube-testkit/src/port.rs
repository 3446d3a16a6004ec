//! Loopback ports that stay ours while nothing listens on them.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    ops::Range,
};

use crate::{Error, Result};

/// Below the ranges from which Linux and macOS number outgoing connections and `:0` listeners.
const CANDIDATES: Range<u16> = 12_000..30_000;
const ATTEMPTS: usize = 200;

/// A free TCP port. Holding the UDP port of the same number keeps every other user of this kit, in any
/// process, away from it before a server binds it and while that server restarts.
#[derive(Debug)]
pub(crate) struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        let mut random = fastrand::Rng::new();
        let mut attempt = || -> io::Result<Self> {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, random.u16(CANDIDATES)));
            let claim = UdpSocket::bind(address)?;
            TcpListener::bind(address)?;
            Ok(Self { address, _claim: claim })
        };
        for _ in 1..ATTEMPTS {
            if let Ok(port) = attempt() {
                return Ok(port);
            }
        }
        attempt().map_err(Error::io("find a free loopback port"))
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }
}
