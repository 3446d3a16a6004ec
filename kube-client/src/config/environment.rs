//! What the surroundings of a process say about its cluster.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Config, InClusterError, InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError, no_proxy,
};
use crate::{
    entries::debug_fields,
    pem::PemSource,
    text,
    url::{self, UrlError},
};

const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The variables and the service account directory that configuration is read from.
///
/// [`Config::infer`] and its siblings use the process's own. Build another to test without touching global state:
///
/// ```no_run
/// use kube_client::config::Environment;
///
/// let config = Environment::empty()
///     .with_var("KUBERNETES_SERVICE_HOST", "127.0.0.1")
///     .with_var("KUBERNETES_SERVICE_PORT", "6443")
///     .with_service_account_dir("tests/service-account")
///     .infer()?;
/// # Ok::<(), kube_client::config::InferConfigError>(())
/// ```
#[derive(Clone)]
pub struct Environment {
    inherits: bool,
    variables: HashMap<String, OsString>,
    service_account_dir: PathBuf,
}

debug_fields!(Environment: inherits, service_account_dir);

impl Environment {
    /// The environment of this process.
    pub fn current() -> Self {
        Self { inherits: true, ..Self::empty() }
    }

    /// An environment without variables, and so without a home directory.
    pub fn empty() -> Self {
        Self { inherits: false, variables: HashMap::new(), service_account_dir: SERVICE_ACCOUNT_DIR.into() }
    }

