//! What can go wrong in exec, attach and port-forward.

use std::time::Duration;

use http::StatusCode;

use super::foreign::ForeignCause;

/// The server did not refuse a session, but what answered does not speak WebSockets. That is mostly a proxy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpgradeConnectionError {
    /// The answer was a success other than 101.
    #[error("the answer was {0}, not 101 Switching Protocols")]
    ProtocolSwitch(StatusCode),
    /// The answer switches to another protocol.
    #[error("the answer lacks the header `Upgrade: websocket`")]
    MissingUpgradeWebSocketHeader,
    /// The answer does not say that it switches.
    #[error("the answer lacks the header `Connection: Upgrade`")]
    MissingConnectionUpgradeHeader,
    /// The answer is not one to this request.
    #[error("the answer's Sec-WebSocket-Accept does not fit the request")]
    SecWebSocketAcceptKeyMismatch,
    /// The server chose none of the offered protocols.
    #[error("the server speaks neither v5.channel.k8s.io nor v4.channel.k8s.io")]
    SecWebSocketProtocolMismatch,
    /// The connection could not be taken over, as when a service of the program's own does not support that.
    #[error("cannot take the connection over: {}", ForeignCause(.0))]
    GetPendingUpgrade(hyper::Error),
}

/// Why a session with a pod failed after it had begun.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SessionError {
    /// The connection ended before the process's status, or in the middle of a forwarded connection. The process may
    /// still run, and its output may be incomplete.
    #[error("the session was cut: {0}")]
    Cut(String),
    /// Nothing came for this long, not even the answer to a ping.
    #[error("the session has been silent for {0:?}, and does not answer pings")]
    Silent(Duration),
    /// The server sent what the protocol does not allow.
    #[error("the session's {0} is malformed")]
    Malformed(&'static str),
    /// An output exceeded its buffer, and the rest of it was discarded.
    #[error("{stream} exceeded its buffer of {limit} bytes, and the rest was discarded")]
    #[non_exhaustive]
    Overflow {
        /// `stdout` or `stderr`.
        stream: &'static str,
        /// The buffer's size.
        limit: usize,
    },
    /// The node could not forward a port, as when nothing listens on it.
    #[error("port {port}: {message}")]
    #[non_exhaustive]
    Port {
        /// The pod's port.
        port: u16,
        /// The node's own message.
        message: String,
    },
    /// The program aborted the session, or its runtime shut down.
    #[error("the session was aborted")]
    Aborted,
}
