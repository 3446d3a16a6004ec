//! From an address, a CA and a token to a kubeconfig, and from there to a client.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_client::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{Error, Result};

/// Where a server is and how to recognise it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    /// Has no trailing slash.
    pub(crate) url: String,
    /// Empty if the server's certificate chains to the system's roots.
    pub(crate) ca_pem: String,
}

impl Endpoint {
    pub(crate) fn kubeconfig(&self, token: &str) -> String {
        self.kubeconfig_with(token, "")
    }

    /// The same with a default namespace, whose name the server has accepted.
    pub(crate) fn kubeconfig_in(&self, token: &str, namespace: &str) -> String {
        self.kubeconfig_with(token, &format!("    namespace: \"{namespace}\"\n"))
    }

    fn kubeconfig_with(&self, token: &str, context_lines: &str) -> String {
        let server = &self.url;
        let ca = BASE64_STANDARD.encode(&self.ca_pem);
        format!(
            "apiVersion: v1
kind: Config
current-context: test
clusters:
- name: test
  cluster:
    server: {server}
    certificate-authority-data: {ca}
contexts:
- name: test
  context:
    cluster: test
    user: test
{context_lines}users:
- name: test
  user:
    token: \"{token}\"
"
        )
    }
}

pub(crate) async fn config(kubeconfig: &str) -> Result<Config> {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).map_err(Error::kubeconfig)?;
    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.map_err(Error::kubeconfig)
}

pub(crate) async fn client(kubeconfig: &str) -> Result<Client> {
    Client::try_from(config(kubeconfig).await?).map_err(Error::kubeconfig)
}
