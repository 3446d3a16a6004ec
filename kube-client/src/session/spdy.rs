//! As much of SPDY/3.1 as a process with input needs, in the guise of a WebSocket that speaks v5.
//!
//! Over a WebSocket, only v5 can end the input. But the API server translates v5 for the node, and then reports a node that
//! went away as a process that succeeded. SPDY can end the input too, and is passed through, so its status is the node's own.
//!
//! Each channel is a stream. Kubernetes uses no flow control, and its replies carry no header that matters.

use std::{collections::VecDeque, time::Duration};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::{Compress, Compression, FlushCompress};
use http::{HeaderMap, HeaderValue, Request, header::UPGRADE};
use kube_core::subresource::AttachParams;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::codec::{Decoder, Encoder, Framed, FramedParts};

use super::{
    channels::{CLOSE, Carrier, RESIZE, STATUS, STDERR, STDIN, STDOUT, failure},
    connection::{Upgraded, V4},
};
use crate::{
    Client, Error, Result,
    error::{SessionError, UpgradeConnectionError},
    transport::dial::Socket,
};

const PROTOCOL: &str = "SPDY/3.1";
const CHANNEL_PROTOCOL: &str = "x-stream-protocol-version";

/// The first word of a control frame: a flag, the version 3, and the type. That of a data frame is its stream's number.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
/// The flag of a stream's last frame.
const FIN: u8 = 1;
const HEAD_BYTES: usize = 8;
/// The node itself waits this long for the streams.
const OPENING_PATIENCE: Duration = Duration::from_secs(30);
const MAX_OPENING_BYTES: usize = 16 << 20;
/// Of more unanswered pings than this, the oldest are forgotten.
const MAX_PINGS: usize = 64;

impl Carrier {
    /// Opens a session whose input can be ended. Where SPDY does not get through, it is a WebSocket.
    pub(super) async fn for_input(
        client: &Client,
        request: Request<Vec<u8>>,
        params: &AttachParams,
    ) -> Result<Self> {
        let mut as_spdy = request.clone();
        as_spdy.headers_mut().insert(CHANNEL_PROTOCOL, HeaderValue::from_static(V4));
        let Upgraded { socket, keep_alive } = match client.upgrade(as_spdy, PROTOCOL, check_consent).await {
            Ok(((), upgraded)) => upgraded,
            // The node starts the process only when its streams are open, so it cannot run twice.
            Err(error) if is_turned_down(&error) => {
                return Ok(client.connect(request).await?.into());
            }
            Err(error) => return Err(error),
        };
        let messages = timeout(OPENING_PATIENCE, open_streams(socket, Codec::new(params))).await;
        let messages = messages.map_err(|_| Error::Session(SessionError::Silent(OPENING_PATIENCE)))?;
        Ok(Self { messages: Box::pin(messages.map_err(failure)?), keep_alive, can_close_channel: true })
    }
}

/// A proxy that does not know SPDY answers with an error, or closes the connection.
fn is_turned_down(error: &Error) -> bool {
    match error {
        Error::Api(_) | Error::UpgradeConnection(_) | Error::HyperError(_) => true,
        Error::Service(cause) => cause.is::<hyper::Error>(),
        _ => false,
    }
}

/// The node drops what it is sent on a stream that it has not yet accepted, so this waits for all its replies.
async fn open_streams(mut socket: Socket, codec: Codec) -> tungstenite::Result<Framed<Socket, Codec>> {
    socket.write_all(&codec.opening()?).await?;
    socket.flush().await?;
    let (mut received, mut position, mut replies) = (BytesMut::new(), 0, 0);
    while replies < codec.streams.len() {
        match whole_frame(&received[position..]) {
            Some((first_word, length)) => {
                replies += usize::from(first_word == SYN_REPLY);
                position += length;
            }
            None if received.len() > MAX_OPENING_BYTES || socket.read_buf(&mut received).await? == 0 => {
                return Err(std::io::Error::other("the node has not accepted its streams").into());
            }
            None => {}
        }
    }
    // The process may have begun to write.
    let mut parts = FramedParts::new::<Message>(socket, codec);
    parts.read_buf = received;
    Ok(Framed::from_parts(parts))
}

/// The first word and the length of the frame that `bytes` begin with, if all of it is there.
fn whole_frame(bytes: &[u8]) -> Option<(u32, usize)> {
    let mut head = bytes.get(..HEAD_BYTES)?;
    let (first_word, _flags, length) =
        (head.get_u32(), head.get_u8(), HEAD_BYTES + head.get_uint(3) as usize);
    (bytes.len() >= length).then_some((first_word, length))
}

