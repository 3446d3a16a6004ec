//! Connections to a pod's ports.
//!
//! Each has a WebSocket of its own, so none can hold up or end another. The protocol cannot pass on that one side has
//! finished writing, so a connection lasts until the pod closes it or the local end is gone.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::Buf;
use futures::{StreamExt, TryFutureExt, channel::oneshot, future::try_join_all, stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream},
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::{
    Connection, Portforward,
    channels::{Carrier, Incoming, messages_from},
    forwarded::{Breakage, ForwardedStream},
};
use crate::{Api, Error, Result, error::SessionError};

const DATA: u8 = 0;
const ERROR: u8 = 1;
/// Each channel begins with the port's number.
const PREFIX_BYTES: usize = 2;
const BUFFER_BYTES: usize = 256 << 10;
const MAX_ERROR_BYTES: usize = 4096;
/// How often a local end that has finished writing is checked for being gone.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// One connection to each of some ports of a pod, from [`Api::portforward`].
///
/// A stream that was taken works until it is dropped, whether or not this is. Each buffers 256 KiB in each direction, and
/// the writer waits beyond that.
pub struct Portforwarder(Vec<Forward>);

struct Forward {
    port: u16,
    stream: Option<DuplexStream>,
    breakage: Breakage,
    error: Option<oneshot::Receiver<Option<String>>>,
    task: JoinHandle<Result<()>>,
}

impl<K: Portforward> Api<K> {
    /// Opens one connection to each of these ports of a pod. Needs the feature `ws`.
    ///
    /// For many connections, use [`portforward_listener`](Self::portforward_listener).
    pub async fn portforward(&self, name: &str, ports: &[u16]) -> Result<Portforwarder> {
        // Only to check the ports as a whole.
        self.request().portforward(name, ports)?;
        let connections = try_join_all(ports.iter().map(|&port| self.connect_to_port(name, port))).await?;
        Ok(Portforwarder(
            ports
                .iter()
                .zip(connections)
                .map(|(&port, connection)| Forward::start(port, connection))
                .collect(),
        ))
    }

    pub(super) async fn connect_to_port(&self, name: &str, port: u16) -> Result<Connection> {
        self.client().connect_with_v4(self.request().portforward(name, &[port])?).await
    }
}

impl Forward {
    fn start(port: u16, connection: Connection) -> Self {
        let ((stream, mut local), (error_sender, error)) =
            (tokio::io::duplex(BUFFER_BYTES), oneshot::channel());
        let breakage = Breakage::default();
        let noted = breakage.clone();
        let task = tokio::spawn(async move {
            let result = relay(connection, port, &mut local, &|| Duration::MAX).await;
            let message = result.as_ref().err().map(|error| match error {
                Error::Session(SessionError::Port { message, .. }) => message.clone(),
                error => noted.get_or_init(|| error.to_string()).clone(),
            });
            // After the node's own error a stream's reader sees only its end, and the program need not ask for the cause.
            if let Some(error) = &message {
                tracing::warn!(port, error, "a forwarded connection failed");
            }
            let _ = error_sender.send(message);
            result
        });
        Self { port, stream: Some(stream), breakage, error: Some(error), task }
    }
}

impl Portforwarder {
    fn forward(&mut self, port: u16) -> Option<&mut Forward> {
        self.0.iter_mut().find(|forward| forward.port == port)
    }

    /// Takes the connection to a port.
    ///
    /// If the session is cut or aborted, a read fails once the buffered bytes have been read. If the node reports an error,
    /// as when nothing listens on the port, the stream just ends, and [`take_error`](Self::take_error) tells why.
    pub fn take_stream(
        &mut self,
        port: u16,
    ) -> Option<impl AsyncRead + AsyncWrite + fmt::Debug + Send + Sync + Unpin + use<>> {
        let forward = self.forward(port)?;
        Some(ForwardedStream { stream: forward.stream.take()?, breakage: forward.breakage.clone() })
    }

    /// Takes a future of why the connection to a port failed. It gives `None` when that ends in good order.
    pub fn take_error(
        &mut self,
        port: u16,
    ) -> Option<impl Future<Output = Option<String>> + Send + Unpin + use<>> {
        let sent = self.forward(port)?.error.take()?;
        Some(sent.unwrap_or_else(|_| Some(SessionError::Aborted.to_string())))
    }

