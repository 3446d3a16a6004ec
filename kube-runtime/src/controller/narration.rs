//! Tells what happens to each object between its runs, for the debug log and for `k8s-controller`'s explain page.

use std::{fmt, sync::Arc};

use kube_client::client::writes::{Outcome, Target, Verb};

use super::ReconcileReason;
use crate::object_ref::ObjectKey;

/// Hears of a controller's objects. It is called from the controller's task and from within runs, so it must be quick.
pub trait Listener: Send + Sync + 'static {
    /// Something has happened to the object of this namespace and name.
    fn hear(&self, cluster: &str, names: (Option<&str>, &str), happening: Happening<'_>);

    /// The controller no longer has this cluster.
    fn cluster_left(&self, cluster: &str);
}

/// What a [`Listener`] hears of. None of it holds an object's data.
#[derive(Clone, Copy, Debug)]
pub enum Happening<'a> {
    /// A run was asked for.
    Triggered(&'a ReconcileReason),
    /// A trigger leads to no run.
    Dropped(&'a ReconcileReason, DropCause),
    /// A write of a run has ended.
    Wrote(Verb, &'a Target, &'a Outcome),
    /// The object is gone, and what was planned for it is dropped.
    Deleted,
}

/// Why a trigger leads to no run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    /// An informer's or a stream's predicate rejected the change.
    Predicate,
    /// The change was the library's own write of a status or a finalizer.
    OwnWrite,
    /// The cache does not hold the object.
    NoObject,
    /// The trigger is for a cluster that the controller does not have, or for an object that none of them holds.
    NoCluster,
    /// The trigger lacks the namespace of a namespaced kind.
    NoNamespace,
    /// The object's bucket is not this replica's.
    NotOwned,
}

impl fmt::Display for DropCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Predicate => "a predicate filtered it out",
            Self::OwnWrite => "it was the controller's own write of the status or a finalizer",
            Self::NoObject => "the controller's cache holds no such object",
            Self::NoCluster => "no cluster of the controller holds such an object",
            Self::NotOwned => "this replica does not have the object's bucket",
            Self::NoNamespace => "it names no namespace, and the kind is namespaced",
        })
    }
}

pub(super) struct Narrator {
    pub(super) kind: String,
    pub(super) listener: Option<Arc<dyn Listener>>,
}

impl Narrator {
    pub(super) fn tell(&self, cluster: &str, names: ObjectKey<'_>, happening: Happening<'_>) {
        if let Happening::Dropped(trigger, cause) = happening {
            let (kind, (namespace, name)) = (&*self.kind, names);
            tracing::debug!(kind, namespace, name, cluster, %trigger, %cause, "dropped a trigger");
        }
        if let Some(listener) = &self.listener {
            listener.hear(cluster, names, happening);
        }
    }
}
