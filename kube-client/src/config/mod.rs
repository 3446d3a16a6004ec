//! Where a cluster is and how to talk to it: from a kubeconfig, from inside a pod, or set by hand.

mod environment;
mod error;
mod kubeconfig;
pub(crate) mod limits;
mod no_proxy;
mod resolve;

use std::{fmt, path::PathBuf, time::Duration};

use http::{HeaderName, HeaderValue, Uri};

use self::limits::Limits;
pub use self::{
    environment::Environment,
    error::{EntryKind, InClusterError, InferConfigError, KubeconfigError},
    kubeconfig::Kubeconfig,
    limits::RateLimit,
    resolve::KubeConfigOptions,
};
pub use crate::entries::{
    AuthInfo, AuthProviderConfig, Cluster, Context, ExecAuthCluster, ExecConfig, ExecInteractiveMode,
    NamedAuthInfo, NamedCluster, NamedContext, NamedExtension, Preferences,
};
use crate::url;

/// Everything that a [`Client`](crate::Client) is built from. `None` turns a timeout off, except
/// `watch_idle_timeout`.
///
/// ```no_run
/// use std::time::Duration;
///
/// use kube_client::{Client, Config, config::KubeConfigOptions};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let options = KubeConfigOptions { context: Some("staging".into()), ..Default::default() };
/// let mut config = Config::from_kubeconfig(&options).await?;
/// config.call_timeout = Some(Duration::from_secs(10));
/// let client = Client::try_from(config)?;
/// # Ok(())
/// # }
/// ```
///
#[doc = include_str!("transport.md")]
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The API server's URL. Its path, if any, is put before the path of every request.
    pub cluster_url: Uri,
    /// The namespace for requests that name none.
    pub default_namespace: String,
    /// The user's credentials.
    pub auth_info: AuthInfo,
    /// The certificates to trust, each in DER. Without these or a file, the system's roots are trusted.
    pub root_cert: Option<Vec<Vec<u8>>>,
    /// A PEM file of certificates to trust. It is read for each new connection and replaces `root_cert`; while it
    /// is missing or holds no valid certificate, the last good certificates stay.
    pub root_cert_file: Option<PathBuf>,
    /// Accepts any server certificate, which lets anyone on the path pose as the server.
    pub accept_invalid_certs: bool,
    /// The name to expect in the server's certificate, in place of the URL's host.
    pub tls_server_name: Option<String>,
    /// An `http`, `https`, `socks5` or `socks5h` proxy, with a user and password if it needs them.
    pub proxy_url: Option<Uri>,
    /// Headers for every request that does not set them itself.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// Asks for uncompressed responses.
    pub disable_compression: bool,
    /// Asks for JSON where protobuf would do, for a proxy or a layer that reads the bodies. The values are the same.
    pub disable_protobuf: bool,
    /// Never offers HTTP/2. Without its pings, a dead connection is noticed only by the timeouts.
    pub disable_http2: bool,
    /// Retries as [`RetryPolicy`](crate::client::retry::RetryPolicy) describes. The default is on.
    pub default_retry: bool,
    /// Spaces out requests other than watches. The default is no limit.
    pub rate_limit: Option<RateLimit>,
    /// Bounds on what is accepted from the server.
    pub limits: Limits,
    /// The time to open a connection, from the name lookup to the end of the handshakes. The default is 30 s.
    pub connect_timeout: Option<Duration>,
    /// The part of that time that the TLS handshake may take. The default is 10 s.
    pub tls_handshake_timeout: Option<Duration>,
    /// The total time that one attempt at a call waits for the server. For watches and logs it covers the wait for
    /// the response's headers. The default is 70 s, just past the API server's own limit.
    pub call_timeout: Option<Duration>,
    /// The longest silence on a watch. `None`, the default, allows the watch's own `timeoutSeconds` and 15 s more.
    pub watch_idle_timeout: Option<Duration>,
    /// The longest silence on any request, watches and followed logs included. The default is none.
    pub read_timeout: Option<Duration>,
    /// How long sent bytes may go unacknowledged before the connection is closed. Linux only; the default is none.
    pub write_timeout: Option<Duration>,
    /// The silence after which an HTTP/2 connection is pinged, and the time between the pings of an exec or a port-forward. The default is 25 s.
    pub ping_interval: Option<Duration>,
    /// The wait for the answer to a ping, after which the connection is closed. The default is 15 s.
    pub ping_timeout: Duration,
    /// How long a credential plugin may run, unless it was given the terminal. The default is 60 s.
    pub exec_timeout: Option<Duration>,
}