    /// Ends all connections at once.
    pub fn abort(&self) {
        for forward in self.0.iter().filter(|forward| !forward.task.is_finished()) {
            forward.breakage.get_or_init(|| SessionError::Aborted.to_string());
            forward.task.abort();
        }
    }

    /// Waits until all connections have ended. Those that were not taken are closed first.
    ///
    /// # Errors
    ///
    /// If one failed, apart from a port that the node could not reach and whose error was taken.
    pub async fn join(mut self) -> Result<()> {
        self.0.iter_mut().for_each(|forward| forward.stream = None);
        let mut first_error = Ok(());
        for Forward { error, task, .. } in self.0 {
            first_error =
                first_error.and(match task.await.unwrap_or(Err(Error::Session(SessionError::Aborted))) {
                    Err(Error::Session(SessionError::Port { .. })) if error.is_none() => Ok(()),
                    result => result,
                });
        }
        first_error
    }
}

/// How long to wait for each further part of the answer, after the local end has finished writing.
type Linger<'a> = &'a (dyn Fn() -> Duration + Sync);

/// Copies both ways, until the pod closes the connection or `local` is gone.
pub(super) async fn relay(
    connection: Connection,
    port: u16,
    local: impl AsyncRead + AsyncWrite,
    linger: Linger<'_>,
) -> Result<()> {
    let ((mut incoming, mut outgoing), (reader, writer)) =
        (Carrier::from(connection).split(), tokio::io::split(local));
    let is_all_sent = AtomicBool::new(false);
    let note_the_end = stream::poll_fn(|_| {
        is_all_sent.store(true, Relaxed);
        std::task::Poll::Ready(None)
    });
    let download = Download { writer, is_all_sent: &is_all_sent, linger };
    let message = tokio::select! {
        message = download.run(&mut incoming) => message?,
        never = outgoing.send_all(messages_from(reader, DATA).chain(note_the_end)) => match never {},
    };
    let closed = incoming.close(outgoing).await;
    if message.is_empty() {
        return closed;
    }
    Err(Error::Session(SessionError::Port { port, message: String::from_utf8_lossy(&message).into_owned() }))
}

struct Download<'a, W> {
    writer: W,
    is_all_sent: &'a AtomicBool,
    linger: Linger<'a>,
}

impl<W: AsyncWrite + Unpin> Download<'_, W> {
    /// Gives the node's error message, which is empty if all went well.
    async fn run(mut self, incoming: &mut Incoming) -> Result<Vec<u8>> {
        let (mut prefixes_left, mut message, mut is_gone) = ([PREFIX_BYTES; 2], Vec::new(), false);
        // What the local end wrote before it went is still delivered.
        while !(is_gone && self.is_all_sent.load(Relaxed)) {
            let next = tokio::select! {
                next = incoming.next() => next,
                () = self.local_end_gone() => break,
            };
            let (channel, mut bytes) = match next {
                Ok(Some(received @ (DATA | ERROR, _))) => received,
                Ok(Some(_)) => continue,
                Err(error) if message.is_empty() => return Err(error),
                Ok(None) | Err(_) => break,
            };
            let prefix_left = &mut prefixes_left[usize::from(channel)];
            let skipped = bytes.len().min(*prefix_left);
            bytes.advance(skipped);
            *prefix_left -= skipped;
            if channel == ERROR {
                message.extend(bytes.iter().take(MAX_ERROR_BYTES - message.len()));
            } else if !is_gone {
                is_gone = self.writer.write_all(&bytes).await.is_err();
            }
        }
        // It fails if the local end is gone.
        let _ = self.writer.shutdown().await;
        Ok(message)
    }

    async fn local_end_gone(&mut self) {
        let mut awaited_since = None;
        loop {
            sleep(CHECK_INTERVAL).await;
            if !self.is_all_sent.load(Relaxed) {
                continue;
            }
            // An empty write fails for a stream that was dropped, and not for one that was only shut down.
            if awaited_since.get_or_insert_with(Instant::now).elapsed() >= (self.linger)()
                || self.writer.write(&[]).await.is_err()
            {
                return;
            }
        }
    }
}

impl fmt::Debug for Portforwarder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Portforwarder")
            .field(&Vec::from_iter(self.0.iter().map(|forward| forward.port)))
            .finish()
    }
}
