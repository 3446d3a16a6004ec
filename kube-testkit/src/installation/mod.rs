//! An operator's manifests on a local server, with its webhooks led to processes on this machine.

mod balancer;
mod registrations;

use std::{collections::BTreeSet, fmt, net::SocketAddr};

use k8s_openapi::api::core::v1::Namespace;
use kube_client::{Api, Client};
use serde_json::{Value, json};

use self::{balancer::Balancer, registrations::Registrations};
use crate::{CertifiedKey, ControlPlane, Error, Result, access, admin::Admin, pki::Authority};

/// What [`ControlPlane::install`] has applied. It stands in for the parts of a cluster that a local server lacks.
///
/// The objects stay when it is dropped, and the webhooks behind a Service can then no longer be reached.
pub struct Installation {
    cluster: ControlPlane,
    /// The namespace and the name of the first ServiceAccount.
    account: Option<(String, String)>,
    registrations: Registrations,
    balancer: Balancer,
    authority: Authority,
}

impl ControlPlane {
    /// Applies an operator's manifests, which are YAML documents, to a local server. It waits until their CRDs, roles and
    /// webhook configurations are in force. No pod is started: run the operator yourself, and connect it through the result.
    ///
    /// Webhooks hold for the whole server. On a shared one, they must match no other test's objects.
    ///
    /// ```no_run
    /// # async fn test(manifests: &str, webhook_address: std::net::SocketAddr) -> Result<(), kube_testkit::Error> {
    /// let cluster = kube_testkit::ControlPlane::start().await?;
    /// let installation = cluster.install(manifests).await?;
    /// let operators_client = installation.client().await?;
    /// installation.add_endpoint(webhook_address);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn install(&self, manifests: &str) -> Result<Installation> {
        self.require_local()?;
        Installation::apply(self, manifests).await
    }
}

impl Installation {
    async fn apply(cluster: &ControlPlane, manifests: &str) -> Result<Self> {
        let mut objects: Vec<Value> =
            serde_saphyr::from_multiple(manifests).map_err(Error::request("read the manifests"))?;
        let balancer = Balancer::start()?;
        let registrations = Registrations::take(&mut objects, balancer.port());
        let admin = Admin(cluster.client().await?);
        let namespaces =
            BTreeSet::from_iter(objects.iter().filter_map(|it| it["metadata"]["namespace"].as_str()));
        for name in namespaces {
            if Api::<Namespace>::all(admin.0.clone()).get_opt(name).await.is_ok_and(|found| found.is_some()) {
                continue;
            }
            admin
                .apply_object(
                    &json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
                )
                .await?;
        }
        for object in &objects {
            admin.apply_object(object).await?;
        }
        // The authorizer learns of roles and bindings in order. Once those of a later user are in force, so are these.
        cluster.user([]).await?;
        cluster.user_in("default", []).await?;
        registrations.apply(&admin, None).await?;

        let text = |value: &Value| value.as_str().unwrap_or("default").to_owned();
        let account = objects.iter().find(|object| object["kind"] == "ServiceAccount");
        let account = account
            .map(|account| (text(&account["metadata"]["namespace"]), text(&account["metadata"]["name"])));
        let authority = Authority::new("test-webhook-ca")?;
        Ok(Self { cluster: cluster.clone(), account, registrations, balancer, authority })
    }

    /// The text of a kubeconfig for the manifests' first ServiceAccount, which has only the rights that they grant.
    /// As in a pod, the account's namespace is the default.
    pub async fn kubeconfig(&self) -> Result<String> {
        let (namespace, name) =
            self.account.as_ref().ok_or(Error::Unsupported("the manifests hold no ServiceAccount"))?;
        let token = Admin(self.cluster.client().await?).issue_token(namespace, name).await?;
        Ok(self.cluster.endpoint().kubeconfig_in(&token, namespace))
    }

    /// A new client that acts as that ServiceAccount.
    pub async fn client(&self) -> Result<Client> {
        access::client(&self.kubeconfig().await?).await
    }

    /// Makes a webhook server one of those behind the Service, as when its pod becomes ready. They take new connections in
    /// turn.
    pub fn add_endpoint(&self, address: SocketAddr) {
        self.balancer.add(address);
    }

    /// Sends no new connections to a server. Its open ones go on, as they do in a cluster.
    pub fn remove_endpoint(&self, address: SocketAddr) {
        self.balancer.remove(address);
    }

    /// Does what cert-manager would, for a server that makes no certificates of its own: issues one for the webhooks'
    /// Services and for loopback, and puts its CA into their configurations. Each call gives another of the same CA.
    pub async fn issue_certificate(&self) -> Result<CertifiedKey> {
        let bundle =
            json!(k8s_openapi::ByteString(self.authority.certified_key().certificate_pem.into_bytes()));
        self.registrations.apply(&Admin(self.cluster.client().await?), Some(&bundle)).await?;
        self.authority.issue_server("webhook", self.registrations.service_hosts())
    }
}

impl fmt::Debug for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Installation").field("account", &self.account).finish_non_exhaustive()
    }
}
