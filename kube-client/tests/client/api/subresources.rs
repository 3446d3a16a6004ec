use k8s_openapi::api::{
    apps::v1::Deployment,
    authentication::v1::TokenRequest,
    core::v1::{Node, Pod, ServiceAccount},
    policy::v1::PodDisruptionBudget,
};
use kube_client::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams, ScaleSpec},
};
use kube_testkit::{ControlPlane, FaultProxy};
use serde_json::{Value, json};

use super::{Gadget, GadgetStatus, Outcome, bare_sandbox, from_json, gadget, refusal, sandbox};

fn pod_spec(cpu: &str) -> Value {
    json!({ "containers": [{ "name": "app", "image": "app", "resources": { "requests": { "cpu": cpu } } }] })
}

async fn one_pod() -> Outcome<Api<Pod>> {
    let (client, namespace) = bare_sandbox().await?;
    with_one_pod(Api::namespaced(client, &namespace)).await
}

async fn with_one_pod(pods: Api<Pod>) -> Outcome<Api<Pod>> {
    let pod = json!({ "metadata": { "name": "a", "labels": { "app": "a" } }, "spec": pod_spec("100m") });
    pods.create(&PostParams::default(), &from_json(pod)).await?;
    Ok(pods)
}

/// Scales the object `a` from one replica to two, and then to three.
async fn scale_up<K>(api: &Api<K>) -> Outcome {
    assert_eq!(api.get_scale("a").await?.spec, Some(ScaleSpec { replicas: Some(1) }));
    let two = Patch::Merge(json!({ "spec": { "replicas": 2 } }));
    let mut scale = api.patch_scale("a", &PatchParams::default(), &two).await?;
    assert_eq!(scale.spec.replace(ScaleSpec { replicas: Some(3) }), Some(ScaleSpec { replicas: Some(2) }));
    api.replace_scale("a", &PostParams::default(), &scale).await?;
    Ok(())
}

#[tokio::test]
async fn a_custom_kind_has_status_and_scale() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let gadgets = Api::<Gadget>::namespaced(client, &namespace);
    gadgets.create(&PostParams::default(), &gadget("a")).await?;
    let both = Patch::Merge(json!({ "spec": { "replicas": 9 }, "status": { "replicas": 4 } }));
    let mut patched = gadgets.patch_status("a", &PatchParams::default(), &both).await?;
    let status = patched.status.replace(GadgetStatus { replicas: 5 });
    assert_eq!((patched.spec.replicas, status.map(|status| status.replicas)), (1, Some(4)));
    gadgets.replace_status("a", &PostParams::default(), &patched).await?;
    scale_up(&gadgets).await?;

    let last = gadgets.get_status("a").await?;
    assert_eq!(gadgets.metadata().get_status("a").await?.metadata, last.metadata);
    assert_eq!((last.spec.replicas, last.status.map(|status| status.replicas)), (3, Some(5)));
    Ok(())
}

#[tokio::test]
async fn a_deployment_scales() -> Outcome {
    let (client, namespace) = bare_sandbox().await?;
    let deployments = Api::<Deployment>::namespaced(client, &namespace);
    let template = json!({ "metadata": { "labels": { "app": "a" } }, "spec": pod_spec("100m") });
    let spec = json!({ "selector": { "matchLabels": { "app": "a" } }, "template": template });
    deployments
        .create(&PostParams::default(), &from_json(json!({ "metadata": { "name": "a" }, "spec": spec })))
        .await?;
    scale_up(&deployments).await?;
    assert_eq!(deployments.get("a").await?.spec.and_then(|spec| spec.replicas), Some(3));
    Ok(())
}

#[tokio::test]
async fn a_pod_is_resized_only_through_its_subresource() -> Outcome {
    let cluster = kube_testkit::ControlPlane::builder().kubernetes_at_least("1.33").start().await?;
    let pods = with_one_pod(Api::default_namespaced(cluster.client().await?)).await?;
    let cpu = |pod: &Pod| json!(pod)["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone();
    let larger = Patch::Strategic(json!({ "spec": pod_spec("200m") }));
    assert!(refusal(pods.patch("a", &PatchParams::default(), &larger).await).is_invalid());
    let resized = pods.patch_resize("a", &PatchParams::default(), &larger).await?;
    assert_eq!(cpu(&resized), "200m");

    let mut largest = json!(resized);
    largest["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "300m".into();
    pods.replace_resize("a", &PostParams::default(), &from_json(largest)).await?;
    assert_eq!(cpu(&pods.get_resize("a").await?), "300m");
    Ok(())
}

#[tokio::test]
async fn an_eviction_respects_budgets_and_dry_runs() -> Outcome {
    let pods = one_pod().await?;
    let running =
        json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
    pods.patch_status("a", &PatchParams::default(), &Patch::Merge(running)).await?;
    let budgets = Api::<PodDisruptionBudget>::in_scope(pods.client().clone(), pods.namespace(), &());
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": "a" } } });
    budgets
        .create(&PostParams::default(), &from_json(json!({ "metadata": { "name": "a" }, "spec": spec })))
        .await?;
    let observed = Patch::Merge(json!({ "status": { "observedGeneration": 1 } }));
    budgets.patch_status("a", &PatchParams::default(), &observed).await?;
    let blocked = refusal(pods.evict("a", &EvictParams::default()).await);
    assert_eq!(
        (blocked.code, blocked.details.unwrap_or_default().causes[0].reason.as_str()),
        (429, "DisruptionBudget")
    );

    budgets.delete("a", &DeleteParams::default()).await?;
    let dry_run =
        EvictParams { delete_options: Some(DeleteParams::default().dry_run()), ..Default::default() };
    pods.evict("a", &dry_run).await?;
    assert!(pods.get_opt("a").await?.is_some());
    assert!(pods.evict("a", &EvictParams::default()).await?.is_success());
    assert!(pods.get_opt("a").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn any_subresource_can_be_named() -> Outcome {
    let pods = one_pod().await?;
    let debugger = json!({ "spec": { "ephemeralContainers": [{ "name": "debug", "image": "shell" }] } });
    pods.patch_subresource("ephemeralcontainers", "a", &PatchParams::default(), &Patch::Strategic(debugger))
        .await?;
    let pod = pods.get_subresource("ephemeralcontainers", "a").await?;
    assert_eq!(json!(pod)["spec"]["ephemeralContainers"][0]["name"], "debug");

    let accounts = Api::<ServiceAccount>::in_scope(pods.client().clone(), pods.namespace(), &());
    let post = PostParams::default();
    let account = accounts.create(&post, &from_json(json!({ "metadata": { "name": "robot" } }))).await?;
    let issued: TokenRequest =
        accounts.create_subresource("token", &account.name_any(), &post, &TokenRequest::default()).await?;
    assert_eq!(json!(issued)["status"]["token"].as_str().map(|token| token.split('.').count()), Some(3));
    Ok(())
}

#[tokio::test]
async fn a_subresource_may_be_a_path() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let proxy = FaultProxy::start(&cluster).await?;
    let nodes = Api::<Node>::all(proxy.client().await?);
    // Only a path that the server routes to the nodes' proxy gets an answer that names the node.
    let status = refusal(nodes.get_subresource("proxy/stats/summary", "n1").await);
    assert_eq!(status.message, r#"nodes "n1" not found"#);
    assert_eq!(proxy.requests()[0].uri.path(), "/api/v1/nodes/n1/proxy/stats/summary");
    Ok(())
}