    /// Sets a variable. An empty value counts as unset.
    #[must_use]
    pub fn with_var(mut self, name: impl Into<String>, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.into(), value.as_ref().into());
        self
    }

    /// Sets the directory that holds the service account's `token`, `ca.crt` and `namespace`.
    #[must_use]
    pub fn with_service_account_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.service_account_dir = directory.into();
        self
    }

    /// [`Config::apply_debug_overrides`] in this environment. A URL that does not parse is logged, and left out.
    pub fn apply_debug_overrides(&self, config: &mut Config) {
        let text = |name| self.var(name).map(|value| value.to_string_lossy().into_owned());
        if let Some(user) = text("KUBE_RS_DEBUG_IMPERSONATE_USER") {
            config.auth_info.impersonate = Some(user);
        }
        if let Some(groups) = text("KUBE_RS_DEBUG_IMPERSONATE_GROUP") {
            config.auth_info.impersonate_groups = Some(groups.split(',').map(str::to_owned).collect());
        }
        match text("KUBE_RS_DEBUG_OVERRIDE_URL").map(|url| url.parse()) {
            Some(Ok(url)) => config.cluster_url = url,
            Some(Err(error)) => tracing::warn!("KUBE_RS_DEBUG_OVERRIDE_URL is no URL: {error}"),
            None => {}
        }
    }

    /// [`Kubeconfig::read`] in this environment.
    pub fn kubeconfig(&self) -> Result<Kubeconfig, KubeconfigError> {
        if let Some(paths) = self.listed_kubeconfigs() {
            return Kubeconfig::read_all(paths);
        }
        let home = self.home().ok_or(KubeconfigError::FindPath)?;
        Kubeconfig::read_all(vec![home.join(".kube").join("config")])
    }

    /// [`Config::infer`] in this environment.
    pub fn infer(&self) -> Result<Config, InferConfigError> {
        let from_files = || self.kubeconfig()?.resolve(&KubeConfigOptions::default(), self);
        let failed = |error, in_cluster| InferConfigError { kubeconfig: Box::new(error), in_cluster };
        if self.listed_kubeconfigs().is_none() {
            return match self.incluster() {
                Ok(config) => Ok(config),
                Err(not_in_pod) => from_files().map_err(|error| failed(error, Some(not_in_pod))),
            };
        }
        match from_files() {
            Ok(config) => Ok(config),
            Err(error @ KubeconfigError::NotFound(_)) => {
                self.incluster().map_err(|not_in_pod| failed(error, Some(not_in_pod)))
            }
            // A broken kubeconfig must not send the program to some other cluster.
            Err(error) => Err(failed(error, None)),
        }
    }

    /// [`Config::incluster`] in this environment.
    pub fn incluster(&self) -> Result<Config, InClusterError> {
        let required = |name| self.text(name).ok_or(InClusterError::MissingVariable(name));
        let host = required("KUBERNETES_SERVICE_HOST")?;
        let port = required("KUBERNETES_SERVICE_PORT")?;
        let host = if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host };
        self.as_pod(&format!("https://{host}:{port}"))
    }

    pub(super) fn as_pod(&self, server: &str) -> Result<Config, InClusterError> {
        let invalid_variable = |error: UrlError| InClusterError::InvalidVariable(error.to_string());
        let server = url::parse("KUBERNETES_SERVICE_HOST with its port", server, &["https"])
            .map_err(invalid_variable)?;
        let [token, authority, namespace] =
            ["token", "ca.crt", "namespace"].map(|name| self.service_account_dir.join(name));
        let unusable = |path: &Path, source| InClusterError::ReadFile { path: path.into(), source };
        // The client reads the token itself. This only finds out early whether there is one.
        text::read(&token).map_err(|error| unusable(&token, error))?;
        let roots = PemSource::file("the CA bundle", &authority).read().and_then(|pem| pem.certificates());
        let roots = roots.map_err(|why| unusable(&authority, io::Error::other(why)))?;

        let mut config = Config::new(server);
        config.auth_info.token_file = Some(token.to_string_lossy().into_owned());
        config.root_cert = Some(roots.iter().map(|der| der.to_vec()).collect());
        config.root_cert_file = Some(authority);
        let namespace = self.text("POD_NAMESPACE").or_else(|| text::read(&namespace).ok());
        if let Some(namespace) = namespace.as_deref().map(str::trim).filter(|name| !name.is_empty()) {
            config.default_namespace = namespace.to_owned();
        }
        self.apply_to(&mut config).map_err(invalid_variable)?;
        Ok(config)
    }

    /// Applies the variables that Go programs honour: the proxy, unless one is set, and the ping times.
    pub(crate) fn apply_to(&self, config: &mut Config) -> Result<(), UrlError> {
        let seconds = |name| self.text(name)?.parse().ok().map(Duration::from_secs);
        if let Some(interval) = seconds("HTTP2_READ_IDLE_TIMEOUT_SECONDS") {
            config.ping_interval = Some(interval).filter(|interval| !interval.is_zero());
        }
        if let Some(timeout) = seconds("HTTP2_PING_TIMEOUT_SECONDS").filter(|timeout| !timeout.is_zero()) {
            config.ping_timeout = timeout;
        }

        let either_case = |name: &str| self.text(name).or_else(|| self.text(&name.to_ascii_lowercase()));
        let name =
            if config.cluster_url.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        if config.proxy_url.is_none()
            && let Some(proxy) = either_case(name)
            && !no_proxy::is_exempt(&config.cluster_url, &either_case("NO_PROXY").unwrap_or_default())
        {
            config.proxy_url = Some(url::parse(name, &proxy, url::PROXY_SCHEMES)?);
        }
        Ok(())
    }

    pub(super) fn listed_kubeconfigs(&self) -> Option<Vec<PathBuf>> {
        let list = self.var("KUBECONFIG")?;
        let paths: Vec<_> =
            std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
        Some(paths).filter(|paths| !paths.is_empty())
    }

    fn home(&self) -> Option<PathBuf> {
        self.var("HOME").or_else(|| self.var("USERPROFILE").filter(|_| cfg!(windows))).map(PathBuf::from)
    }

    fn var(&self, name: &str) -> Option<OsString> {
        let inherited = || self.inherits.then(|| std::env::var_os(name)).flatten();
        self.variables.get(name).cloned().or_else(inherited).filter(|value| !value.is_empty())
    }

    fn text(&self, name: &str) -> Option<String> {
        self.var(name).map(|value| value.to_string_lossy().into_owned())
    }
}
