use std::fmt;

use kube_client::core::{ApiResource, DynamicObject, Status, error_chain::ErrorChain};

use crate::{Cluster, WatchHealth, clusters::LookupError, object_ref::ObjectRef};

/// Why an operation of a [`Pass`](super::Pass) failed. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A request failed.
    #[error("cannot {verb} {object}: {}", ErrorChain(&**error))]
    #[non_exhaustive]
    Request {
        /// What was tried, such as `apply`. It is for people, and its wording may change.
        verb: &'static str,
        /// The object concerned.
        object: Box<ObjectRef<DynamicObject>>,
        /// What went wrong.
        error: Box<kube_client::Error>,
    },
    /// The name of a child is taken by an object that is not the owner's. That object was left alone.
    #[error("{child} exists and does not belong to this {owner_kind}")]
    #[non_exhaustive]
    Foreign {
        /// The object that has the name.
        child: Box<ObjectRef<DynamicObject>>,
        /// The kind of the reconciled object.
        owner_kind: String,
    },
    /// The server would accept the child as a new object, but not as an update.
    /// [`recreating`](super::Children::recreating) replaces such a child.
    #[error("an immutable field of {child} would change, so it has to be recreated: {status}")]
    #[non_exhaustive]
    Immutable {
        /// The child, which is unchanged.
        child: Box<ObjectRef<DynamicObject>>,
        /// The server's refusal, which names the field.
        status: Box<Status>,
    },
    /// The child is being deleted. When it has gone, its owner is reconciled and can make it again.
    #[error("{child} is being deleted, and cannot be made again until it has gone")]
    #[non_exhaustive]
    Terminating {
        /// The child.
        child: Box<ObjectRef<DynamicObject>>,
    },
    /// The reconciled object is being deleted or has gone, so it cannot take on a child that it would have to remove or
    /// has let go of.
    #[error("{owner} is being deleted, and cannot take on this child")]
    #[non_exhaustive]
    OwnerDeleted {
        /// The reconciled object.
        owner: Box<ObjectRef<DynamicObject>>,
    },
    /// The metadata of a declared kind has not been listed, or is older than earlier writes.
    #[error("the cache is not up to date: {0}")]
    NotSynced(Box<WatchHealth>),
    /// A cluster that may hold children cannot be reached.
    #[error(transparent)]
    Cluster(LookupError),
    /// Children could not be removed in some clusters. All others were pruned.
    #[error("{}", ByCluster(failures))]
    #[non_exhaustive]
    Prune {
        /// The name of each such cluster, with its error.
        failures: Vec<(String, Error)>,
    },
    /// An object does not fit its Rust type, keeps changing, or was not stored as it was sent.
    #[error("{object}: {problem}")]
    #[non_exhaustive]
    Object {
        /// The object concerned.
        object: Box<ObjectRef<DynamicObject>>,
        /// What is wrong with it.
        problem: String,
    },
    /// The program lacks something, such as the declaration of a kind. The text says what to add.
    #[error("{0}")]
    Usage(String),
}

impl Error {
    /// No watch covers a place. `declaration` is the controller's method that adds one.
    pub(super) fn not_declared(
        kind: &ApiResource,
        cluster: &Cluster,
        namespace: Option<&str>,
        declaration: &str,
    ) -> Self {
        if !cluster.is_engaged() {
            return Self::Cluster(LookupError::Gone { name: cluster.name().to_owned() });
        }
        let (kind, cluster) = (&kind.kind, cluster.name());
        let namespace = namespace.map(|name| format!("namespace {name} of ")).unwrap_or_default();
        Self::Usage(format!(
            "{kind} is not watched in {namespace}cluster {cluster}: declare it on the controller with \
             `{declaration}::<{kind}>()`, or with `{declaration}_informer` for places that the controller does not watch"
        ))
    }

    /// The server's answer, if it refused a request.
    pub fn status(&self) -> Option<&Status> {
        let Self::Request { error, .. } = self else { return None };
        match &**error {
            kube_client::Error::Api(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the object was made, changed or deleted since the write was planned.
    pub(super) fn is_lost_race(&self) -> bool {
        self.status().is_some_and(|status| status.code == 409 || status.is_not_found())
    }
}

struct ByCluster<'a>(&'a [(String, Error)]);

impl fmt::Display for ByCluster<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(cluster, error)| format!("{cluster}: {error}")).collect();
        f.write_str(&lines.join("; "))
    }
}
