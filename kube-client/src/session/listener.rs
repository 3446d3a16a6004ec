//! Forwards every connection of a local listener to a pod.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube_core::error_chain::ErrorChain;
use tokio::net::{TcpListener, TcpStream};

use super::{Portforward, portforward::relay};
use crate::{Api, Error, Result};

/// Each takes two sockets. Further ones wait to be accepted.
const MAX_CONNECTIONS: usize = 256;
/// TCP does not tell a caller that has gone from one that has finished writing and waits for the answer.
const LINGER: Duration = Duration::from_secs(10);
/// Callers that have gone must not keep new ones waiting.
const LINGER_WHEN_FULL: Duration = Duration::from_millis(500);
/// A failure to accept, as for want of file descriptors, would repeat at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

impl<K: Portforward> Api<K> {
    /// Forwards each connection that `listener` accepts to a port of a pod, like `kubectl port-forward`. Dropping the
    /// future closes them all.
    ///
    /// A connection that fails is closed and logged, and ends no other. One whose caller has finished writing is closed when
    /// the pod has then been silent for 10 s, or for 0.5 s while all 256 places are taken.
    ///
    /// # Errors
    ///
    /// When a connection meets a refusal that all would meet, such as 403 or a pod that is gone.
    pub async fn portforward_listener(
        &self,
        name: &str,
        port: u16,
        listener: TcpListener,
    ) -> Result<Infallible> {
        // Only to check the name and the port before anyone connects.
        self.request().portforward(name, &[port])?;
        let is_full = AtomicBool::new(false);
        let mut connections = FuturesUnordered::new();
        loop {
            is_full.store(connections.len() >= MAX_CONNECTIONS, Relaxed);
            tokio::select! {
                socket = accept(&listener), if !is_full.load(Relaxed) => {
                    connections.push(self.forward_connection(name, port, socket, &is_full));
                }
                Some(ended) = connections.next() => match ended {
                    Ok(()) => {}
                    Err(error) if is_lasting(&error) => return Err(error),
                    Err(error) => tracing::warn!(pod = name, port, error = %ErrorChain(&error), "a forwarded connection failed"),
                },
            }
        }
    }

    async fn forward_connection(
        &self,
        name: &str,
        port: u16,
        mut socket: TcpStream,
        is_full: &AtomicBool,
    ) -> Result<()> {
        // Without it the connection is only slower.
        let _ = socket.set_nodelay(true);
        let linger = || if is_full.load(Relaxed) { LINGER_WHEN_FULL } else { LINGER };
        let relayed = relay(self.connect_to_port(name, port).await?, port, &mut socket, &linger).await;
        // A reset tells the caller that the answer may be incomplete. It fails only if the caller has gone.
        relayed.inspect_err(|_| drop(socket.set_zero_linger()))
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => tracing::warn!(%error, "cannot accept a connection to forward"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

fn is_lasting(error: &Error) -> bool {
    match error {
        Error::Api(status) => (400..500).contains(&status.code) && status.code != 429,
        Error::Revoked => true,
        _ => false,
    }
}
