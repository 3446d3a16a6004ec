//! The program's handle on a process in a container.

use std::{
    convert::Infallible,
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::channel::{mpsc, oneshot};
use http::Request;
use kube_core::{Status, subresource::AttachParams};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncWrite, DuplexStream},
    task::JoinHandle,
};

use super::{
    Attach, AttachedOutput, Execute,
    channels::Carrier,
    output,
    pump::{ProcessStatus, Pump},
};
use crate::{Api, Client, Error, Result, error::SessionError};

const DEFAULT_BUFFER_BYTES: usize = 1 << 20;
const WAITING_SIZES: usize = 8;

/// Keeps the session going. Every handle on it holds one.
pub(super) type Interest = Arc<oneshot::Sender<Infallible>>;

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TerminalSize {
    /// The columns.
    pub width: u16,
    /// The rows.
    pub height: u16,
}

/// A process in a container, from [`Api::exec`] or [`Api::attach`].
///
/// Each stream can be taken once, if the [`AttachParams`] asked for it. The session lasts until the process ends, or
/// until this, its streams and the future of its status are all dropped.
///
/// # Buffers
///
/// | When a buffer is full | |
/// | --- | --- |
/// | Stdin | The writer waits |
/// | An output that was taken | The process waits, so nothing is lost. Read the outputs side by side, also while you write |
/// | An output that was not taken | The process waits for 2 s. Then the rest of that stream is discarded, and a later reader gets an error after the buffered part |
///
#[doc = include_str!("process.md")]
pub struct AttachedProcess {
    stdin: Option<AttachedInput>,
    stdout: Option<AttachedOutput>,
    stderr: Option<AttachedOutput>,
    sizes: Option<mpsc::Sender<TerminalSize>>,
    status: Option<oneshot::Receiver<ProcessStatus>>,
    task: JoinHandle<Result<Status>>,
    interest: Interest,
}

/// Stdin of an [`AttachedProcess`]. Shutting it down or dropping it tells the process that its input has ended.
pub struct AttachedInput {
    buffer: DuplexStream,
    _interest: Interest,
}

impl<K: Execute> Api<K> {
    /// Starts a program in a pod. No shell reads `command`: each item is one argument. Needs the feature `ws`.
    ///
    /// To wait for all of its output, [`exec_output`](Self::exec_output) is simpler.
    pub async fn exec<I, T>(&self, name: &str, command: I, params: &AttachParams) -> Result<AttachedProcess>
    where
        I: IntoIterator<Item = T>,
        T: Into<String>,
    {
        let request = self.request().exec(name, command, params)?;
        AttachedProcess::open(self.client(), request, params).await
    }
}

impl<K: Attach> Api<K> {
    /// Connects to the process that a container runs. Needs the feature `ws`.
    pub async fn attach(&self, name: &str, params: &AttachParams) -> Result<AttachedProcess> {
        let request = self.request().attach(name, params)?;
        AttachedProcess::open(self.client(), request, params).await
    }
}

impl AttachedProcess {
    async fn open(client: &Client, request: Request<Vec<u8>>, params: &AttachParams) -> Result<Self> {
        let carrier = if params.stdin {
            Carrier::for_input(client, request, params).await?
        } else {
            // The server passes v4 through to the node untouched, so the status is the node's own.
            client.connect_with_v4(request).await?.into()
        };
        Ok(Self::start(carrier, params))
    }

