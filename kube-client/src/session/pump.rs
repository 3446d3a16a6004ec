//! The task behind an exec or an attach.

use std::time::Duration;

use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
    stream,
};
use kube_core::Status;
use tokio::io::DuplexStream;

use super::{
    TerminalSize,
    channels::{CLOSE, Carrier, Incoming, RESIZE, STATUS, STDERR, STDIN, STDOUT, messages_from},
    output::OutputWriter,
};
use crate::{Error, Result, error::SessionError};

/// A status is parsed again with each part, since nothing else tells that it is complete.
const MAX_STATUS_PARTS: usize = 32;
const MAX_STATUS_BYTES: usize = 1 << 20;
/// How long a process that has been given input may go on to read it, after the program has let go of the session.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(10);

pub(super) type ProcessStatus = k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

pub(super) struct Pump {
    pub(super) stdin: Option<DuplexStream>,
    pub(super) sizes: mpsc::Receiver<TerminalSize>,
    pub(super) stdout: OutputWriter,
    pub(super) stderr: OutputWriter,
    pub(super) status: oneshot::Sender<ProcessStatus>,
    /// It completes when the program has dropped every handle.
    pub(super) interest: oneshot::Receiver<std::convert::Infallible>,
}

impl Pump {
    pub(super) async fn run(self, carrier: Carrier) -> Result<Status> {
        let Self { stdin, sizes, mut stdout, mut stderr, status: status_sender, interest } = self;
        let patience = if stdin.is_some() { ORPHAN_PATIENCE } else { Duration::ZERO };
        let can_close = carrier.can_close_channel;
        let (mut incoming, mut outgoing) = carrier.split();

        let input = stream::iter(stdin).flat_map(|stdin| {
            let end = stream::once(async move {
                if !can_close {
                    tracing::warn!(
                        "the process is not told that stdin has ended, since the server speaks only v4"
                    );
                }
                can_close.then(|| vec![CLOSE, STDIN])
            });
            messages_from(stdin, STDIN).chain(end.filter_map(std::future::ready))
        });
        let sizes = sizes.map(|size| [&[RESIZE], serde_json::json!(size).to_string().as_bytes()].concat());
        let abandoned = async {
            let _ = interest.await;
            tokio::time::sleep(patience).await;
        };
        let ended = tokio::select! {
            ended = receive(&mut incoming, &mut stdout, &mut stderr) => ended,
            never = outgoing.send_all(stream::select(input, sizes)) => match never {},
            () = abandoned => Err(Error::Session(SessionError::Aborted)),
        };

        let (status, for_the_program) = ended.inspect_err(|error| {
            stdout.fail(error);
            stderr.fail(error);
        })?;
        stdout.finish();
        stderr.finish();
        // The program need not want it.
        let _ = status_sender.send(for_the_program);
        Ok(status)
    }
}

/// Passes the output on until the status, which comes last.
async fn receive(
    incoming: &mut Incoming,
    stdout: &mut OutputWriter,
    stderr: &mut OutputWriter,
) -> Result<(Status, ProcessStatus)> {
    let (mut status, mut parts) = (Vec::new(), 0);
    while let Some((channel, bytes)) = incoming.next().await? {
        match channel {
            STDOUT => stdout.write(&bytes).await,
            STDERR => stderr.write(&bytes).await,
            STATUS => {
                status.extend_from_slice(&bytes);
                parts += 1;
                let has_room = parts < MAX_STATUS_PARTS && status.len() < MAX_STATUS_BYTES;
                match serde_json::from_slice(&status)
                    .and_then(|own| Ok((own, serde_json::from_slice(&status)?)))
                {
                    Ok(complete) => return Ok(complete),
                    Err(error) if error.is_eof() && has_room => {}
                    Err(_) => return Err(Error::Session(SessionError::Malformed("status"))),
                }
            }
            _ => {}
        }
    }
    Err(Error::Session(SessionError::Cut("the server closed it before the process's status".to_owned())))
}
