use std::fmt;

use kube_client::core::{ApiResource, DynamicObject, Status, error_chain::ErrorChain};

use crate::{
    clusters::{Cluster, LookupError},
    object::ObjectRef,
    watch::health::WatchHealth,
};

/// Why an operation of a [`Pass`](super::Pass) failed. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A request failed.
    #[error("cannot {verb} {it}: {}{}", advice(error), ErrorChain(&**error), it = ObjectName::of(object))]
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
    #[error("{it} exists and does not belong to this {owner_kind}{reason}", it = ObjectName::of(child))]
    #[non_exhaustive]
    Foreign {
        /// The object that has the name.
        child: Box<ObjectRef<DynamicObject>>,
        /// The kind of the reconciled object.
        owner_kind: String,
        /// More on that for people, if there is more to say.
        reason: &'static str,
    },
    /// The program asks for something else than before, which the server would accept as a new object, but in no update.
    /// [`recreating`](super::Children::recreating) replaces such a child.
    #[error("an immutable field of {it} would change, so it has to be recreated: {status}", it = ObjectName::of(child))]
    #[non_exhaustive]
    Immutable {
        /// The child, which is unchanged.
        child: Box<ObjectRef<DynamicObject>>,
        /// The server's refusal, which names the field.
        status: Box<Status>,
    },
    /// A child was deleted to be recreated, the server refused the new one, and the former one was put back.
    #[error("{it} cannot be recreated, so it was put back as it was: {status}", it = ObjectName::of(child))]
    #[non_exhaustive]
    NotReplaced {
        /// The child.
        child: Box<ObjectRef<DynamicObject>>,
        /// The server's refusal of the new one.
        status: Box<Status>,
    },
    /// Someone has deleted a child of [`create_once`](super::Children::create_once). Another would have other data.
    #[error(
        "{it} was made once and has been deleted. Restore it, or to have a new one made, remove the key {key_id} \
         from the owner's annotation {record}", it = ObjectName::of(child))]
    #[non_exhaustive]
    Lost {
        /// The child.
        child: Box<ObjectRef<DynamicObject>>,
        /// What stands for its key in the owner's record.
        key_id: String,
        /// The annotation that holds that record.
        record: String,
    },
    /// A Job of [`create_once`](super::Children::create_once) has gone, and was never seen to end. It does not run
    /// again. To [`run_job`](super::Children::run_job), that is a state and no error.
    #[error("{it} was started once and has gone, and how it ended is unknown", it = ObjectName::of(child))]
    #[non_exhaustive]
    JobUnseen {
        /// The Job.
        child: Box<ObjectRef<DynamicObject>>,
    },
    /// The name that `create_once` was given is that of another key's child, which was left alone.
    #[error(
        "{it} was made for another key: give each key a name of its own, or none, or delete that child first", it = ObjectName::of(child))]
    #[non_exhaustive]
    NameOfOtherKey {
        /// The other key's child.
        child: Box<ObjectRef<DynamicObject>>,
    },
    /// Objects of other names have the key of a child that does not exist. They have no mark, so each may be that child
    /// or a copy of it.
    #[error(
        "{it} is not made, because {} may be that child under another name. Rename it, or remove its label \
         kube-runtime/key",
        candidates.join(" or "), it = ObjectName::of(child))]
    #[non_exhaustive]
    Ambiguous {
        /// The child that was asked for.
        child: Box<ObjectRef<DynamicObject>>,
        /// The names of those objects.
        candidates: Vec<String>,
    },
    /// The owner has no room to remember another key of `create_once`, so the child was not made.
    #[error(
        "{it} remembers {limit} keys of `create_once`, and has no room for another: `forget` the old ones", it = ObjectName::of(owner))]
    #[non_exhaustive]
    RecordFull {
        /// The reconciled object.
        owner: Box<ObjectRef<DynamicObject>>,
        /// How many keys it has room for.
        limit: usize,
    },
    /// The child is being deleted. When it has gone, its owner is reconciled and can make it again.
    #[error("{it} is being deleted, and cannot be made again until it has gone", it = ObjectName::of(child))]
    #[non_exhaustive]
    Terminating {
        /// The child.
        child: Box<ObjectRef<DynamicObject>>,
    },
    /// The reconciled object or its namespace is being deleted or has gone, so no child is made or adopted. A pass that
    /// fails with this is not reported as a failure, and is not retried.
    #[error("{it} is being deleted, and cannot take on this child", it = ObjectName::of(owner))]
    #[non_exhaustive]
    OwnerDeleted {
        /// The reconciled object.
        owner: Box<ObjectRef<DynamicObject>>,
    },
    /// A view [within one namespace](super::Children::within_namespace) was given a child elsewhere.
    #[error(
        "{it} is {}, and only objects in namespace {namespace} are allowed",
        if child.namespace.is_some() { "in another namespace" } else { "cluster-scoped" },
        it = ObjectName::of(child)
    )]
    #[non_exhaustive]
    OutsideNamespace {
        /// The child, which was not written.
        child: Box<ObjectRef<DynamicObject>>,
        /// The view's namespace.
        namespace: String,
    },
    /// The server does not serve a kind in this version, or is deleting its CRD.
    #[error("the server does not serve the kind {kind} in {api_version}. Is its CRD installed?")]
    #[non_exhaustive]
    NotServed {
        /// Such as `ServiceMonitor`.
        kind: String,
        /// Its group and version.
        api_version: String,
    },
    /// The server could not be asked which kinds it serves.
    #[error("cannot discover the kinds of {group}: {}", ErrorChain(&**error))]
    #[non_exhaustive]
    Discovery {
        /// The group, perhaps with a version.
        group: String,
        /// What went wrong.
        error: Box<kube_client::Error>,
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
    #[error("{it}: {problem}", it = ObjectName::of(object))]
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
             `{declaration}::<{kind}>()` or `{declaration}_any()`, or with `{declaration}_informer` for places that the controller does not watch"
        ))
    }

    /// The server's answer, if it refused a request.
    pub fn status(&self) -> Option<&Status> {
        let Self::Request { error, .. } = self else { return None };
        error.status()
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.status().is_some_and(Status::is_forbidden)
    }

    /// Whether the object was made, changed or deleted since the write was planned.
    pub(super) fn is_lost_race(&self) -> bool {
        self.status().is_some_and(|status| status.is_lost_race() || status.is_not_found())
    }
}

