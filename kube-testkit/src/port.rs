//! Loopback ports that stay ours while nothing listens on them.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket},
    ops::Range,
    os::fd::OwnedFd,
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
            stop_listening(TcpListener::bind(address)?);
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

/// Frees the port at once. Closing alone does not while another thread is starting a process, since that process holds
/// a copy of every descriptor until it calls `exec`.
pub(crate) fn stop_listening(listener: TcpListener) {
    // A shutdown reaches all copies. Only Linux allows it on a listener, so elsewhere closing has to do.
    let _ = TcpStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both);
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_free_again_though_a_copy_of_its_listener_lives() -> Result<(), Box<dyn std::error::Error>> {
        let port = Port::reserve()?;
        let listener = TcpListener::bind(port.address())?;
        let _in_a_new_process = listener.try_clone()?;
        stop_listening(listener);
        assert_eq!(TcpStream::connect(port.address()).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        TcpListener::bind(port.address())?;
        Ok(())
    }
}
