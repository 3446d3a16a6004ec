use std::sync::Arc;

use futures::Stream;
use k8s_openapi::api::core::v1::Secret;
use kube_client::{Api, Config, ResourceExt, api::ObjectMeta, config::Kubeconfig};

use super::{
    connector::{Connection, Connector},
    objects::{self, Catalogue},
};
use crate::clusters::{Announcement, Cause, Member, Provider};

/// Clusters from the Secrets that match a label selector, each holding a kubeconfig.
///
/// A cluster has its Secret's labels and name, or `namespace/name` if the `Api` spans all namespaces. It uses
/// the kubeconfig's current context, or its only one. Editing the kubeconfig rotates the connection.
///
/// A kubeconfig with `exec`, an auth provider or a file path is refused, since whoever can write a Secret could
/// otherwise run commands and read files in this process.
///
/// ```no_run
/// use kube_client::Api;
/// use kube_runtime::clusters::{Clusters, KubeconfigSecrets};
///
/// # fn example(hub: kube_client::Client) {
/// let cluster_api = KubeconfigSecrets::new(Api::all(hub), "cluster.x-k8s.io/cluster-name")
///     .name_suffix("-kubeconfig")
///     .key("value");
/// let workloads = Clusters::new("capi", cluster_api);
/// # }
/// ```
///
/// An invalid Secret affects only its own cluster, which keeps its previous connection, or is unreachable if it had
/// none.
#[derive(Clone, Debug)]
pub struct KubeconfigSecrets {
    api: Api<Secret>,
    selector: String,
    key: String,
    suffix: String,
    trusted: bool,
    connector: Connector,
}

impl KubeconfigSecrets {
    /// `api` needs `list` and `watch` on Secrets.
    pub fn new(api: Api<Secret>, selector: &str) -> Self {
        Self {
            api,
            selector: selector.to_owned(),
            key: "kubeconfig".to_owned(),
            suffix: String::new(),
            trusted: false,
            connector: Connector::default(),
        }
    }

    /// The key that holds the kubeconfig: `kubeconfig` by default.
    #[must_use]
    pub fn key(mut self, key: &str) -> Self {
        self.key = key.to_owned();
        self
    }

    /// Takes only the Secrets whose names end in `suffix`, and names each cluster without it.
    #[must_use]
    pub fn name_suffix(mut self, suffix: &str) -> Self {
        self.suffix = suffix.to_owned();
        self
    }

    /// Accepts `exec`, auth providers and file paths.
    ///
    /// Everyone who can write a matching Secret can then run any command in this process's container, and have
    /// any of its files, such as the service account's token, sent to a server of their choice.
    #[must_use]
    pub fn allow_commands_and_files(mut self) -> Self {
        self.trusted = true;
        self
    }

    /// Adjusts each cluster's configuration, such as its timeouts, before its client is made.
    #[must_use]
    pub fn configure(mut self, configure: impl Fn(&mut Config) + Send + Sync + 'static) -> Self {
        self.connector.configure = Some(Arc::new(configure));
        self
    }

    fn load(&self, bytes: &[u8]) -> Result<Kubeconfig, Cause> {
        let mut kubeconfig = Kubeconfig::from_bytes(bytes).map_err(Cause::new)?;
        if !self.trusted {
            kubeconfig.require_self_contained().map_err(Cause::new)?;
        }
        if let [only] = &kubeconfig.contexts[..]
            && kubeconfig.current_context.as_deref().is_none_or(str::is_empty)
        {
            kubeconfig.current_context = Some(only.name.clone());
        }
        Ok(kubeconfig)
    }
}

impl Provider for KubeconfigSecrets {
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
        objects::announcements(self.api.clone(), &self.selector.clone(), self)
    }
}

impl Catalogue for KubeconfigSecrets {
    type Object = Secret;
    type Memory = Option<Connection>;

    fn name(&self, meta: &ObjectMeta) -> Option<String> {
        let name = meta.name.as_deref()?.strip_suffix(&self.suffix).filter(|name| !name.is_empty())?;
        Some(match (self.api.namespace(), &meta.namespace) {
            (None, Some(namespace)) => format!("{namespace}/{name}"),
            _ => name.to_owned(),
        })
    }

    fn describe(&self, name: String, secret: Secret, last: &mut Self::Memory) -> Announcement {
        let key = &self.key;
        let client = match secret.data.as_ref().and_then(|data| data.get(key)) {
            Some(bytes) => self.connector.connect(last, &bytes.0, || self.load(&bytes.0)),
            None => {
                let keys: Vec<_> = secret.data.iter().flat_map(|data| data.keys()).take(20).collect();
                Err(Cause::new(format!("there is no such key, only {keys:?}")))
            }
        };
        let labels = secret.labels().clone();
        match client {
            Ok(client) => Announcement::Cluster(Member::new(name, client).labels(labels)),
            Err(cause) => {
                let secret = format!("{}/{}", secret.namespace().unwrap_or_default(), secret.name_any());
                Announcement::Invalid {
                    name,
                    labels,
                    cause: Cause::new(format!("Secret {secret}, key {key}: {cause}")),
                }
            }
        }
    }
}
