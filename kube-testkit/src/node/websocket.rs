//! A session over a WebSocket in v4, which the API server passes through.

use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

use super::play::Session;
use crate::error::BoxError;

pub(super) async fn carry(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    session: Session,
) -> Result<(), BoxError> {
    let Session { mut incoming, outgoing } = session;
    let (mut sink, mut stream) = WebSocketStream::from_raw_socket(socket, Role::Server, None).await.split();
    let receive = async move {
        while let Some(message) = stream.next().await {
            if let Message::Binary(bytes) = message?
                && let [channel, data @ ..] = &bytes[..]
                && !data.is_empty()
            {
                // A command that has ended reads no more.
                let _ = outgoing.send((*channel, data.to_vec())).await;
            }
        }
        Ok::<_, BoxError>(())
    };
    let send = async {
        while let Some((channel, bytes)) = incoming.recv().await {
            sink.send(Message::binary([&[channel], &bytes[..]].concat())).await?;
        }
        Ok(sink.close().await?)
    };
    tokio::try_join!(receive, send).map(drop)
}
