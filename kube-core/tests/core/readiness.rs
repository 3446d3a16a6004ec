use kube_core::readiness::{self, Verdict::*};
use serde_json::{Value, json};

fn with(type_: &str, status: &str, reason: &str) -> Value {
    json!({ "conditions": [{ "type": type_, "status": status, "reason": reason }] })
}

#[test]
fn each_kind_gets_its_verdict_in_plain_words() {
    let counts = |all: u32, updated: u32, available: u32| json!({ "replicas": all, "updatedReplicas": updated, "availableReplicas": available, "readyReplicas": available });
    let rolling = |updated: u32| json!({ "replicas": 3, "readyReplicas": 3, "updatedReplicas": updated, "currentRevision": "a", "updateRevision": "b" });
    let daemons = |available: u32| json!({ "observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": available });
    let crashing = json!({ "containerStatuses": [{ "name": "db", "state": { "waiting": { "reason": "CrashLoopBackOff" } } }] });
    let stale = json!({ "conditions": [{ "type": "Ready", "status": "True", "observedGeneration": 1 }] });
    let crd = "apiextensions.k8s.io/v1 CustomResourceDefinition";
    let cases = [
        ("apps/v1 Deployment", json!({}), InProgress, "0 of 3 replicas are available"),
        ("apps/v1 Deployment", counts(4, 1, 3), InProgress, "1 of 3 replicas are updated"),
        ("apps/v1 Deployment", counts(4, 3, 4), InProgress, "1 old replica has yet to stop"),
        ("apps/v1 Deployment", counts(3, 3, 3), Current, ""),
        ("apps/v1 Deployment", json!({ "observedGeneration": 1 }), InProgress, "its controller has not seen"),
        (
            "apps/v1 Deployment",
            with("Progressing", "False", "ProgressDeadlineExceeded"),
            Failed,
            "its rollout",
        ),
        (
            "apps/v1 ReplicaSet",
            with("ReplicaFailure", "True", "Quota"),
            InProgress,
            "its pods cannot be made: Quota",
        ),
        ("apps/v1 StatefulSet", counts(3, 3, 2), InProgress, "2 of 3 replicas are ready"),
        ("apps/v1 StatefulSet", rolling(2), InProgress, "2 of 3 replicas are updated"),
        ("apps/v1 StatefulSet", rolling(3), Current, ""),
        ("apps/v1 DaemonSet", json!({}), InProgress, "its controller has not seen it yet"),
        ("apps/v1 DaemonSet", daemons(1), InProgress, "1 of 2 pods are available"),
        ("apps/v1 DaemonSet", daemons(2), Current, ""),
        ("batch/v1 Job", json!({}), InProgress, "it has not started"),
        ("batch/v1 Job", json!({ "startTime": "2026-01-01T00:00:00Z" }), Current, ""),
        ("batch/v1 Job", with("Failed", "True", "BackoffLimitExceeded"), Failed, "it has failed: Backoff"),
        ("v1 Pod", with("PodScheduled", "False", "Unschedulable"), InProgress, "it has no node"),
        ("v1 Pod", crashing, Failed, "its container db keeps crashing"),
        ("v1 Pod", json!({ "phase": "Failed" }), Failed, "it has failed"),
        ("v1 Pod", with("Ready", "True", ""), Current, ""),
        ("v1 PersistentVolumeClaim", json!({ "phase": "Pending" }), InProgress, "it is not bound"),
        ("v1 ConfigMap", Value::Null, Current, ""),
        (crd, with("Established", "False", "Installing"), InProgress, "it is not established yet"),
        (crd, with("NamesAccepted", "False", "KindConflict"), Failed, "its names are not accepted"),
        (crd, with("Established", "True", ""), Current, ""),
        ("a.b/v1 Deployment", json!("any shape"), Current, ""),
        ("a.b/v1 Oven", with("Ready", "Unknown", "Heating"), InProgress, "it is not ready: Heating"),
        ("a.b/v1 Oven", stale, InProgress, "its controller has not seen"),
        ("a.b/v1 Oven", with("Reconciling", "True", ""), InProgress, "it is being reconciled"),
        ("a.b/v1 Oven", with("Stalled", "True", "NoGas"), Failed, "it is stalled: NoGas"),
    ];
    for (types, status, verdict, message) in cases {
        let (api_version, kind) = types.split_once(' ').unwrap();
        let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "generation": 2 }, "spec": { "replicas": 3 }, "status": status });
        let judged = readiness::of(&serde_json::from_value(object.clone()).unwrap());
        assert!(judged.verdict == verdict && judged.message.starts_with(message), "{object}: {judged:?}");

        object["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        assert_eq!(readiness::of(&serde_json::from_value(object).unwrap()).verdict, Terminating);
    }
}
