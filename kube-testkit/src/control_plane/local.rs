//! etcd and kube-apiserver on this machine.
//!
//! Each stop, start, backup and restore holds the lock on `servers` to its end, so no two of them overlap.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{Backup, ControlPlaneBuilder, EtcdVersion};
use crate::{
    Error, Result,
    access::Endpoint,
    binaries::{self, Binaries},
    pki::{self, Authority},
    port::Port,
    process::{Folder, Process},
    upstream, wait,
};

const START_DEADLINE: Duration = Duration::from_secs(180);
const STOP_DEADLINE: Duration = Duration::from_secs(15);

/// etcd's data, in the control plane's folder.
const ETCD_DATA: &str = "etcd";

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

/// For the controller manager and the scheduler alike.
const CONTROLLER_FLAGS: &[&str] = &["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"];

/// The processes that run now. They are killed in this order.
#[derive(Default)]
struct Servers {
    /// The controller manager and the scheduler, by their names.
    controllers: BTreeMap<&'static str, Process>,
    apiserver: Option<Process>,
    etcd: Option<Process>,
}

pub(super) struct Local {
    // Fields drop in order: the servers go before their folder and ports.
    servers: tokio::sync::Mutex<Servers>,
    folder: Folder,
    _ports: [Port; 3],
    etcd_binary: PathBuf,
    etcd_args: Vec<OsString>,
    apiserver_binary: PathBuf,
    apiserver_args: Vec<OsString>,
    version: Option<String>,
    pub(super) endpoint: Endpoint,
    pub(super) token: String,
    pub(super) client_ca: Authority,
    pub(super) etcd_version: EtcdVersion,
    pub(super) etcd_url: String,
}

impl Local {
    pub(super) async fn start(builder: ControlPlaneBuilder) -> Result<Self> {
        let binaries = Binaries::of_version(builder.version.as_deref()).await?;
        let etcd_binary = builder.etcd.unwrap_or(binaries.etcd);
        let etcd_binary = std::path::absolute(&etcd_binary).map_err(Error::io("locate etcd"))?;
        let etcd_version = EtcdVersion::of(&etcd_binary).await?;

        let folder = Folder::create()?;
        let server_ca = Authority::new("test-server-ca")?;
        let client_ca = Authority::new("test-client-ca")?;
        let server = server_ca.issue_api_server()?;
        let signer = pki::new_key()?;
        let token = pki::new_token()?;
        folder.write("server.crt", &server.certificate_pem)?;
        folder.write("server.key", &server.key_pem)?;
        folder.write("client-ca.crt", &client_ca.certified_key().certificate_pem)?;
        folder.write("service-account.key", &signer.serialize_pem())?;
        folder.write("service-account.pub", &signer.public_key_pem())?;
        folder.write("tokens.csv", &format!("{token},admin,admin,system:masters\n"))?;

        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let [secure, clients, peers] = ports.each_ref().map(Port::address);
        let etcd_args = [
            format!("--data-dir={ETCD_DATA}"),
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
            servers: tokio::sync::Mutex::default(),
            folder,
            _ports: ports,
            etcd_binary,
            etcd_args: etcd_args.map(OsString::from).into(),
            apiserver_binary: binaries.kube_apiserver,
            apiserver_args: own_args.chain(builder.apiserver_args).collect(),
            version: builder.version,
            endpoint: Endpoint {
                url: format!("https://{secure}"),
                ca_pem: server_ca.certified_key().certificate_pem,
            },
            token,
            client_ca,
            etcd_version,
            etcd_url: format!("http://{clients}"),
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
        let mut servers = self.servers.lock().await;
        if let Some(apiserver) = servers.apiserver.take() {
            apiserver.terminate();
            // A server that misses the deadline is killed when `apiserver` is dropped.
            let _ = wait::poll(STOP_DEADLINE, "", || async { apiserver.check_running().is_err() }).await;
        }
    }

    pub(super) async fn kill(&self) {
        self.servers.lock().await.apiserver = None;
    }

    pub(super) async fn restart(&self) -> Result<()> {
        let mut servers = self.servers.lock().await;
        servers.apiserver = None;
        self.start_servers(&mut servers).await
    }

    pub(super) async fn backup(&self) -> Result<Backup> {
        let servers = self.servers.lock().await;
        // The files of a paused etcd are what a crash would leave, and etcd recovers from that. Stopping it
        // instead would break the API server's watches.
        let _paused = match &servers.etcd {
            Some(etcd) => Some(etcd.pause().await?),
            None => None,
        };
        Backup::create(&self.folder().join(ETCD_DATA), self.folder()).await
    }

    pub(super) async fn restore(&self, backup: &Backup) -> Result<()> {
        if !backup.is_copy_of(&self.folder().join(ETCD_DATA)) {
            return Err(Error::Unsupported("this backup was taken from another control plane"));
        }
        let mut servers = self.servers.lock().await;
        *servers = Servers::default();
        backup.put_back().await?;
        self.start_servers(&mut servers).await
    }

    /// Starts the controller manager or the scheduler anew, and waits until it `works`.
    pub(super) async fn start_controller(
        &self,
        program: &'static str,
        flags: &[&str],
        works: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let binary = binaries::controller(program, self.version.as_deref()).await?;
        let args: Vec<_> = CONTROLLER_FLAGS.iter().chain(flags).map(OsString::from).collect();
        let mut servers = self.servers.lock().await;
        servers.controllers.remove(program);
        let process = self.folder.spawn(&binary, &args, &format!("{program}.log"))?;
        // The other of the two starts meanwhile.
        drop(servers);
        works.await.map_err(|error| process.failure(format!("does not work: {error}")))?;
        self.servers.lock().await.controllers.insert(program, process);
        Ok(())
    }

    /// Starts etcd unless it runs, then the API server, and waits until that is ready.
    async fn start_servers(&self, servers: &mut Servers) -> Result<()> {
        let etcd = match &mut servers.etcd {
            Some(running) => running,
            vacant => vacant.insert(self.folder.spawn(&self.etcd_binary, &self.etcd_args, "etcd.log")?),
        };
        let etcd = &*etcd;
        let apiserver =
            self.folder.spawn(&self.apiserver_binary, &self.apiserver_args, "kube-apiserver.log")?;
        let connection = upstream::connect(upstream::tls(&self.endpoint.ca_pem)?);
        // An outer `Err` means to try again. An inner one means that a server has ended, which ends the wait.
        let ready = wait::poll(START_DEADLINE, "readiness", || async {
            if let Err(ended) = etcd.check_running().and_then(|()| apiserver.check_running()) {
                return Ok(Err(ended));
            }
            // The server reports ready a moment before it has made the default namespace.
            for path in ["/readyz", "/api/v1/namespaces/default"] {
                upstream::probe(&connection, &self.endpoint, &self.token, path).await?;
            }
            Ok::<_, upstream::ProbeError>(Ok(()))
        });
        ready.await.map_err(|timeout| apiserver.failure(format!("did not start: {timeout}")))??;
        servers.apiserver = Some(apiserver);
        Ok(())
    }
}
