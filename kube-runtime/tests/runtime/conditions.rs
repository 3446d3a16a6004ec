//! The conditions of `wait`, beside kubectl's verdict on the same object.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use kube_client::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use kube_runtime::wait::{Condition, conditions::is_deployment_completed};
use kube_testkit::ControlPlane;
use serde_json::{Value, json};

fn deployment() -> Result<Deployment> {
    let labels = json!({"app": "web"});
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": pod});
    Ok(serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec}))?)
}

/// The test's control plane has no deployment controller, so the test writes what one would.
fn status(generation: Option<i64>, [total, updated, available]: [i32; 3], reason: Option<&str>) -> Value {
    let progress = reason.map(|reason| json!([{"type": "Progressing", "status": "True", "reason": reason}]));
    json!({"status": {
        "observedGeneration": generation,
        "replicas": total,
        "updatedReplicas": updated,
        "readyReplicas": available,
        "availableReplicas": available,
        "conditions": progress,
    }})
}

#[tokio::test]
async fn a_deployment_is_completed_when_kubectl_rollout_status_says_so() -> Result<()> {
    let cluster = ControlPlane::shared_local().await?;
    let namespace = cluster.namespace().await?;
    let deployments = Api::<Deployment>::namespaced(cluster.client().await?, &namespace);
    deployments.create(&PostParams::default(), &deployment()?).await?;
    let params = PatchParams::default();

    // Scaling starts no new rollout, so the reason stays that of the finished one.
    let finished = Some("NewReplicaSetAvailable");
    for (situation, desired, counts, reason, expected) in [
        ("scaled to zero", 0, [0, 0, 0], finished, true),
        ("scaled up, with no pod yet", 3, [0, 0, 0], finished, false),
        ("a pod is not available", 3, [3, 3, 2], finished, false),
        ("all pods are available", 3, [3, 3, 3], finished, true),
        ("an old pod is left", 3, [4, 3, 4], finished, false),
        ("past the deadline", 3, [3, 3, 3], Some("ProgressDeadlineExceeded"), false),
        ("paused when complete", 3, [3, 3, 3], Some("DeploymentPaused"), true),
        ("no deadline, so no condition", 3, [3, 3, 3], None, true),
    ] {
        let scale = Patch::Merge(json!({"spec": {"replicas": desired}}));
        let generation = deployments.patch("web", &params, &scale).await?.metadata.generation;
        let observed = Patch::Merge(status(generation, counts, reason));
        let deployment = deployments.patch_status("web", &params, &observed).await?;
        assert_eq!(is_deployment_completed().matches_object(Some(&deployment)), expected, "{situation}");

        let mut kubectl = cluster.kubectl().await?;
        kubectl.args(["rollout", "status", "deployment/web", "--watch=false", "--namespace", &namespace]);
        let verdict = String::from_utf8(kubectl.output().await?.stdout)?;
        assert_eq!(verdict.contains("successfully rolled out"), expected, "{situation}: {verdict}");
    }
    Ok(())
}
