//! Opens a WebSocket through the client, and so with its credentials, proxy, layers and revocation.

use std::fmt;

use http::{
    HeaderMap, HeaderValue, Request, StatusCode,
    header::{
        CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION,
        UPGRADE,
    },
};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};

use super::channels::Carrier;
use crate::{
    Client, Error, Result,
    client::Revocations,
    decode::body::Reply,
    error::UpgradeConnectionError,
    retry::RetryPolicy,
    secret_data::Secrecy,
    transport::{KeepAlive, dial::Socket},
};

pub(super) const V4: &str = "v4.channel.k8s.io";
/// It adds a message that closes one channel.
const V5: &str = "v5.channel.k8s.io";
const V5_OR_V4: &str = "v5.channel.k8s.io, v4.channel.k8s.io";
/// What Go sends in one message.
const READ_BUFFER_BYTES: usize = 32 << 10;
/// Answers to pings would pile up without end for a server that sends them and does not read.
const MAX_UNSENT_BYTES: usize = 16 << 20;

/// A WebSocket to the API server, from [`Client::connect`].
pub struct Connection {
    stream: WebSocketStream<Socket>,
    keep_alive: KeepAlive,
    is_v5: bool,
}

impl Connection {
    /// Whether the server speaks v5, in which one channel can be closed alone.
    pub fn supports_stream_close(&self) -> bool {
        self.is_v5
    }

    /// The WebSocket itself, of tokio-tungstenite 0.30. It sends no pings.
    pub fn into_stream(self) -> WebSocketStream<impl AsyncRead + AsyncWrite + Send + Unpin> {
        self.stream
    }
}

impl From<Connection> for Carrier {
    fn from(Connection { stream, keep_alive, is_v5 }: Connection) -> Self {
        Self { messages: Box::pin(stream), keep_alive, can_close_channel: is_v5 }
    }
}

/// A connection that has left HTTP.
pub(super) struct Upgraded {
    pub(super) socket: Socket,
    pub(super) keep_alive: KeepAlive,
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("protocol", &if self.is_v5 { V5 } else { V4 })
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Sends a request as the opening of a WebSocket, on a connection of its own. Needs the feature `ws`.
    ///
    /// It offers Kubernetes' channel protocols v5 and v4, unless the request has a `Sec-WebSocket-Protocol`.
    ///
    /// # Errors
    ///
    /// A refusal is [`Error::Api`]. The request is not repeated after a failure, since it may have started a command.
    pub async fn connect(&self, mut request: Request<Vec<u8>>) -> Result<Connection> {
        let key = generate_key();
        let headers = request.headers_mut();
        headers.insert(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
        headers.insert(SEC_WEBSOCKET_KEY, HeaderValue::from_str(&key).expect("base64 is valid in a header"));
        let offered =
            headers.entry(SEC_WEBSOCKET_PROTOCOL).or_insert(HeaderValue::from_static(V5_OR_V4)).clone();

        let choose = |answer: &HeaderMap| Ok(chosen_protocol(answer, &key, &offered)? == V5);
        let (is_v5, Upgraded { socket, keep_alive }) = self.upgrade(request, "websocket", choose).await?;
        let limit = self.limits().max_frame_bytes;
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_write_buffer_size(MAX_UNSENT_BYTES)
            .max_frame_size(Some(limit))
            .max_message_size(Some(limit));
        let stream = WebSocketStream::from_raw_socket(socket, Role::Client, Some(config)).await;
        Ok(Connection { stream, keep_alive, is_v5 })
    }

    /// Asks the server to switch to `protocol`. `check` reads the headers of its consent.
    pub(super) async fn upgrade<T>(
        &self,
        mut request: Request<Vec<u8>>,
        protocol: &'static str,
        check: impl FnOnce(&HeaderMap) -> Result<T, UpgradeConnectionError>,
    ) -> Result<(T, Upgraded)> {
        request.headers_mut().insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        request.headers_mut().insert(UPGRADE, HeaderValue::from_static(protocol));
        request.extensions_mut().insert(RetryPolicy::default().max_retries(0));
        let mut response = self.send(request.map(Into::into)).await?;
        let status = response.status();
        if status != StatusCode::SWITCHING_PROTOCOLS {
            Reply::accept(response, self.limits().max_frame_bytes, Secrecy::None).await?;
            return Err(Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)));
        }
        let checked = check(response.headers()).map_err(Error::UpgradeConnection)?;
        let upgraded =
            hyper::upgrade::on(&mut response).await.map_err(UpgradeConnectionError::GetPendingUpgrade);
        let socket = Box::new(TokioIo::new(upgraded.map_err(Error::UpgradeConnection)?));

        let extensions = response.extensions_mut();
        let socket = extensions.remove::<Revocations>().unwrap_or_default().guard(socket);
        // A service of the program's own says nothing of pings.
        Ok((checked, Upgraded { socket, keep_alive: extensions.remove().unwrap_or_default() }))
    }

    pub(super) async fn connect_with_v4(&self, mut request: Request<Vec<u8>>) -> Result<Connection> {
        request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(V4));
        self.connect(request).await
    }
}

fn chosen_protocol<'a>(
    answer: &'a HeaderMap,
    key: &str,
    offered: &HeaderValue,
) -> Result<&'a str, UpgradeConnectionError> {
    let text = |name| answer.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let lists = |list: &str, word: &str| list.split(',').any(|item| item.trim().eq_ignore_ascii_case(word));
    let protocol = text(SEC_WEBSOCKET_PROTOCOL);
    if !lists(text(UPGRADE), "websocket") {
        Err(UpgradeConnectionError::MissingUpgradeWebSocketHeader)
    } else if !lists(text(CONNECTION), "upgrade") {
        Err(UpgradeConnectionError::MissingConnectionUpgradeHeader)
    } else if text(SEC_WEBSOCKET_ACCEPT) != derive_accept_key(key.as_bytes()) {
        Err(UpgradeConnectionError::SecWebSocketAcceptKeyMismatch)
    } else if !lists(offered.to_str().unwrap_or_default(), protocol) {
        Err(UpgradeConnectionError::SecWebSocketProtocolMismatch)
    } else {
        Ok(protocol)
    }
}
