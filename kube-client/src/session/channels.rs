//! The two directions of a session, and the pings that tell whether the other end is there.
//!
//! The server closes its socket as soon as it has written the last output. If anything reaches it after that, its
//! kernel resets the connection and discards the output that it has not sent yet. So a ping goes out only after the
//! reader has waited in vain for a while, which shows that no output is held up on the way.

use std::{
    convert::Infallible,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures::{
    Sink, SinkExt, Stream, StreamExt,
    stream::{self, SplitSink, SplitStream},
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, MissedTickBehavior, timeout},
};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::{Error, Result, error::SessionError, transport::KeepAlive};

pub(super) const STDIN: u8 = 0;
pub(super) const STDOUT: u8 = 1;
pub(super) const STDERR: u8 = 2;
pub(super) const STATUS: u8 = 3;
pub(super) const RESIZE: u8 = 4;
/// The message `[CLOSE, channel]` ends one channel.
pub(super) const CLOSE: u8 = 255;

const CHUNK_BYTES: usize = 32 << 10;
/// A ping waits behind the data before it. Beyond this much, a process that does not read may be what holds it up.
const SURELY_BUFFERED_BYTES: u64 = 16 << 10;
/// The silence that a ping needs. One follows more data than the above this soon, so that silence is soon proof of a
/// dead server again.
const QUIET: Duration = Duration::from_secs(1);
/// How long a pod may take to read what was sent before the close.
const CLOSE_PATIENCE: Duration = Duration::from_secs(30);

/// A WebSocket, or another protocol in the guise of one.
pub(super) trait Messages:
    Stream<Item = tungstenite::Result<Message>> + Sink<Message, Error = tungstenite::Error> + Send
{
}

impl<T> Messages for T where
    T: Stream<Item = tungstenite::Result<Message>> + Sink<Message, Error = tungstenite::Error> + Send
{
}

/// What a session runs over.
pub(super) struct Carrier {
    pub(super) messages: Pin<Box<dyn Messages>>,
    pub(super) keep_alive: KeepAlive,
    pub(super) can_close_channel: bool,
}

/// What each direction knows of the other.
#[derive(Default)]
struct Activity {
    bytes_sent: AtomicU64,
    /// Since when the reader has waited for the next message. `None` while it is busy with the last.
    waiting_since: Mutex<Option<Instant>>,
}

pub(super) struct Incoming {
    messages: SplitStream<Pin<Box<dyn Messages>>>,
    /// `None` if there are no pings.
    longest_silence: Option<Duration>,
    activity: Arc<Activity>,
    /// How many of the sent bytes the server has read. Each ping carries the count, and its answer brings it back.
    bytes_confirmed: u64,
}

pub(super) struct Outgoing {
    messages: SplitSink<Pin<Box<dyn Messages>>, Message>,
    ping_interval: Option<Duration>,
    activity: Arc<Activity>,
}

impl Carrier {
    pub(super) fn split(self) -> (Incoming, Outgoing) {
        let ((sink, stream), activity) = (self.messages.split(), Arc::<Activity>::default());
        let ping_interval = self.keep_alive.interval;
        let longest_silence = ping_interval.map(|interval| interval + self.keep_alive.timeout);
        let incoming =
            Incoming { messages: stream, longest_silence, activity: activity.clone(), bytes_confirmed: 0 };
        (incoming, Outgoing { messages: sink, ping_interval, activity })
    }
}

impl Incoming {
    /// A channel and some of its bytes, or `None` once the server has closed the session in good order.
    ///
    /// Silence counts only while this waits, so a reader that is slow does not make the server look dead.
    pub(super) async fn next(&mut self) -> Result<Option<(u8, Bytes)>> {
        loop {
            let limit = self.longest_silence.unwrap_or(Duration::MAX);
            *self.activity.waiting_since.lock() = Some(Instant::now());
            let message = timeout(limit, self.messages.next()).await;
            *self.activity.waiting_since.lock() = None;
            let Ok(message) = message else {
                if self.bytes_unconfirmed() > SURELY_BUFFERED_BYTES {
                    continue;
                }
                return Err(Error::Session(SessionError::Silent(limit)));
            };
            match message.transpose().map_err(failure)? {
                None | Some(Message::Close(_)) => return Ok(None),
                Some(Message::Binary(mut bytes)) if bytes.len() > 1 => {
                    return Ok(Some((bytes.get_u8(), bytes)));
                }
                Some(Message::Pong(mut count)) => {
                    self.bytes_confirmed = count.try_get_u64().unwrap_or(self.bytes_confirmed)
                }
                // The server opens a session with an empty message. Its pings are answered by the library.
                Some(_) => {}
            }
        }
    }

