//! The status that a kubelet would report of a pod.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use super::behavior::Process;

/// More than a Job's default `backoffLimit`, so that one whose pods crash fails at once.
const RESTARTS_IN_A_CRASH_LOOP: u32 = 10;
/// That of a process which SIGTERM ends.
const TERMINATED: u8 = 143;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running { is_ready: bool },
    CrashLoop(u8),
    Ended(u8),
}

pub(super) fn has_ended(pod: &Value) -> bool {
    ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
}

/// A strategic merge patch of the status, or `None` if the pod shows all that already.
pub(super) fn next(pod: &Value, process: Process) -> Option<Value> {
    let (spec, before) = (&pod["spec"], &pod["status"]);
    let state = match (process, spec["restartPolicy"].as_str()) {
        _ if !pod["metadata"]["deletionTimestamp"].is_null() => State::Ended(TERMINATED),
        (Process::Runs { is_ready }, _) => State::Running { is_ready },
        (Process::Exits(code), Some("Never")) | (Process::Exits(code @ 0), Some("OnFailure")) => {
            State::Ended(code)
        }
        (Process::Exits(code), _) => State::CrashLoop(code),
    };
    let phase = match state {
        State::Running { .. } | State::CrashLoop(_) => "Running",
        State::Ended(0) => "Succeeded",
        State::Ended(_) => "Failed",
    };
    let condition_of =
        |kind: &Value| items(&before["conditions"]).find(|condition| condition["type"] == *kind);
    let is_open =
        |gate: &Value| condition_of(&gate["conditionType"]).is_some_and(|it| it["status"] == "True");
    let are_containers_ready = state == State::Running { is_ready: true };
    let is_ready = are_containers_ready && items(&spec["readinessGates"]).all(is_open);

    let now = json!(Time(Timestamp::now()));
    let conditions = [("Initialized", true), ("ContainersReady", are_containers_ready), ("Ready", is_ready)];
    let conditions = conditions.into_iter().filter_map(|(kind, holds)| {
        let status = if holds { "True" } else { "False" };
        let is_news = condition_of(&json!(kind)).is_none_or(|condition| condition["status"] != status);
        is_news.then(|| json!({ "type": kind, "status": status, "lastTransitionTime": now }))
    });
    let conditions: Vec<_> = conditions.collect();
    // With a time that stays the same, an unchanged container has an unchanged status.
    let started = if before["startTime"].is_null() { &now } else { &before["startTime"] };
    let status_of = |container: &Value, state| {
        let former = items(&before["containerStatuses"]).find(|status| status["name"] == container["name"]);
        container_status(container, state, started, former.and_then(|status| status["restartCount"].as_u64()))
    };
    let containers: Vec<_> =
        items(&spec["containers"]).map(|container| status_of(container, state)).collect();
    let summary =
        |status: &Value| [status["state"].clone(), status["ready"].clone(), status["image"].clone()];
    let is_same = containers.iter().map(summary).eq(items(&before["containerStatuses"]).map(summary));
    if is_same && conditions.is_empty() && before["phase"] == phase {
        return None;
    }

    let sidecar = if phase == "Running" { State::Running { is_ready: true } } else { State::Ended(0) };
    let of_init = |container: &Value| {
        status_of(container, if container["restartPolicy"] == "Always" { sidecar } else { State::Ended(0) })
    };
    Some(json!({
        "phase": phase,
        "startTime": started,
        "conditions": conditions,
        "containerStatuses": containers,
        "initContainerStatuses": Vec::from_iter(items(&spec["initContainers"]).map(of_init)),
    }))
}

fn container_status(container: &Value, state: State, started: &Value, restarts: Option<u64>) -> Value {
    let terminated = |code: u8| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({ "terminated": { "exitCode": code, "reason": reason, "startedAt": started, "finishedAt": started } })
    };
    let mut status = json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": state == State::Running { is_ready: true },
        "started": matches!(state, State::Running { .. }),
        "restartCount": restarts.unwrap_or(0),
    });
    match state {
        State::Running { .. } => status["state"] = json!({ "running": { "startedAt": started } }),
        State::Ended(code) => status["state"] = terminated(code),
        State::CrashLoop(code) => {
            status["state"] = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
            status["lastState"] = terminated(code);
            status["restartCount"] = json!(RESTARTS_IN_A_CRASH_LOOP);
        }
    }
    status
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
