//! Kubernetes' other kinds that have a rule of their own.

use serde_json::Value;

use super::{Check, condition, explained, failed, in_progress};

pub(super) fn job(spec: &Value, status: &Value) -> Check {
    if let Some(failure) = condition(status, "Failed", "True") {
        return failed(explained("it has failed", failure));
    }
    let has_begun = !status["startTime"].is_null() || condition(status, "Complete", "True").is_some();
    if has_begun || spec["suspend"] == true { Ok(()) } else { in_progress("it has not started") }
}

pub(super) fn pod(status: &Value) -> Check {
    if status["phase"] == "Failed" {
        return failed(explained("it has failed", status));
    }
    if status["phase"] == "Succeeded" || condition(status, "Ready", "True").is_some() {
        return Ok(());
    }
    if let Some(unscheduled) = condition(status, "PodScheduled", "False") {
        return in_progress(explained("it has no node", unscheduled));
    }
    let lists = [&status["initContainerStatuses"], &status["containerStatuses"]];
    for container in lists.into_iter().filter_map(Value::as_array).flatten() {
        if container["state"]["waiting"]["reason"] == "CrashLoopBackOff" {
            let name = container["name"].as_str().unwrap_or_default();
            return failed(format!("its container {name} keeps crashing"));
        }
    }
    in_progress(if status["phase"] == "Running" { "it runs, and is not ready" } else { "it has not started" })
}

pub(super) fn claim(status: &Value) -> Check {
    if status["phase"] == "Bound" { Ok(()) } else { in_progress("it is not bound to a volume") }
}

pub(super) fn service(spec: &Value) -> Check {
    let has_address = spec["clusterIP"].as_str().is_some_and(|address| !address.is_empty());
    if spec["type"] == "LoadBalancer" && !has_address { in_progress("it has no cluster IP") } else { Ok(()) }
}

pub(super) fn definition(status: &Value) -> Check {
    if let Some(clash) = condition(status, "NamesAccepted", "False") {
        return failed(explained("its names are not accepted", clash));
    }
    if condition(status, "Established", "True").is_some() {
        return Ok(());
    }
    match condition(status, "Established", "False") {
        Some(refusal) if refusal["reason"] != "Installing" => {
            failed(explained("it cannot be established", refusal))
        }
        _ => in_progress("it is not established yet"),
    }
}
