//! A rollout tool: subresources, and waits on ready-made and custom conditions.

use anyhow::Result;
use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::{
    apps::v1::Deployment,
    authentication::v1::TokenRequest,
    batch::v1::Job,
    core::v1::{Node, Pod, ServiceAccount},
};
use serde_json::{Value, from_value, json};

use super::{connect_to_bare_server, kube, soon};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams},
    core::subresource::LogParams,
    runtime::wait::{Condition, await_condition, conditions},
};

fn template(restart: &str) -> Value {
    let container = json!({ "name": "app", "image": "app", "resources": { "requests": { "cpu": "100m" } } });
    json!({
        "metadata": { "name": "web", "labels": { "app": "web" } },
        "spec": { "restartPolicy": restart, "containers": [container] },
    })
}

fn has_replicas(wanted: i32) -> impl Condition<Deployment> {
    move |deployment: Option<&Deployment>| {
        deployment.and_then(|it| it.spec.as_ref()?.replicas) == Some(wanted)
    }
}

struct Observed;

impl Condition<Deployment> for Observed {
    fn matches_object(&self, deployment: Option<&Deployment>) -> bool {
        deployment.is_some_and(|it| it.status.as_ref().unwrap().observed_generation == it.metadata.generation)
    }
}

#[tokio::test]
async fn scales_a_deployment() -> Result<()> {
    let api: Api<Deployment> = Api::default_namespaced(connect_to_bare_server().await?);
    let (post, patch) = (PostParams::default(), PatchParams::default());
    let spec = json!({ "selector": { "matchLabels": { "app": "web" } }, "template": template("Always") });
    api.create(&post, &from_value(json!({ "metadata": { "name": "web" }, "spec": spec }))?).await?;
    let done = tokio::spawn(await_condition(api.clone(), "web", has_replicas(3).and(Observed)));

    api.patch_scale("web", &patch, &Patch::Merge(json!({ "spec": { "replicas": 2 } }))).await?;
    let mut scale = api.get_scale("web").await?;
    assert_eq!(scale.spec.as_mut().unwrap().replicas.replace(3), Some(2));
    api.replace_scale("web", &post, &scale).await?;

    let mut deployment = api.get_status("web").await?;
    assert!(Observed.not().or(has_replicas(0)).matches_object(Some(&deployment)));
    deployment.status.get_or_insert_default().observed_generation = deployment.metadata.generation;
    let observed = api.replace_status("web", &post, &deployment).await?;
    assert_eq!(soon(done).await??, Some(observed.clone()));
    assert!(api.restart("web").await?.metadata.generation > observed.metadata.generation);
    Ok(())
}

#[tokio::test]
async fn resizes_and_evicts_a_pod() -> Result<()> {
    let (client, _cluster) = super::connect_to_at_least("1.33").await?;
    let pods: Api<Pod> = Api::default_namespaced(client);
    let (post, patch) = (PostParams::default(), PatchParams::default());
    let uid = pods.create(&post, &from_value(template("Always"))?).await?.uid().unwrap();
    pods.patch_status("web", &patch, &Patch::Merge(json!({ "status": { "phase": "Running" } }))).await?;
    assert!(soon(await_condition(pods.clone(), "web", conditions::is_pod_running())).await?.is_some());

    let larger = json!({ "name": "app", "resources": { "requests": { "cpu": "200m" } } });
    pods.patch_resize("web", &patch, &Patch::Strategic(json!({ "spec": { "containers": [larger] } })))
        .await?;
    let resized = pods.replace_resize("web", &post, &pods.get_resize("web").await?).await?;
    let resources = resized.spec.unwrap().containers.remove(0).resources.unwrap();
    assert_eq!(resources.requests.unwrap()["cpu"].0, "200m");

    // A pod that has no node has an empty log, but the server checks the container's name.
    let log = |container: &str| LogParams { container: Some(container.into()), ..LogParams::default() };
    assert_eq!(pods.logs("web", &LogParams { tail_lines: Some(10), ..log("app") }).await?, "");
    assert_eq!(pods.log_stream("web", &log("app")).await?.lines().try_next().await?, None);
    assert!(matches!(pods.logs("web", &log("other")).await, Err(kube::Error::Api(it)) if it.code == 400));

    let delete_options = Some(DeleteParams::default().grace_period(0));
    assert!(pods.evict("web", &EvictParams { delete_options, ..Default::default() }).await?.is_success());
    assert!(soon(await_condition(pods, "web", conditions::is_deleted(&uid))).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn waits_for_a_job() -> Result<()> {
    let jobs: Api<Job> = Api::default_namespaced(connect_to_bare_server().await?);
    let job = json!({ "metadata": { "name": "once" }, "spec": { "template": template("Never") } });
    let job = jobs.create(&PostParams::default(), &from_value(job)?).await?;
    assert!(!conditions::is_job_completed().matches_object(Some(&job)));

    // 1.30 refuses the first of these, and later versions demand it.
    let has_criteria = kube_testkit::ControlPlane::shared_local().await?.is_at_least("1.31").await?;
    let kinds = if has_criteria { &["SuccessCriteriaMet", "Complete"][..] } else { &["Complete"] };
    let met = Vec::from_iter(kinds.iter().map(|name| json!({ "type": name, "status": "True" })));
    let now = job.creation_timestamp();
    let status = json!({ "status": { "conditions": met, "startTime": now, "completionTime": now } });
    jobs.patch_status("once", &PatchParams::default(), &Patch::Merge(status)).await?;
    let done = soon(await_condition(jobs, "once", conditions::is_job_completed())).await?;
    assert_eq!(done.unwrap().uid(), job.uid());
    Ok(())
}

#[tokio::test]
async fn cordons_a_node_and_asks_for_a_token() -> Result<()> {
    let client = connect_to_bare_server().await?;
    let (name, post) = (client.default_namespace(), PostParams::default());
    let named = json!({ "metadata": { "name": name } });
    let nodes: Api<Node> = Api::all(client.clone());
    nodes.create(&post, &from_value(named.clone())?).await?;
    assert_eq!(nodes.cordon(name).await?.spec.unwrap().unschedulable, Some(true));
    assert_eq!(nodes.uncordon(name).await?.spec.unwrap().unschedulable, None);

    let accounts: Api<ServiceAccount> = Api::default_namespaced(client.clone());
    assert!(!conditions::is_created().matches_object(accounts.get_opt(name).await?.as_ref()));
    accounts.create(&post, &from_value(named)?).await?;
    soon(await_condition(accounts.clone(), name, conditions::is_created())).await?;
    let granted = accounts.create_token_request(name, &post, &TokenRequest::default()).await?;
    assert_eq!(granted.status.unwrap().token.split('.').count(), 3);
    Ok(())
}
