//! What observers are told. A record borrows from its pass, so copy what is to be kept.

use std::{fmt, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;

use super::{ControllerEvent, ReconcileReason};
use crate::{clusters::Cluster, events::Event};

/// What a pass was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Adding the finalizer. Neither `apply` nor `cleanup` ran.
    Init,
    /// Running `apply`.
    Apply,
    /// Running `cleanup`, and removing the finalizer.
    Cleanup,
    /// The object is being deleted, and there is no cleanup to run.
    Delete,
}

impl Phase {
    /// The stable label: `init`, `apply`, `cleanup` or `delete`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Apply => "apply",
            Self::Cleanup => "cleanup",
            Self::Delete => "delete",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a pass or a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// Its work is done.
    Completed,
    /// It asked to run again.
    Waiting,
    /// The reconciler said that there was nothing to do, or the object turned out to be on its way out.
    Skipped,
    /// It returned an error. A pass also fails by a panic or a timeout.
    Failed,
    /// A pass was cancelled, or a step was dropped unfinished.
    Abandoned,
}

impl Outcome {
    /// The stable label: `completed`, `waiting`, `skipped`, `failed` or `abandoned`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Waiting => "waiting",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Abandoned => "abandoned",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One pass over one object.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReconcileRecord<'a> {
    /// The controller's name.
    pub controller: &'a str,
    /// The object's kind.
    pub kind: &'a str,
    /// The object's namespace, unless it is cluster-scoped.
    pub namespace: Option<&'a str>,
    /// The object's name.
    pub name: &'a str,
    /// The object's cluster: `default`, unless the controller runs from an informer over named clusters.
    pub cluster: &'a str,
    /// What triggered the pass.
    pub reasons: &'a [ReconcileReason],
    /// What the pass was for.
    pub phase: Phase,
    /// How it ended.
    pub outcome: Outcome,
    /// How long it took, with the writes of the finalizer and without publishing a failure Event.
    pub duration: Duration,
    /// Why it failed, with all causes. The text may quote an object's data.
    pub error: Option<&'a str>,
    /// Whether that was a lost race, which is part of normal operation until it keeps repeating.
    pub is_routine_failure: bool,
}

/// One [`Step`](crate::pass::Step) of a pass.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StepRecord<'a> {
    /// The name of the controller that ran the pass.
    pub controller: &'a str,
    /// The kind of the pass's object.
    pub kind: &'a str,
    /// Its namespace.
    pub namespace: Option<&'a str>,
    /// Its name.
    pub name: &'a str,
    /// Its cluster.
    pub cluster: &'a str,
    /// The step's name.
    pub step: &'static str,
    /// How the step ended.
    pub outcome: Outcome,
    /// The time from its start to its end.
    pub duration: Duration,
}

/// Something that has happened to one object, between its passes or within one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ObjectRecord<'a> {
    /// The controller's name.
    pub controller: &'a str,
    /// The object's cluster.
    pub cluster: &'a str,
    /// Its namespace.
    pub namespace: Option<&'a str>,
    /// Its name.
    pub name: &'a str,
    /// What has happened.
    pub event: ControllerEvent<'a>,
}

/// A Kubernetes Event that a pass has about its object.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EventRecord<'a> {
    /// The controller's name.
    pub controller: &'a str,
    /// The object's cluster.
    pub cluster: &'a Cluster,
    /// The object.
    pub regarding: &'a ObjectReference,
    /// The Event.
    pub event: &'a Event,
}
