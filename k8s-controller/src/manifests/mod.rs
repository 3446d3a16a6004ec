//! The objects that install an operator, made from its [`Manager`].
//!
//! ```
//! use k8s_controller::{LeaderElection, Manager, manifests::offline_client};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let election = LeaderElection::new(offline_client("backups-system"), "backups-system", "backups", "unused");
//! let manager = Manager::new("backups").leader_election(election).serve("0.0.0.0:8080".parse()?);
//! // `add` each controller, then:
//! let manifests = manager.manifests("backups-system", "example.com/backups:1.0", ["run"])?;
//! print!("{}", manifests.to_yaml()?);
//! # Ok(()) }
//! ```

mod chart;
mod rbac;
mod template;
mod uninstall;
mod workload;

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use k8s_openapi::api::apps::v1::Deployment;
use kube_client::{Client, core::DynamicObject};
use serde::Serialize;

pub use self::chart::RELEASE_NAMESPACE;
pub(crate) use self::workload::{WebhookPort, Workload};
#[cfg(doc)]
use crate::Manager;
use crate::permissions::{Finalizer, Need};

/// Why manifests cannot be made, or uninstalled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name cannot be that of a Kubernetes object.
    #[error("the {what} {name:?} must be up to 63 lower-case letters, digits and inner hyphens")]
    #[non_exhaustive]
    InvalidName {
        /// What it is the name of.
        what: &'static str,
        /// The name.
        name: String,
    },
    /// The image is empty, or holds a space.
    #[error("{0:?} is no name of an image")]
    InvalidImage(String),
    /// A server listens where neither the kubelet nor a Service could reach it.
    #[error("nothing outside the pod can reach {0}; listen on a fixed port of 0.0.0.0 or [::]")]
    Unreachable(SocketAddr),
    /// The webhooks' Service is in another namespace than the pods.
    #[error("the webhook server was given the namespace {webhooks}, but the Deployment {deployment}")]
    #[non_exhaustive]
    NamespaceMismatch {
        /// That of the webhook server.
        webhooks: String,
        /// That of the Deployment.
        deployment: String,
    },
    /// The webhook server's settings are invalid.
    #[error(transparent)]
    Webhooks(Box<dyn std::error::Error + Send + Sync>),
    /// An object cannot be written as JSON or YAML.
    #[error("cannot serialize a manifest")]
    Serialize(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A request of an uninstall has failed.
    #[error("cannot {step}: {error}")]
    #[non_exhaustive]
    Uninstall {
        /// What it was for.
        step: String,
        /// The cause.
        error: Box<kube_client::Error>,
    },
    /// An uninstall could not free a CRD of its conversion webhook.
    #[error("cannot end the conversion of {crd}: {source}")]
    #[non_exhaustive]
    Conversion {
        /// The CRD's name.
        crd: String,
        /// The cause.
        source: crate::storage::Error,
    },
    /// The manifests for a chart were made for this namespace.
    #[error("a chart needs manifests for `RELEASE_NAMESPACE`, and these are for the namespace {0}")]
    FixedNamespace(String),
    /// Helm takes only semantic versions.
    #[error("{0:?} is no version of a chart: give one such as 1.4.0")]
    InvalidVersion(String),
    /// The chart's folder holds something else.
    #[error("{} is neither empty nor a chart that was generated, so nothing was written", .0.display())]
    FolderInUse(PathBuf),
    /// A file of a chart cannot be written.
    #[error("cannot write {}", path.display())]
    #[non_exhaustive]
    File {
        /// The file or its folder.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The operator's pods have outlasted their Deployment by this long.
    #[error("the operator's pods still run after {0:?}, so its finalizers were not removed")]
    StillRunning(Duration),
}

/// All that an operator needs in a cluster, but for its namespace, which may hold other things too. Edit it before you print or apply it.
///
#[doc = include_str!("manifests.md")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manifests {
    /// The ServiceAccount with its roles and bindings, the webhooks' Service, the CRDs and the webhook
    /// configurations, in the order in which to apply them.
    pub objects: Vec<DynamicObject>,
    /// The operator itself, which comes last.
    pub deployment: Deployment,
    finalizers: Vec<Finalizer>,
    /// Whether two replicas may run at once.
    is_replicated: bool,
}

impl Manifests {
    /// `others` are the CRDs and the webhook configurations.
    pub(crate) fn new(
        workload: &Workload<'_>,
        needs: &[Need],
        others: Vec<DynamicObject>,
        finalizers: Vec<Finalizer>,
    ) -> Result<Self, Error> {
        workload.validate()?;
        let Workload { namespace, name, .. } = *workload;
        let mut objects = rbac::objects(namespace, name, needs)?;
        objects.extend(workload.service().as_ref().map(erase).transpose()?);
        objects.extend(others);
        Ok(Self {
            objects,
            deployment: workload.deployment(),
            finalizers,
            is_replicated: workload.is_replicated,
        })
    }

    /// One document for each object, for `kubectl apply --server-side --force-conflicts -f -`.
    ///
    /// # Errors
    ///
    /// If an object that was edited cannot be serialized.
    pub fn to_yaml(&self) -> Result<String, Error> {
        yaml(self.objects.iter().chain([&erase(&self.deployment)?]))
    }

    /// The same without the CRDs, whose deletion would delete every custom resource, for `kubectl delete -f -`.
    ///
    /// That is all of [`uninstall`](Self::uninstall) for an operator that has no finalizer and converts no CRD.
    ///
    /// # Errors
    ///
    /// If an object that was edited cannot be serialized.
    pub fn to_uninstall_yaml(&self) -> Result<String, Error> {
        let deployment = erase(&self.deployment)?;
        yaml(self.objects.iter().filter(|object| !is_crd(object)).chain([&deployment]).rev())
    }
}

pub(crate) fn yaml(objects: impl Iterator<Item: Serialize>) -> Result<String, Error> {
    let documents: Result<Vec<String>, _> = objects.map(|object| serde_saphyr::to_string(&object)).collect();
    Ok(documents.map_err(|error| Error::Serialize(error.into()))?.join("---\n"))
}

fn kind_of(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

fn is_crd(object: &DynamicObject) -> bool {
    kind_of(object) == "CustomResourceDefinition"
}

/// A client that reaches nothing, with which to build a manager only for its manifests. Every request fails, and
/// informers make none.
///
/// `namespace` is its default namespace. Give it the one of the manifests, which is the default in the pod too.
pub fn offline_client(namespace: &str) -> Client {
    Client::offline(namespace)
}

/// The name of an object outside the operator's namespace. Installations in two namespaces do not share it.
pub(crate) fn qualified_name(namespace: &str, name: &str) -> String {
    format!("{name}.{namespace}")
}

pub(crate) fn is_dns_label(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}

pub(crate) fn erase(object: &impl Serialize) -> Result<DynamicObject, Error> {
    serde_json::to_value(object)
        .and_then(serde_json::from_value)
        .map_err(|error| Error::Serialize(error.into()))
}
