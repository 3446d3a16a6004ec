//! From a kubeconfig and a choice of context to a [`Config`].

use http::Uri;

use super::{
    AuthInfo, Cluster, Config, Context, EntryKind, Environment, ExecAuthCluster, Kubeconfig, KubeconfigError,
};
use crate::{
    auth::{self, InvalidUser},
    pem::{PemError, PemSource},
    url::{self, UrlError},
};

/// The extension of a cluster that is handed to credential plugins.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// Why a cluster's entry is unusable. It is public as [`KubeconfigError::InvalidEntry`].
#[derive(Debug, thiserror::Error)]
enum InvalidCluster {
    #[error("it has no server")]
    NoServer,
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error("{0} cannot be combined with insecure-skip-tls-verify")]
    AuthorityAndInsecure(String),
}

/// Which entries of a kubeconfig to use, like kubectl's `--context`, `--cluster` and `--user`.
#[derive(Clone, Debug, Default)]
pub struct KubeConfigOptions {
    /// The context, in place of the current one.
    pub context: Option<String>,
    /// The cluster, in place of the context's.
    pub cluster: Option<String>,
    /// The user, in place of the context's.
    pub user: Option<String>,
}

/// A kubeconfig's empty text means unset.
fn non_empty(name: &Option<String>) -> Option<&str> {
    name.as_deref().filter(|name| !name.is_empty())
}

impl Kubeconfig {
    pub(crate) fn resolve(
        &self,
        options: &KubeConfigOptions,
        environment: &Environment,
    ) -> Result<Config, KubeconfigError> {
        let context = self.choose_context(options)?;
        let cluster_name = non_empty(&options.cluster).unwrap_or(&context.cluster);
        let entry = self.clusters.iter().find(|entry| entry.name == cluster_name);
        let entry = entry.ok_or_else(|| self.missing(EntryKind::Cluster, cluster_name))?;
        let (mut config, plugin_cluster_info) =
            configure(entry.cluster.clone().unwrap_or_default(), environment)
                .map_err(|reason| self.invalid(EntryKind::Cluster, cluster_name, reason))?;

        if let Some(namespace) = non_empty(&context.namespace) {
            config.default_namespace = namespace.to_owned();
        }
        let Some(name) = non_empty(&options.user).or(non_empty(&context.user)) else { return Ok(config) };
        match self.auth_infos.iter().find(|entry| entry.name == name) {
            Some(entry) => {
                add_user(&mut config, entry.auth_info.clone().unwrap_or_default(), plugin_cluster_info)
                    .map_err(|reason| self.invalid(EntryKind::User, name, reason))?
            }
            None if non_empty(&options.user).is_some() => return Err(self.missing(EntryKind::User, name)),
            None => tracing::warn!("{}; connecting without credentials", self.missing(EntryKind::User, name)),
        }
        Ok(config)
    }

    fn choose_context(&self, options: &KubeConfigOptions) -> Result<Context, KubeconfigError> {
        let has_cluster = non_empty(&options.cluster).is_some();
        let Some(name) = non_empty(&options.context).or(non_empty(&self.current_context)) else {
            if has_cluster {
                return Ok(Context::default());
            }
            return Err(KubeconfigError::CurrentContextNotSet { files: self.origins.files.clone() });
        };
        let entry = self.contexts.iter().find(|entry| entry.name == name);
        let entry = entry.ok_or_else(|| self.missing(EntryKind::Context, name))?;
        let context = entry.context.clone().unwrap_or_default();
        if context.cluster.is_empty() && !has_cluster {
            return Err(self.invalid(EntryKind::Context, name, "it names no cluster"));
        }
        Ok(context)
    }

    fn missing(&self, kind: EntryKind, name: &str) -> KubeconfigError {
        KubeconfigError::MissingEntry { files: self.origins.files.clone(), kind, name: name.to_owned() }
    }
}

/// The configuration for a cluster, and its description for credential plugins.
fn configure(
    cluster: Cluster,
    environment: &Environment,
) -> Result<(Config, ExecAuthCluster), InvalidCluster> {
    let server = non_empty(&cluster.server).ok_or(InvalidCluster::NoServer)?;
    let server = url::parse("server", server, url::SERVER_SCHEMES)?;
    let mut config = Config::new(url::without_secrets(&server));
    if let Some((username, password)) = url::user_info(&server) {
        config.auth_info.username = Some(username);
        config.auth_info.password = Some(password.into());
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = non_empty(&cluster.tls_server_name).map(str::to_owned);
    config.proxy_url = non_empty(&cluster.proxy_url)
        .map(|proxy| url::parse("proxy-url", proxy, url::PROXY_SCHEMES))
        .transpose()?;
    environment.apply_to(&mut config)?;

    let (path, data) =
        (non_empty(&cluster.certificate_authority), non_empty(&cluster.certificate_authority_data));
    let mut authority_pem = None;
    if let Some(authority) = PemSource::choose("certificate-authority", path, data)?
        && is_https(&config.cluster_url)
    {
        if config.accept_invalid_certs {
            return Err(InvalidCluster::AuthorityAndInsecure(authority.to_string()));
        }
        let pem = authority.read()?;
        config.root_cert = Some(pem.certificates()?.iter().map(|der| der.to_vec()).collect());
        authority_pem = Some(pem.into_bytes());
    }

    let extension = cluster.extensions.into_iter().flatten().find(|entry| entry.name == EXEC_EXTENSION);
    let plugin_cluster_info = ExecAuthCluster {
        server: cluster.server,
        insecure_skip_tls_verify: cluster.insecure_skip_tls_verify,
        certificate_authority_data: authority_pem,
        proxy_url: cluster.proxy_url,
        tls_server_name: cluster.tls_server_name,
        disable_compression: cluster.disable_compression,
        config: extension.map(|entry| entry.extension),
    };
    Ok((config, plugin_cluster_info))
}

fn add_user(config: &mut Config, mut user: AuthInfo, cluster: ExecAuthCluster) -> Result<(), InvalidUser> {
    auth::impersonation(&user)?;
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(cluster);
    }
    if is_https(&config.cluster_url) && auth::check(&user)? {
        config.auth_info = user;
    } else {
        // As in kubectl, a user's credentials are never sent in the clear.
        config.auth_info.impersonate = user.impersonate;
        config.auth_info.impersonate_uid = user.impersonate_uid;
        config.auth_info.impersonate_groups = user.impersonate_groups;
        config.auth_info.impersonate_user_extra = user.impersonate_user_extra;
    }
    Ok(())
}

fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}