impl Config {
    /// The defaults for a server at `cluster_url`, with no credentials and nothing taken from the environment.
    pub fn new(cluster_url: Uri) -> Self {
        Self {
            cluster_url,
            default_namespace: "default".into(),
            auth_info: AuthInfo::default(),
            root_cert: None,
            root_cert_file: None,
            accept_invalid_certs: false,
            tls_server_name: None,
            proxy_url: None,
            headers: Vec::new(),
            disable_compression: false,
            disable_protobuf: false,
            disable_http2: false,
            default_retry: true,
            rate_limit: None,
            limits: Limits::default(),
            connect_timeout: Some(Duration::from_secs(30)),
            tls_handshake_timeout: Some(Duration::from_secs(10)),
            call_timeout: Some(Duration::from_secs(70)),
            watch_idle_timeout: None,
            read_timeout: None,
            write_timeout: None,
            ping_interval: Some(Duration::from_secs(25)),
            ping_timeout: Duration::from_secs(15),
            exec_timeout: Some(Duration::from_secs(60)),
        }
    }

    /// The first of: the files that `KUBECONFIG` lists, the pod's service account, and `~/.kube/config`.
    ///
    /// If `KUBECONFIG` is set, the home directory is not consulted, and a file that exists must be usable.
    ///
    /// Files in `KUBECONFIG` that are missing are skipped. In a pod, the default namespace is `POD_NAMESPACE` if that
    /// is set, else the service account's, else `default`.
    pub async fn infer() -> Result<Self, InferConfigError> {
        Environment::current().infer()
    }

    /// Applies the variables `KUBE_RS_DEBUG_IMPERSONATE_USER`, `KUBE_RS_DEBUG_IMPERSONATE_GROUP` (names with commas between
    /// them) and `KUBE_RS_DEBUG_OVERRIDE_URL`. Nothing else reads them.
    pub fn apply_debug_overrides(&mut self) {
        Environment::current().apply_debug_overrides(self);
    }

    /// The cluster that this pod runs in, as its service account. The token and the CA may rotate.
    pub fn incluster() -> Result<Self, InClusterError> {
        Environment::current().incluster()
    }

    /// The same as [`incluster`](Self::incluster).
    pub fn incluster_env() -> Result<Self, InClusterError> {
        Self::incluster()
    }

    /// Like [`incluster`](Self::incluster), but finds the server by its DNS name.
    pub fn incluster_dns() -> Result<Self, InClusterError> {
        Environment::current().as_pod("https://kubernetes.default.svc")
    }

    /// A context of the kubeconfig that [`Kubeconfig::read`] finds.
    pub async fn from_kubeconfig(options: &KubeConfigOptions) -> Result<Self, KubeconfigError> {
        Self::from_custom_kubeconfig(Kubeconfig::read()?, options).await
    }

    /// A context of the given kubeconfig. No credential plugin runs until the first request.
    pub async fn from_custom_kubeconfig(
        kubeconfig: Kubeconfig,
        options: &KubeConfigOptions,
    ) -> Result<Self, KubeconfigError> {
        kubeconfig.resolve(options, &Environment::current())
    }
}

impl TryFrom<Kubeconfig> for Config {
    type Error = KubeconfigError;

    /// Uses the current context.
    fn try_from(kubeconfig: Kubeconfig) -> Result<Self, KubeconfigError> {
        kubeconfig.resolve(&KubeConfigOptions::default(), &Environment::current())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("cluster_url", &url::without_secrets(&self.cluster_url))
            .field("default_namespace", &self.default_namespace)
            .field("auth_info", &self.auth_info)
            .field("accept_invalid_certs", &self.accept_invalid_certs)
            .field("tls_server_name", &self.tls_server_name)
            .field("proxy_url", &self.proxy_url.as_ref().map(url::without_secrets))
            .field("headers", &self.headers.iter().map(|(name, _)| name).collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
