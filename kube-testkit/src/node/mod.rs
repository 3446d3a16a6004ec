//! A stand-in for a kubelet, which plays commands and ports and runs nothing.

mod play;
pub(crate) mod server;
mod spdy;
mod websocket;

use std::{fmt, path::Path, process::Stdio};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
};

use crate::{
    ControlPlane, Error, Result,
    admin::{Admin, segment, unique_name},
    binaries::path_from_env,
};

/// A node of a local server, for tests of exec, attach and port-forward through the real API server.
///
/// It runs nothing on this machine, and plays these:
///
/// | Request | The node |
/// | --- | --- |
/// | `echo WORDS`, `cat`, `exit N`, `sleep SECONDS` | Acts like that command. An attach acts like `cat` |
/// | `noisy N` | Writes N bytes to stderr, then `done` to stdout |
/// | `size` | Prints the first terminal size that it is sent, as `80x24` |
/// | Any other command | Exits with 127 |
/// | Port 7; port 80; any other | Echoes; answers one HTTP request with `ok`; refuses |
///
/// It serves on the runtime that started it, until it is dropped.
// For `.ci/check-node`, a program that `KUBE_TEST_NODE` names is run in its place. That listens on loopback and prints its port.
pub struct Node {
    cluster: ControlPlane,
    name: String,
    _server: JoinSet<()>,
    _program: Option<Child>,
}

impl Node {
    /// Starts a node, and registers it with a local server.
    pub async fn start(cluster: &ControlPlane) -> Result<Self> {
        cluster.require_local()?;
        let (mut server, name) = (JoinSet::new(), unique_name("node"));
        let (port, program) = match path_from_env("KUBE_TEST_NODE") {
            Some(program) => run(&program).await.map_err(Error::io(format!("run {}", program.display())))?,
            None => (server::start(&mut server, Default::default()).await?, None),
        };
        let status = json!({
            "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
            "daemonEndpoints": { "kubeletEndpoint": { "Port": port } },
        });
        let node = json!({ "metadata": { "name": name }, "status": status });
        Admin(cluster.client().await?).create("/api/v1/nodes", &node).await?;
        Ok(Self { cluster: cluster.clone(), name, _server: server, _program: program })
    }

    /// Creates a running pod on this node, with one container that is named `main`.
    pub async fn pod(&self, namespace: &str, name: &str) -> Result<()> {
        let (admin, pods) =
            (Admin(self.cluster.client().await?), format!("/api/v1/namespaces/{}/pods", segment(namespace)?));
        let container = json!({ "name": "main", "image": "none", "stdin": true });
        let spec = json!({ "nodeName": self.name, "containers": [container] });
        admin.create(&pods, &json!({ "metadata": { "name": name }, "spec": spec })).await?;
        let running = json!({ "status": { "phase": "Running" } });
        admin.merge(&format!("{pods}/{}/status", segment(name)?), &running).await.map(drop)
    }
}

async fn run(program: &Path) -> std::io::Result<(u16, Option<Child>)> {
    let mut child = Command::new(program).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut line = String::new();
    if let Some(stdout) = &mut child.stdout {
        BufReader::new(stdout).read_line(&mut line).await?;
    }
    let port = line.trim().parse().map_err(|_| std::io::Error::other("it did not print a port"))?;
    Ok((port, Some(child)))
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("name", &self.name).finish_non_exhaustive()
    }
}
