//! The API server that tests run against.

mod backup;
mod etcd;
mod existing;
mod local;

use std::{
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{BoxFuture, Shared},
};
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{Client, Config};
use local::Local;

pub use backup::Backup;
pub use etcd::EtcdVersion;

use crate::{
    CertifiedKey, Error, Result, User,
    access::{self, Endpoint},
    admin::Admin,
    allow,
    binaries::{self, Binaries, CONTROLLER_MANAGER, path_from_env},
};

/// A real API server: etcd and kube-apiserver on loopback, or an existing cluster.
///
/// Clones refer to the same server, and belong to no runtime or thread. A local server's processes and
/// files go with the last clone, or with this process however it ends. It has no kubelet or scheduler, so pods
/// stay as written. Garbage is collected only [on request](Self::start_garbage_collector).
///
/// ```no_run
/// # async fn test() -> Result<(), kube_testkit::Error> {
/// let cluster = kube_testkit::ControlPlane::shared().await?;
/// let client = cluster.client().await?;
/// let namespace = cluster.namespace().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct ControlPlane(Arc<Inner>);

struct Inner {
    endpoint: Endpoint,
    kubeconfig: String,
    kubeconfig_path: PathBuf,
    local: Option<Local>,
    shared: bool,
}

/// Options for a private [`ControlPlane`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    apiserver_args: Vec<OsString>,
    etcd: Option<PathBuf>,
    version: Option<String>,
    oldest_version: Option<String>,
}

impl ControlPlaneBuilder {
    /// Adds an argument for kube-apiserver after the kit's own, such as `--feature-gates=WatchList=false`.
    /// Paths in it must be absolute.
    ///
    /// With `--feature-gates=WatchList=true` and `--watch-cache=false`, streaming lists are served on any etcd.
    pub fn apiserver_arg(mut self, arg: impl Into<OsString>) -> Self {
        self.apiserver_args.push(arg.into());
        self
    }

    /// Runs this etcd binary instead of the one that [`Binaries::find`] gives.
    pub fn etcd(mut self, binary: impl Into<PathBuf>) -> Self {
        self.etcd = Some(binary.into());
        self
    }

    /// Runs this version of Kubernetes, such as `1.29`, from conda-forge. It wins over `KUBE_TEST_VERSION`.
    pub fn kubernetes(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// For a test of a feature that older servers lack. If `KUBE_TEST_VERSION` is older than this version, such as
    /// `1.30`, the control plane runs the kit's default version instead.
    pub fn kubernetes_at_least(mut self, version: impl Into<String>) -> Self {
        self.oldest_version = Some(version.into());
        self
    }

    /// Starts the control plane and waits until it is ready.
    pub async fn start(self) -> Result<ControlPlane> {
        self.launch(false).await
    }

    async fn launch(mut self, shared: bool) -> Result<ControlPlane> {
        if let (None, Some(oldest)) = (&self.version, &self.oldest_version) {
            self.version = binaries::instead_of_older(oldest)?;
        }
        let local = Local::start(self).await?;
        let endpoint = local.endpoint.clone();
        let kubeconfig = endpoint.kubeconfig(&local.token);
        let kubeconfig_path = local.write("kubeconfig", &kubeconfig)?;
        Ok(ControlPlane(Arc::new(Inner {
            endpoint,
            kubeconfig,
            kubeconfig_path,
            local: Some(local),
            shared,
        })))
    }
}

impl ControlPlane {
    /// The control plane that all tests of this process share: the cluster that the kubeconfig in
    /// `KUBE_TEST_KUBECONFIG` names if that is set, and otherwise [`shared_local`](Self::shared_local).
    pub async fn shared() -> Result<Self> {
        match path_from_env("KUBE_TEST_KUBECONFIG") {
            Some(kubeconfig) => Self::existing(kubeconfig).await,
            None => Self::shared_local().await,
        }
    }