/// What to do about a refusal whose own words do not say that.
fn advice(error: &kube_client::Error) -> &'static str {
    let kube_client::Error::Api(status) = error else { return "" };
    let is_binding = status.details.as_ref().is_some_and(|details| details.kind.ends_with("bindings"));
    if status.message.contains("duplicate entries for key") {
        "a list in it has the same item twice: "
    } else if !status.is_forbidden() || !status.message.contains("attempting to grant RBAC permissions") {
        ""
    } else if is_binding {
        "the controller needs the verb `bind` on the role, or else all the permissions that the role grants: "
    } else {
        "the controller needs the verb `escalate` on such roles, or else all the permissions that this one grants: "
    }
}

/// An object as people name it: `Deployment web in namespace shop`.
pub(crate) struct ObjectName<'a> {
    pub(crate) kind: &'a str,
    /// `*` stands for all objects of the kind.
    pub(crate) name: &'a str,
    pub(crate) namespace: Option<&'a str>,
}

impl<'a> ObjectName<'a> {
    pub(super) fn of(object: &'a ObjectRef<DynamicObject>) -> Self {
        Self { kind: &object.dyntype.kind, name: &object.name, namespace: object.namespace.as_deref() }
    }
}

impl fmt::Display for ObjectName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, namespace } = self;
        if name.starts_with('*') {
            write!(f, "the objects of kind {kind}")?;
        } else {
            write!(f, "{kind} {name}")?;
        }
        match namespace {
            Some(namespace) => write!(f, " in namespace {namespace}"),
            None => Ok(()),
        }
    }
}

struct ByCluster<'a>(&'a [(String, Error)]);

impl fmt::Display for ByCluster<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(cluster, error)| format!("{cluster}: {error}")).collect();
        f.write_str(&lines.join("; "))
    }
}
