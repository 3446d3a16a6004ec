//! What the commands and the ports do, whatever the protocol that carries them.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

pub(super) const STDIN: u8 = 0;
pub(super) const STDOUT: u8 = 1;
pub(super) const STDERR: u8 = 2;
pub(super) const STATUS: u8 = 3;
pub(super) const RESIZE: u8 = 4;
const PORT_DATA: u8 = 0;
const PORT_ERROR: u8 = 1;

/// A channel and some of its bytes. From the caller, no bytes mean that the channel has ended.
pub(super) type Message = (u8, Vec<u8>);

/// The node's end of a session. Dropping it ends the session.
pub(super) struct Session {
    pub(super) incoming: mpsc::Receiver<Message>,
    pub(super) outgoing: mpsc::Sender<Message>,
}

impl Session {
    /// Each direction holds one message, so a reader that stalls stalls the writer.
    pub(super) fn pair() -> (Self, Self) {
        let ((to_node, from_caller), (to_caller, from_node)) = (mpsc::channel(1), mpsc::channel(1));
        (Self { incoming: from_caller, outgoing: to_caller }, Self { incoming: from_node, outgoing: to_node })
    }

    async fn send(&self, channel: u8, bytes: impl Into<Vec<u8>>) {
        // A caller that has gone is no fault of the node's.
        let _ = self.outgoing.send((channel, bytes.into())).await;
    }

    /// `None` at the channel's end.
    async fn receive(&mut self, wanted: u8) -> Option<Vec<u8>> {
        loop {
            let (channel, bytes) = self.incoming.recv().await?;
            if channel == wanted {
                return Some(bytes).filter(|bytes| !bytes.is_empty());
            }
        }
    }

    async fn copy(&mut self, from: u8, to: u8) {
        while let Some(bytes) = self.receive(from).await {
            self.send(to, bytes).await;
        }
    }

    pub(super) async fn play_command(mut self, command: Vec<String>, has_stdin: bool) {
        let number: u32 = command.last().and_then(|last| last.parse().ok()).unwrap_or(0);
        let mut code = 0;
        match command.first().map_or("cat", String::as_str) {
            "echo" => self.send(STDOUT, command[1..].join(" ") + "\n").await,
            "cat" if has_stdin => self.copy(STDIN, STDOUT).await,
            "cat" => {}
            "exit" => code = number,
            "sleep" => tokio::time::sleep(Duration::from_secs(number.into())).await,
            "noisy" => {
                for done in (0..number).step_by(4096) {
                    self.send(STDERR, vec![b'x'; (number - done).min(4096) as usize]).await;
                }
                self.send(STDOUT, "done\n").await;
            }
            "size" => {
                let size: Value = serde_json::from_slice(&self.receive(RESIZE).await.unwrap_or_default())
                    .unwrap_or_default();
                self.send(STDOUT, format!("{}x{}\n", size["Width"], size["Height"])).await;
            }
            _ => code = 127,
        }
        self.send(STATUS, status(code).to_string()).await;
    }

    pub(super) async fn play_port(mut self, port: u16) {
        for channel in [PORT_DATA, PORT_ERROR] {
            self.send(channel, port.to_le_bytes()).await;
        }
        match port {
            7 => self.copy(PORT_DATA, PORT_DATA).await,
            80 => {
                self.receive(PORT_DATA).await;
                self.send(PORT_DATA, "HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n")
                    .await;
            }
            _ => self.send(PORT_ERROR, format!("error forwarding port {port}: connection refused")).await,
        }
    }
}

fn status(code: u32) -> Value {
    if code == 0 {
        return json!({ "metadata": {}, "status": "Success" });
    }
    json!({
        "metadata": {},
        "status": "Failure",
        "message": format!("command terminated with non-zero exit code {code}"),
        "reason": "NonZeroExitCode",
        "details": { "causes": [{ "reason": "ExitCode", "message": code.to_string() }] },
    })
}
