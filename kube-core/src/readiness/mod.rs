//! Whether an object has reached the state that its spec asks for, by the kstatus convention.
//!
//! ```
//! use kube_core::readiness::{self, Verdict};
//!
//! let deployment = serde_json::from_value(serde_json::json!({
//!     "apiVersion": "apps/v1",
//!     "kind": "Deployment",
//!     "spec": { "replicas": 3 },
//!     "status": { "replicas": 3, "updatedReplicas": 3, "availableReplicas": 1 },
//! }))?;
//! let readiness = readiness::of(&deployment);
//! assert_eq!(readiness.verdict, Verdict::InProgress);
//! assert_eq!(readiness.message, "1 of 3 replicas are available");
//! # Ok::<(), serde_json::Error>(())
//! ```

mod builtin;
mod workloads;

use serde_json::Value;

use crate::DynamicObject;

/// How an object stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// It is as its spec asks. That is also so for a kind that has no status, and for a Job that runs.
    Current,
    /// Its controller is at work on it.
    InProgress,
    /// Its controller has met an error, or has given up.
    Failed,
    /// It is being deleted.
    Terminating,
}

/// A verdict, and its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Readiness {
    /// How the object stands.
    pub verdict: Verdict,
    /// What is waited for, or what went wrong. It is empty for an object that is current.
    pub message: String,
}

/// Judges an object as the server gave it.
///
/// One that is being deleted, whose `status.observedGeneration` is behind, or that has the condition `Reconciling` or
/// `Stalled`, is not current. Beyond that, Kubernetes' own kinds have a rule each, and any other kind is current unless
/// it has a condition `Ready` that does not hold.
///
/// It differs from kstatus for two kinds of pods. One that has failed is failed, and not current. One that cannot be
/// scheduled stays in progress, since a node may yet be added.
///
/// | Kind | Is current when |
/// | --- | --- |
/// | Deployment, StatefulSet, DaemonSet, ReplicaSet | All its pods are updated and available |
/// | Job | It has started, and has not failed |
/// | Pod | It is ready, or has succeeded |
/// | PersistentVolumeClaim; CRD | It is bound; it is established |
pub fn of(object: &DynamicObject) -> Readiness {
    match check(object) {
        Ok(()) => Readiness { verdict: Verdict::Current, message: String::new() },
        Err(unready) => unready,
    }
}

/// `Ok` stands for current, so that a rule is a series of checks with `?`.
type Check = Result<(), Readiness>;

fn check(object: &DynamicObject) -> Check {
    if object.metadata.deletion_timestamp.is_some() {
        return Err(Readiness { verdict: Verdict::Terminating, message: "it is being deleted".to_owned() });
    }
    let (spec, status) = (&object.data["spec"], &object.data["status"]);
    check_generation(object, status)?;
    if let Some(stalled) = condition(status, "Stalled", "True") {
        return failed(explained("it is stalled", stalled));
    }
    if let Some(reconciling) = condition(status, "Reconciling", "True") {
        return in_progress(explained("it is being reconciled", reconciling));
    }

    let (api_version, kind) =
        object.types.as_ref().map_or(("", ""), |types| (&*types.api_version, &*types.kind));
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    match (group, kind) {
        ("apps", "Deployment") => workloads::deployment(spec, status),
        ("apps", "StatefulSet") => workloads::stateful_set(spec, status),
        ("apps", "DaemonSet") => workloads::daemon_set(status),
        ("apps", "ReplicaSet") => workloads::replica_set(spec, status),
        ("batch", "Job") => builtin::job(spec, status),
        ("", "Pod") => builtin::pod(status),
        ("", "PersistentVolumeClaim") => builtin::claim(status),
        ("", "Service") => builtin::service(spec),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => builtin::definition(status),
        _ => check_ready_condition(object, status),
    }
}

/// `report` is a status or a condition.
fn check_generation(object: &DynamicObject, report: &Value) -> Check {
    match (object.metadata.generation, report["observedGeneration"].as_i64()) {
        (Some(latest), Some(observed)) if observed != latest => {
            in_progress("its controller has not seen the latest change")
        }
        _ => Ok(()),
    }
}

fn check_ready_condition(object: &DynamicObject, status: &Value) -> Check {
    let Some(ready) = conditions(status).find(|condition| condition["type"] == "Ready") else {
        return Ok(());
    };
    check_generation(object, ready)?;
    if ready["status"] == "True" { Ok(()) } else { in_progress(explained("it is not ready", ready)) }
}

fn in_progress(message: impl Into<String>) -> Check {
    Err(Readiness { verdict: Verdict::InProgress, message: message.into() })
}

fn failed(message: impl Into<String>) -> Check {
    Err(Readiness { verdict: Verdict::Failed, message: message.into() })
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

fn condition<'a>(status: &'a Value, type_: &str, holds: &str) -> Option<&'a Value> {
    conditions(status).find(|condition| condition["type"] == type_ && condition["status"] == holds)
}

/// `summary`, and after it the message of a condition, or else its reason.
fn explained(summary: &str, condition: &Value) -> String {
    let mut details = ["message", "reason"].into_iter().filter_map(|field| condition[field].as_str());
    match details.find(|detail| !detail.is_empty()) {
        Some(detail) => format!("{summary}: {detail}"),
        None => summary.to_owned(),
    }
}
