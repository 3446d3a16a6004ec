//! One process of an example operator.

use std::{fs, path::Path};

use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{
    Api,
    api::{Patch, PatchParams},
};
use kube_testkit::{ControlPlane, eventually};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
};

/// Installs what an operator's command `crd` prints.
pub(crate) async fn install_crd(operator: &str, server: &ControlPlane) {
    let crd = Command::new(operator).arg("crd").output().await.unwrap().stdout;
    server.install_crd(&serde_saphyr::from_slice(&crd).unwrap()).await.unwrap();
}

/// Shortens the wait for the lease of a replica that was killed.
pub(crate) async fn expire_lease(leases: Api<Lease>, name: &str) {
    let short = Patch::Merge(json!({ "spec": { "leaseDurationSeconds": 1 } }));
    leases.patch(name, &PatchParams::default(), &short).await.unwrap();
}

pub(crate) struct Replica {
    pub(crate) process: Child,
    log: NamedTempFile,
}

impl Replica {
    /// Runs an operator's command `run`, and waits until it is ready.
    pub(crate) async fn start(operator: &str, namespace: &str, kubeconfig: &Path) -> Self {
        Self::start_with(operator, namespace, kubeconfig, &[]).await
    }

    pub(crate) async fn start_with(
        operator: &str,
        namespace: &str,
        kubeconfig: &Path,
        options: &[&str],
    ) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut command = Command::new(operator);
        command.args(["run", "--namespace", namespace, "--listen", "127.0.0.1:0", "--explain"]).args(options);
        command.env("KUBECONFIG", kubeconfig).env("RUST_LOG", "info").env("HOSTNAME", "same");
        let process = command.stderr(log.reopen().unwrap()).kill_on_drop(true).spawn().unwrap();
        let replica = Self { process, log };
        replica.shows("/readyz", "200 OK").await;
        replica
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// The value of a field that ends a line of the log.
    pub(crate) async fn logged(&self, field: &str) -> String {
        let start = format!(" {field}=");
        eventually(field, || async { Some(self.log().split_once(&start)?.1.split_once('\n')?.0.to_owned()) })
            .await
    }

    /// The whole response.
    pub(crate) async fn get(&self, path: &str) -> String {
        let mut socket = TcpStream::connect(self.logged("address").await).await.unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        response
    }

    pub(crate) async fn shows(&self, path: &str, text: &str) {
        eventually(text, || async { self.get(path).await.contains(text) }).await;
    }

    pub(crate) async fn send_sigterm(&self) {
        let signal = format!("kill -TERM {}", self.process.id().unwrap());
        assert!(Command::new("sh").args(["-c", &signal]).status().await.unwrap().success());
    }

    pub(crate) async fn terminate(&mut self) {
        self.send_sigterm().await;
        assert!(self.process.wait().await.unwrap().success());
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- a replica's log\n{}", self.log());
        }
    }
}
