//! The kinds that run a number of pods. The server leaves out a count that is 0.

use serde_json::Value;

use super::{Check, condition, explained, failed, in_progress};

pub(super) fn deployment(spec: &Value, status: &Value) -> Check {
    if let Some(stuck) = condition(status, "Progressing", "False")
        && stuck["reason"] == "ProgressDeadlineExceeded"
    {
        return failed(explained("its rollout has passed its deadline", stuck));
    }
    let wanted = replicas(spec);
    check_pods_can_be_made(status)?;
    check_count(status, "availableReplicas", wanted, "replicas are available")?;
    check_count(status, "updatedReplicas", wanted, "replicas are updated")?;
    check_none_too_many(status, wanted)?;
    if let Some(unavailable) = condition(status, "Available", "False") {
        return in_progress(explained("it is not available", unavailable));
    }
    Ok(())
}

pub(super) fn stateful_set(spec: &Value, status: &Value) -> Check {
    let strategy = &spec["updateStrategy"];
    // Its pods change only when someone deletes them.
    if strategy["type"] == "OnDelete" {
        return Ok(());
    }
    let wanted = replicas(spec);
    check_count(status, "readyReplicas", wanted, "replicas are ready")?;
    check_none_too_many(status, wanted)?;
    let held_back = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
    if held_back == 0 && status["currentRevision"] == status["updateRevision"] {
        return Ok(());
    }
    check_count(status, "updatedReplicas", wanted.saturating_sub(held_back), "replicas are updated")
}

pub(super) fn daemon_set(status: &Value) -> Check {
    // Until then, its count of nodes is 0 and says nothing.
    if status["observedGeneration"].is_null() {
        return in_progress("its controller has not seen it yet");
    }
    let wanted = count(status, "desiredNumberScheduled");
    check_count(status, "numberAvailable", wanted, "pods are available")?;
    check_count(status, "updatedNumberScheduled", wanted, "pods are updated")
}

pub(super) fn replica_set(spec: &Value, status: &Value) -> Check {
    check_pods_can_be_made(status)?;
    check_count(status, "availableReplicas", replicas(spec), "replicas are available")?;
    check_none_too_many(status, replicas(spec))
}

fn replicas(spec: &Value) -> i64 {
    spec["replicas"].as_i64().unwrap_or(1)
}

fn count(status: &Value, field: &str) -> i64 {
    status[field].as_i64().unwrap_or(0)
}

fn check_count(status: &Value, field: &str, wanted: i64, what: &str) -> Check {
    let reached = count(status, field);
    if reached < wanted { in_progress(format!("{reached} of {wanted} {what}")) } else { Ok(()) }
}

fn check_none_too_many(status: &Value, wanted: i64) -> Check {
    match count(status, "replicas").saturating_sub(wanted) {
        ..=0 => Ok(()),
        1 => in_progress("1 old replica has yet to stop"),
        extra => in_progress(format!("{extra} old replicas have yet to stop")),
    }
}

fn check_pods_can_be_made(status: &Value) -> Check {
    match condition(status, "ReplicaFailure", "True") {
        Some(failure) => in_progress(explained("its pods cannot be made", failure)),
        None => Ok(()),
    }
}