    /// The local control plane that all tests of this process share, started at the first call.
    ///
    /// For tests that need what an existing cluster lacks, such as [`client_ca`](Self::client_ca).
    pub async fn shared_local() -> Result<Self> {
        type Start = Shared<BoxFuture<'static, Result<ControlPlane, Arc<Error>>>>;
        static START: OnceLock<Start> = OnceLock::new();

        let start = START.get_or_init(|| {
            // The first caller's runtime may end, or have its time paused, while others still wait.
            let (sender, receiver) = oneshot::channel();
            std::thread::spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                let started = match runtime {
                    Ok(runtime) => runtime.block_on(Self::builder().launch(true)),
                    Err(error) => Err(Error::io("start a runtime")(error)),
                };
                sender.send(started)
            });
            let panicked = |_| Err(Error::Unsupported("the thread that starts the control plane panicked"));
            receiver.map(move |started| started.unwrap_or_else(panicked).map_err(Arc::new)).boxed().shared()
        });
        start.clone().await.map_err(Error::Shared)
    }

    /// Starts a private local control plane, which a test may stop and restart.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Options for a private local control plane.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// The cluster of the current context in this kubeconfig, whose user should be an administrator.
    ///
    /// What tests create there stays, so use a cluster that you can throw away.
    pub async fn existing(kubeconfig_path: impl Into<PathBuf>) -> Result<Self> {
        let kubeconfig_path = kubeconfig_path.into();
        let (endpoint, kubeconfig) = existing::load(&kubeconfig_path).await?;
        Ok(Self(Arc::new(Inner { endpoint, kubeconfig, kubeconfig_path, local: None, shared: true })))
    }

    /// A new administrator's client, with connections of its own on the calling runtime.
    pub async fn client(&self) -> Result<Client> {
        access::client(&self.0.kubeconfig).await
    }

    /// The configuration of an administrator's client.
    pub async fn config(&self) -> Result<Config> {
        access::config(&self.0.kubeconfig).await
    }

    /// The text of an administrator's kubeconfig, with no file paths in it.
    pub fn kubeconfig(&self) -> String {
        self.0.kubeconfig.clone()
    }

    /// The path of an administrator's kubeconfig.
    pub fn kubeconfig_path(&self) -> &Path {
        &self.0.kubeconfig_path
    }

    /// The server's address, such as `https://127.0.0.1:16443`.
    ///
    /// A local server's certificate also holds for `localhost`, `kubernetes` and `kubernetes.default.svc`.
    pub fn url(&self) -> &str {
        &self.0.endpoint.url
    }

    /// The CA of the server's certificate, in PEM. Empty if an existing cluster's kubeconfig names none.
    pub fn ca_pem(&self) -> &str {
        &self.0.endpoint.ca_pem
    }

    /// An administrator's bearer token. On an existing cluster, each call makes a [`User`] with all rights.
    pub async fn token(&self) -> Result<String> {
        if let Some(local) = &self.0.local {
            return Ok(local.token.clone());
        }
        let any_path = PolicyRule {
            non_resource_urls: Some(vec!["*".into()]),
            verbs: vec!["*".into()],
            ..Default::default()
        };
        Ok(self.user([allow("*", &["*"], &["*"]), any_path]).await?.token().into())
    }

    /// Whether the server is of this version of Kubernetes, such as `1.30`, or a later one.
    pub async fn is_at_least(&self, version: &str) -> Result<bool> {
        let info =
            self.client().await?.apiserver_version().await.map_err(Error::request("ask for the version"))?;
        // Some providers add a plus sign.
        let own = binaries::minor_of(&format!("{}.{}", info.major, info.minor.trim_end_matches('+')))?;
        Ok(own >= binaries::minor_of(version)?)
    }

    /// The version of etcd, which is unknown for an existing cluster.
    pub fn etcd_version(&self) -> Option<EtcdVersion> {
        self.0.local.as_ref().map(|local| local.etcd_version)
    }

    /// Where etcd answers over plain HTTP, for a test of what is stored. `None` for an existing cluster.
    pub fn etcd_url(&self) -> Option<&str> {
        self.0.local.as_ref().map(|local| local.etcd_url.as_str())
    }

    /// The folder with a local control plane's `kube-apiserver.log`, `etcd.log` and data.
    pub fn folder(&self) -> Option<&Path> {
        self.0.local.as_ref().map(Local::folder)
    }

    /// A `kubectl` command that is set to this cluster and leaves the user's own configuration alone.
    /// [`Binaries::find`] gives the bare path.
    pub async fn kubectl(&self) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(Binaries::find().await?.kubectl);
        command.env("KUBECONFIG", self.kubeconfig_path()).env("KUBERC", "off").kill_on_drop(true);
        if let Some(folder) = self.folder() {
            command.env("KUBECACHEDIR", folder.join("kubectl"));
        }
        Ok(command)
    }

    /// Creates a namespace that no other test uses, and gives its name.
    pub async fn namespace(&self) -> Result<String> {
        Admin(self.client().await?).create_namespace().await
    }

    /// Creates or updates a CRD, and waits until every served version answers and is in discovery.
    /// Several tests may install the same CRD at once.
    pub async fn install_crd(&self, crd: &CustomResourceDefinition) -> Result<()> {
        Admin(self.client().await?).install_crd(crd).await
    }

    /// Makes a user with these rights in the whole cluster, and waits until they are in force.
    ///
    /// ```no_run
    /// # use kube_testkit::{ControlPlane, Error, allow};
    /// # async fn test(cluster: ControlPlane) -> Result<(), Error> {
    /// let reader = cluster.user([allow("", &["pods"], &["list", "watch"])]).await?;
    /// let client = reader.client().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn user(&self, rules: impl IntoIterator<Item = PolicyRule>) -> Result<User> {
        let rules = rules.into_iter().collect();
        User::create(&self.0.endpoint, &self.0.kubeconfig, None, rules).await
    }

    /// Makes a user with these rights in one namespace, and waits until they are in force.
    pub async fn user_in(
        &self,
        namespace: &str,
        rules: impl IntoIterator<Item = PolicyRule>,
    ) -> Result<User> {
        let rules = rules.into_iter().collect();
        User::create(&self.0.endpoint, &self.0.kubeconfig, Some(namespace), rules).await
    }

    /// Issues a client certificate that a local server accepts. The group `system:masters` has all rights.
    pub fn client_certificate(&self, user: &str, group: Option<&str>) -> Result<CertifiedKey> {
        self.local()?.client_ca.issue_client(user, group)
    }

    /// The CA by which a local server checks client certificates, with its key, to sign other kinds with.
    pub fn client_ca(&self) -> Result<CertifiedKey> {
        Ok(self.local()?.client_ca.certified_key())
    }

    /// Runs Kubernetes' garbage collector and namespace controller on a private control plane, and waits until
    /// garbage is collected. A [`restore`](Self::restore) ends them.
    ///
    /// Install your CRDs first. The collector looks for new kinds only every 30 s, or when this is called again.
    /// If there is no kube-controller-manager beside kube-apiserver, it is fetched from conda-forge.
    pub async fn start_garbage_collector(&self) -> Result<()> {
        self.start_controller_manager(&["--controllers=garbagecollector,namespace"]).await
    }

    /// Starts it anew, with these flags besides the kit's own. They must leave the garbage collector on.
    pub(crate) async fn start_controller_manager(&self, flags: &[&str]) -> Result<()> {
        let admin = Admin(self.client().await?);
        let flags = [flags, &["--kube-api-qps=500", "--kube-api-burst=500"]].concat();
        self.private()?.start_controller(CONTROLLER_MANAGER, &flags, admin.await_garbage_collection()).await
    }

    #[cfg(feature = "node")]
    pub(crate) async fn start_scheduler(&self, works: impl Future<Output = Result<()>>) -> Result<()> {
        self.private()?.start_controller(crate::binaries::SCHEDULER, &[], works).await
    }

    /// Shuts a private control plane's API server down in good order. etcd keeps running.
    pub async fn stop(&self) -> Result<()> {
        self.private()?.stop().await;
        Ok(())
    }

    /// Ends a private control plane's API server with SIGKILL. etcd keeps running.
    pub async fn kill(&self) -> Result<()> {
        self.private()?.kill().await;
        Ok(())
    }

    /// Starts a private control plane's API server again, with the same address, certificates and data,
    /// and waits until it is ready. One that still runs is killed first.
    pub async fn restart(&self) -> Result<()> {
        self.private()?.restart().await
    }

    /// Copies a private control plane's etcd data, with every write that has been answered.
    ///
    /// The API server keeps running and keeps its watches. Requests that need etcd wait for the copy.
    pub async fn backup(&self) -> Result<Backup> {
        self.private()?.backup().await
    }

    /// Takes a private control plane back to one of its own backups, and waits until it is ready.
    ///
    /// The API server and etcd are killed if they run, and start again on the same address with the copied
    /// data. Later changes are lost, and resourceVersions go back, so the server hands the same ones out again.
    ///
    /// ```no_run
    /// # async fn test() -> Result<(), kube_testkit::Error> {
    /// let cluster = kube_testkit::ControlPlane::start().await?;
    /// let backup = cluster.backup().await?;
    /// let lost = cluster.namespace().await?;
    /// cluster.restore(&backup).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn restore(&self, backup: &Backup) -> Result<()> {
        self.private()?.restore(backup).await
    }

    pub(crate) fn require_local(&self) -> Result<()> {
        self.local().map(drop)
    }

    fn local(&self) -> Result<&Local> {
        let advice =
            "an existing cluster cannot do this: use ControlPlane::shared_local or ControlPlane::start";
        self.0.local.as_ref().ok_or(Error::Unsupported(advice))
    }

    fn private(&self) -> Result<&Local> {
        let advice = "other tests use this control plane: stop, back up, restore or collect garbage only in one from ControlPlane::start";
        if self.0.shared { Err(Error::Unsupported(advice)) } else { self.local() }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }
}

impl fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlPlane").field("url", &self.url()).finish_non_exhaustive()
    }
}
