//! etcd and kube-apiserver on this machine.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    ControlPlaneBuilder, EtcdVersion,
    process::{Folder, Process},
};
use crate::{
    Error, Result,
    access::Endpoint,
    binaries::Binaries,
    pki::{self, Authority},
    port::Port,
    upstream, wait,
};

const START_DEADLINE: Duration = Duration::from_secs(180);
const STOP_DEADLINE: Duration = Duration::from_secs(15);

/// Paths are relative to the control plane's folder.
const APISERVER_FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--tls-cert-file=server.crt",
    "--tls-private-key-file=server.key",
    "--client-ca-file=client-ca.crt",
    "--token-auth-file=tokens.csv",
    "--authorization-mode=RBAC",
    "--service-account-key-file=service-account.pub",
    "--service-account-signing-key-file=service-account.key",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-cluster-ip-range=10.0.0.0/16",
    "--disable-admission-plugins=ServiceAccount",
    "--allow-privileged=true",
    // Without this, one open watch holds a shutdown up for a minute.
    "--shutdown-watch-termination-grace-period=2s",
];

pub(super) struct Local {
    // Fields drop in order: the servers go before their folder and ports.
    apiserver: tokio::sync::Mutex<Option<Process>>,
    etcd: Process,
    folder: Folder,
    _ports: [Port; 3],
    apiserver_binary: PathBuf,
    apiserver_args: Vec<OsString>,
    pub(super) endpoint: Endpoint,
    pub(super) token: String,
    pub(super) client_ca: Authority,
    pub(super) etcd_version: EtcdVersion,
}

impl Local {
    pub(super) async fn start(builder: ControlPlaneBuilder) -> Result<Self> {
        let binaries = Binaries::find().await?;
        let etcd_binary = builder.etcd.unwrap_or(binaries.etcd);
        let etcd_binary = std::path::absolute(&etcd_binary).map_err(Error::io("locate etcd"))?;
        let etcd_version = EtcdVersion::of(&etcd_binary).await?;

        let folder = Folder::create()?;
        let (server_ca, client_ca) = (Authority::new("test-server-ca")?, Authority::new("test-client-ca")?);
        let (server, signer, token) = (server_ca.issue_server()?, pki::new_key()?, pki::new_token()?);
        folder.write("server.crt", &server.certificate_pem)?;
        folder.write("server.key", &server.key_pem)?;
        folder.write("client-ca.crt", &client_ca.certified_key().certificate_pem)?;
        folder.write("service-account.key", &signer.serialize_pem())?;
        folder.write("service-account.pub", &signer.public_key_pem())?;
        folder.write("tokens.csv", &format!("{token},admin,admin,system:masters\n"))?;

        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let [secure, clients, peers] = ports.each_ref().map(Port::address);
        let etcd_args = [
            "--data-dir=etcd".into(),
            "--unsafe-no-fsync".into(),
            format!("--listen-client-urls=http://{clients}"),
            format!("--advertise-client-urls=http://{clients}"),
            format!("--listen-peer-urls=http://{peers}"),
            format!("--initial-advertise-peer-urls=http://{peers}"),
            format!("--initial-cluster=default=http://{peers}"),
        ];
        let addresses =
            [format!("--etcd-servers=http://{clients}"), format!("--secure-port={}", secure.port())];
        let own_args = APISERVER_FLAGS.iter().map(OsString::from).chain(addresses.map(OsString::from));

        let local = Self {
            apiserver: tokio::sync::Mutex::new(None),
            etcd: folder.spawn(&etcd_binary, &etcd_args.map(OsString::from), "etcd.log")?,
            folder,
            _ports: ports,
            apiserver_binary: binaries.kube_apiserver,
            apiserver_args: own_args.chain(builder.apiserver_args).collect(),
            endpoint: Endpoint {
                url: format!("https://{secure}"),
                ca_pem: server_ca.certified_key().certificate_pem,
            },
            token,
            client_ca,
            etcd_version,
        };
        local.restart().await?;
        Ok(local)
    }

    pub(super) fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        self.folder.write(name, content)
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) async fn stop(&self) {
        let mut slot = self.apiserver.lock().await;
        if let Some(apiserver) = slot.take() {
            apiserver.terminate();
            // One that takes longer is killed by the drop.
            let _ = wait::poll(STOP_DEADLINE, "", || async { apiserver.check_running().is_err() }).await;
        }
    }

    pub(super) async fn kill(&self) {
        *self.apiserver.lock().await = None;
    }

    pub(super) async fn restart(&self) -> Result<()> {
        let mut slot = self.apiserver.lock().await;
        *slot = None;
        let apiserver =
            self.folder.spawn(&self.apiserver_binary, &self.apiserver_args, "kube-apiserver.log")?;
        let connection = upstream::connect(upstream::tls(&self.endpoint.ca_pem)?);
        let ready = wait::poll(START_DEADLINE, "readiness", || async {
            if let Err(ended) = self.etcd.check_running().and_then(|()| apiserver.check_running()) {
                return Ok(Err(ended));
            }
            // The server reports ready a moment before it has made the default namespace.
            for path in ["/readyz", "/api/v1/namespaces/default"] {
                upstream::probe(&connection, &self.endpoint, &self.token, path).await?;
            }
            Ok::<_, String>(Ok(()))
        });
        ready.await.map_err(|timeout| apiserver.failure(format!("did not start: {timeout}")))??;
        *slot = Some(apiserver);
        Ok(())
    }
}