    fn start(carrier: Carrier, params: &AttachParams) -> Self {
        let size = |chosen: Option<usize>| chosen.unwrap_or(DEFAULT_BUFFER_BYTES).max(1);
        let (interest, interest_ended) = oneshot::channel();
        let interest = Arc::new(interest);
        let (input, input_reader) = tokio::io::duplex(size(params.max_stdin_buf_size));
        let (stdout_writer, stdout) =
            output::buffer("stdout", size(params.max_stdout_buf_size), interest.clone());
        let (stderr_writer, stderr) =
            output::buffer("stderr", size(params.max_stderr_buf_size), interest.clone());
        let (sizes, size_receiver) = mpsc::channel(WAITING_SIZES);
        let (status_sender, status) = oneshot::channel();
        let pump = Pump {
            stdin: params.stdin.then_some(input_reader),
            sizes: size_receiver,
            stdout: stdout_writer,
            stderr: stderr_writer,
            status: status_sender,
            interest: interest_ended,
        };
        Self {
            stdin: params.stdin.then(|| AttachedInput { buffer: input, _interest: interest.clone() }),
            stdout: params.stdout.then_some(stdout),
            stderr: params.stderr.then_some(stderr),
            sizes: params.tty.then_some(sizes),
            status: Some(status),
            task: tokio::spawn(pump.run(carrier)),
            interest,
        }
    }

    /// Takes the input.
    pub fn stdin(&mut self) -> Option<AttachedInput> {
        self.stdin.take()
    }

    /// Takes the output. Read it or drop it, or the process will wait.
    pub fn stdout(&mut self) -> Option<AttachedOutput> {
        self.stdout.take().map(AttachedOutput::lossless)
    }

    /// Takes the errors. Read them or drop them, or the process will wait.
    pub fn stderr(&mut self) -> Option<AttachedOutput> {
        self.stderr.take().map(AttachedOutput::lossless)
    }

    /// Takes the sender through which to resize the terminal, if there is one. It is from the crate `futures`.
    pub fn terminal_size(&mut self) -> Option<mpsc::Sender<TerminalSize>> {
        self.sizes.take()
    }

    /// Takes a future of how the process ended. It gives `None` if the session failed, and [`join`](Self::join) says why.
    ///
    /// For the exit code alone, [`exit_code`](Self::exit_code) is simpler.
    pub fn take_status(
        &mut self,
    ) -> Option<impl Future<Output = Option<ProcessStatus>> + Send + Unpin + use<>> {
        let (status, interest) = (self.status.take()?, self.interest.clone());
        Some(futures::FutureExt::map(status, move |status| {
            drop(interest);
            status.ok()
        }))
    }

    /// Ends the session at once. The process may run on.
    pub fn abort(&self) {
        self.task.abort();
    }

    /// Waits until the process has ended, with whatever exit code. Streams that were not taken are dropped first.
    ///
    /// # Errors
    ///
    /// If the session was cut before the status. Unless the status was taken, also if that says that the process could
    /// not be started.
    pub async fn join(self) -> Result<()> {
        let is_status_taken = self.status.is_none();
        let status = self.finish().await?;
        if is_status_taken { Ok(()) } else { exit_code_in(status).map(drop) }
    }

    /// Like [`join`](Self::join), and gives the exit code.
    ///
    /// # Errors
    ///
    /// If the session was cut before the status, or the process could not be started.
    pub async fn exit_code(self) -> Result<i32> {
        exit_code_in(self.finish().await?)
    }

    async fn finish(self) -> Result<Status> {
        let Self { task, interest: _interest, stdin, stdout, stderr, .. } = self;
        drop((stdin, stdout, stderr));
        task.await.unwrap_or(Err(Error::Session(SessionError::Aborted)))
    }
}

/// A failure that has no exit code is the server's or the node's refusal.
fn exit_code_in(status: Status) -> Result<i32> {
    if status.is_success() {
        return Ok(0);
    }
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let code = causes.find(|cause| cause.reason == "ExitCode").and_then(|cause| cause.message.parse().ok());
    code.ok_or_else(|| Error::Api(status.boxed()))
}

impl AsyncWrite for AttachedInput {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.buffer).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.buffer).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.buffer).poll_shutdown(cx)
    }
}

impl fmt::Debug for AttachedProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttachedProcess").field("has_ended", &self.task.is_finished()).finish_non_exhaustive()
    }
}

impl fmt::Debug for AttachedInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttachedInput").finish_non_exhaustive()
    }
}