fn check_consent(answer: &HeaderMap) -> Result<(), UpgradeConnectionError> {
    let is_spdy =
        answer.get(UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(PROTOCOL.as_bytes()));
    let is_v4 = answer.get(CHANNEL_PROTOCOL).is_some_and(|name| name == V4);
    if is_spdy && is_v4 { Ok(()) } else { Err(UpgradeConnectionError::SecWebSocketProtocolMismatch) }
}

struct Codec {
    /// Each channel with its stream's number and its name for the node, in the order in which client-go opens them.
    streams: Vec<(u8, u32, &'static str)>,
    /// The payloads of the unanswered pings by their numbers. SPDY's pings carry only a number.
    pings: VecDeque<(u32, Bytes)>,
    next_ping: u32,
}

impl Codec {
    fn new(params: &AttachParams) -> Self {
        let channels = [
            (STATUS, "error", true),
            (STDIN, "stdin", params.stdin),
            (STDOUT, "stdout", params.stdout),
            (STDERR, "stderr", params.stderr),
            (RESIZE, "resize", params.tty),
        ];
        // A client's streams and pings have odd numbers.
        let wanted = channels.into_iter().filter(|(.., is_wanted)| *is_wanted).zip((1..).step_by(2));
        let streams = wanted.map(|((channel, name, _), number)| (channel, number, name)).collect();
        Self { streams, pings: VecDeque::new(), next_ping: 1 }
    }

    /// The frames that open all streams.
    fn opening(&self) -> std::io::Result<BytesMut> {
        // The headers of all frames are one zlib stream. It need not use SPDY's preset dictionary.
        let mut compressor = Compress::new(Compression::none(), true);
        let mut frames = BytesMut::new();
        for (_, number, name) in &self.streams {
            let mut headers = Vec::new();
            headers.put_u32(1);
            for text in ["streamtype", name] {
                headers.put_u32(text.len() as u32);
                headers.put_slice(text.as_bytes());
            }
            let mut payload = Vec::with_capacity(128);
            payload.put_u32(*number);
            // No associated stream, priority or credential.
            payload.put_bytes(0, 6);
            compressor.compress_vec(&headers, &mut payload, FlushCompress::Sync)?;
            put_frame(&mut frames, SYN_STREAM, 0, &payload);
        }
        Ok(frames)
    }

    fn put_data(&self, target: &mut BytesMut, channel: u8, flags: u8, bytes: &[u8]) {
        if let Some((_, number, _)) = self.streams.iter().find(|(opened, ..)| *opened == channel) {
            put_frame(target, *number, flags, bytes);
        }
    }
}

fn put_frame(target: &mut BytesMut, head: u32, flags: u8, payload: &[u8]) {
    target.put_u32(head);
    target.put_u8(flags);
    target.put_uint(payload.len() as u64, 3);
    target.put_slice(payload);
}

impl Encoder<Message> for Codec {
    type Error = tungstenite::Error;

    fn encode(&mut self, message: Message, target: &mut BytesMut) -> tungstenite::Result<()> {
        match message {
            Message::Binary(bytes) => match &bytes[..] {
                [CLOSE, channel] => self.put_data(target, *channel, FIN, &[]),
                [channel, data @ ..] => self.put_data(target, *channel, 0, data),
                [] => {}
            },
            Message::Ping(payload) => {
                put_frame(target, PING, 0, &self.next_ping.to_be_bytes());
                if self.pings.len() == MAX_PINGS {
                    self.pings.pop_front();
                }
                self.pings.push_back((self.next_ping, payload));
                self.next_ping = self.next_ping.wrapping_add(2);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Decoder for Codec {
    type Item = Message;
    type Error = tungstenite::Error;

    fn decode(&mut self, source: &mut BytesMut) -> tungstenite::Result<Option<Message>> {
        let Some((first_word, length)) = whole_frame(source) else { return Ok(None) };
        let mut frame = source.split_to(length);
        if let Some((channel, ..)) = self.streams.iter().find(|(_, number, _)| *number == first_word) {
            frame.advance(HEAD_BYTES - 1);
            frame[0] = *channel;
            return Ok(Some(Message::Binary(frame.freeze())));
        }
        let is_answer =
            |(number, _): &(u32, Bytes)| first_word == PING && frame[HEAD_BYTES..] == number.to_be_bytes();
        let answered = self.pings.iter().position(is_answer).and_then(|position| self.pings.remove(position));
        // Any other frame shows only that the node is there.
        Ok(Some(Message::Pong(answered.map(|(_, payload)| payload).unwrap_or_default())))
    }
}