    fn bytes_unconfirmed(&self) -> u64 {
        self.activity.bytes_sent.load(Relaxed).saturating_sub(self.bytes_confirmed)
    }

    /// Ends the session so that the server still gets what was sent, which closing a socket with unread bytes prevents.
    pub(super) async fn close(mut self, mut outgoing: Outgoing) -> Result<()> {
        let farewell = async {
            outgoing.messages.send(Message::Close(None)).await?;
            while self.messages.next().await.transpose()?.is_some() {}
            Ok::<_, tungstenite::Error>(())
        };
        // An error of the farewell is none of the session's: the server has often gone first.
        if timeout(CLOSE_PATIENCE, farewell).await.is_err() && self.bytes_unconfirmed() > 0 {
            let cause = format!("the pod has not read the last bytes after {CLOSE_PATIENCE:?}");
            return Err(Error::Session(SessionError::Cut(cause)));
        }
        Ok(())
    }
}

impl Outgoing {
    /// Sends these messages, and pings between and after them.
    ///
    /// It never ends. When sending fails, what has arrived may still hold the status, and else reading fails too.
    pub(super) async fn send_all(&mut self, messages: impl Stream<Item = Vec<u8>>) -> Infallible {
        let mut messages = pin!(messages.chain(stream::pending()));
        let mut pings = tokio::time::interval(self.ping_interval.unwrap_or(QUIET));
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        pings.reset();
        let quiet = QUIET.min(pings.period());
        let mut bytes_since_ping = 0;
        loop {
            let message = tokio::select! {
                Some(bytes) = messages.next() => {
                    self.activity.bytes_sent.fetch_add(bytes.len() as u64, Relaxed);
                    let was_burst = bytes_since_ping > SURELY_BUFFERED_BYTES;
                    bytes_since_ping += bytes.len() as u64;
                    if bytes_since_ping > SURELY_BUFFERED_BYTES && !was_burst {
                        pings.reset_after(quiet);
                    }
                    Message::Binary(bytes.into())
                }
                _ = pings.tick(), if self.ping_interval.is_some() => {
                    // After a pause of the whole task, the reader may have a message that it has not looked at.
                    tokio::task::yield_now().await;
                    let silence = self.activity.waiting_since.lock().map_or(Duration::ZERO, |since| since.elapsed());
                    if silence < quiet {
                        pings.reset_after(quiet - silence);
                        continue;
                    }
                    bytes_since_ping = 0;
                    Message::Ping(self.activity.bytes_sent.load(Relaxed).to_be_bytes().to_vec().into())
                }
            };
            if let Err(error) = self.messages.send(message).await {
                tracing::debug!(%error, "cannot send in a session");
                return std::future::pending().await;
            }
        }
    }
}

/// The bytes of `source` as messages on a channel, until it ends or fails.
pub(super) fn messages_from(source: impl AsyncRead + Unpin, channel: u8) -> impl Stream<Item = Vec<u8>> {
    stream::unfold(source, move |mut source| async move {
        let mut message = Vec::with_capacity(CHUNK_BYTES);
        message.push(channel);
        let read = source.read_buf(&mut message).await;
        let length =
            read.inspect_err(|error| tracing::debug!(%error, "the local end of a session failed")).ok()?;
        (length > 0).then_some((message, source))
    })
}

pub(super) fn failure(error: tungstenite::Error) -> Error {
    match error {
        tungstenite::Error::Io(error)
            if matches!(error.get_ref().and_then(|it| it.downcast_ref()), Some(Error::Revoked)) =>
        {
            Error::Revoked
        }
        error => Error::Session(SessionError::Cut(error.to_string())),
    }
}
