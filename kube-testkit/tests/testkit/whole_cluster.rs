//! Workloads under Kubernetes' own controllers.

use futures::StreamExt;
use kube_client::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, LogParams, WatchParams},
};
use kube_testkit::{Behavior, ControlPlane, Pods, WholeCluster, eventually};
use serde_json::{Value, json};

struct Site(WholeCluster, Client);

impl Site {
    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let group = match kind {
            "Deployment" | "StatefulSet" => "apps",
            "Job" => "batch",
            "EndpointSlice" => "discovery.k8s.io",
            _ => "",
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Api::in_scope(self.1.clone(), (kind != "PersistentVolume").then_some("default"), &resource)
    }

    /// A workload whose pods have the label `app` with its name. `more` goes into its spec.
    async fn put(&self, kind: &str, name: &str, image: &str, more: Value) {
        let labels = json!({ "app": name });
        let pod = json!({
            "initContainers": [{ "name": "init", "image": "init" }],
            "containers": [{ "name": "main", "image": image }],
            "restartPolicy": if kind == "Job" { "Never" } else { "Always" },
        });
        let mut spec = more;
        spec["template"] = json!({ "metadata": { "labels": labels }, "spec": pod });
        if kind != "Job" {
            spec["selector"] = json!({ "matchLabels": labels });
        }
        self.apply(kind, if kind == "Job" { "batch/v1" } else { "apps/v1" }, name, spec).await;
    }

    async fn apply(&self, kind: &str, api_version: &str, name: &str, spec: Value) {
        let object =
            json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec });
        self.api(kind)
            .apply("test", &serde_json::from_value::<DynamicObject>(object).unwrap())
            .await
            .unwrap();
    }

    /// Waits until the objects that `selector` finds have these values at `pointer`, in any order.
    async fn shows(&self, kind: &str, selector: &str, pointer: &str, expected: Value) {
        let params = match selector.split_once('=') {
            Some(("name", name)) => ListParams::default().fields(&format!("metadata.name={name}")),
            _ => ListParams::default().labels(selector),
        };
        eventually(&format!("{kind} {selector} to have {pointer} {expected}"), || async {
            let objects = self.api(kind).list(&params).await.unwrap();
            let mut found: Vec<_> =
                objects.iter().map(|it| json!(it).pointer(pointer).cloned().unwrap_or_default()).collect();
            found.sort_by_key(Value::to_string);
            if json!(found) == expected { Ok(()) } else { Err(json!(found)) }
        })
        .await;
    }
}

async fn a_deployment_rolls_out_stalls_and_is_collected(site: &Site) {
    let replicas = || json!({ "replicas": 2 });
    site.put("Deployment", "web", "web:1", replicas()).await;
    site.apply("Service", "v1", "web", json!({ "selector": { "app": "web" }, "ports": [{ "port": 80 }] }))
        .await;
    site.shows("Deployment", "name=web", "/status/availableReplicas", json!([2])).await;
    site.shows(
        "EndpointSlice",
        "kubernetes.io/service-name=web",
        "/endpoints/1/conditions/ready",
        json!([true]),
    )
    .await;

    site.0.pods(Pods::with_image("web:2"), Behavior::crashing().logging("starting\nno space left\n"));
    site.put("Deployment", "web", "web:2", replicas()).await;
    let reason = "/status/containerStatuses/0/state/waiting/reason";
    site.shows("Pod", "app=web", reason, json!(["CrashLoopBackOff", null, null])).await;
    let pods = Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(site.1.clone());
    let mut logs = Vec::new();
    for pod in pods.list(&ListParams::default().labels("app=web")).await.unwrap() {
        let last_line = LogParams { tail_lines: Some(1), ..LogParams::default() };
        logs.push(pods.logs(&pod.metadata.name.unwrap(), &last_line).await.unwrap());
    }
    assert_eq!(logs.concat(), "no space left\n");

    site.0.pods(Pods::with_image("web:2"), Behavior::ready());
    site.shows("Pod", "app=web", "/status/containerStatuses/0/image", json!(["web:2", "web:2"])).await;
    site.api("Deployment").delete("web", &DeleteParams::background()).await.unwrap();
    site.shows("Pod", "app=web", "", json!([])).await;
}

async fn a_stateful_set_comes_up_in_order_with_its_volumes(site: &Site) {
    let second = || Pods::with_label("statefulset.kubernetes.io/pod-name", "db-1");
    site.0.pods(second(), Behavior::never_ready());
    let claim =
        json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let claims = json!([{ "metadata": { "name": "data" }, "spec": claim }]);
    site.put(
        "StatefulSet",
        "db",
        "db:1",
        json!({ "replicas": 3, "serviceName": "db", "volumeClaimTemplates": claims }),
    )
    .await;
    site.shows("Pod", "app=db", "/status/containerStatuses/0/ready", json!([false, true])).await;

    site.0.pods(second(), Behavior::ready());
    site.shows("StatefulSet", "name=db", "/status/readyReplicas", json!([3])).await;
    site.shows("PersistentVolumeClaim", "app=db", "/status/phase", json!(["Bound", "Bound", "Bound"])).await;

    site.api("StatefulSet").delete("db", &DeleteParams::background()).await.unwrap();
    site.api("PersistentVolumeClaim")
        .delete_collection(&Default::default(), &Default::default())
        .await
        .unwrap();
    site.shows("PersistentVolume", "", "", json!([])).await;
}

async fn jobs_end_as_their_pods_do(site: &Site) {
    site.0.pods(Pods::with_image("bad"), Behavior::exiting(3));
    site.put("Job", "good", "good", json!({ "completions": 2 })).await;
    site.put("Job", "bad", "bad", json!({ "backoffLimit": 0 })).await;
    site.shows("Job", "name=good", "/status/succeeded", json!([2])).await;
    site.shows("Job", "name=bad", "/status/failed", json!([1])).await;
    site.shows("Pod", "app=bad", "/status/containerStatuses/0/state/terminated/exitCode", json!([3])).await;
}

/// On an old etcd, the server's cache of pods then stays behind the newest write, which is of another kind.
async fn a_new_behavior_reaches_a_pod_while_no_other_pod_changes(site: &Site) {
    site.0.pods(Pods::with_image("held"), Behavior::never_ready());
    site.put("Job", "held", "held", json!({})).await;
    site.shows("Pod", "app=held", "/status/phase", json!(["Running"])).await;
    site.apply("Service", "v1", "later", json!({ "ports": [{ "port": 80 }] })).await;
    site.0.pods(Pods::with_image("held"), Behavior::exiting(0));
    site.shows("Job", "name=held", "/status/succeeded", json!([1])).await;
}

/// Each new rule cancels the request that the nodes are making.
async fn pods_go_although_rules_change_during_their_deletion(site: &Site) {
    const PODS: usize = 30;
    site.put("Deployment", "many", "many", json!({ "replicas": PODS })).await;
    site.shows("Deployment", "name=many", "/status/availableReplicas", json!([PODS])).await;
    let params = WatchParams::default().labels("app=many").disable_bookmarks();
    let events = site.api("Pod").watch(&params, "0").await.unwrap();
    site.api("Deployment").delete("many", &DeleteParams::background()).await.unwrap();
    let change_rules = events.for_each(async |_| site.0.pods(Pods::with_image("other"), Behavior::ready()));
    tokio::select! {
        () = change_rules => panic!("the watch has ended"),
        () = site.shows("Pod", "app=many", "", json!([])) => {}
    }
}

#[tokio::test]
async fn workloads_run() {
    let start = std::time::Instant::now();
    let cluster = WholeCluster::start().await.unwrap();
    println!("the cluster was ready after {:?}", start.elapsed());
    let client = cluster.client().await.unwrap();
    let site = Site(cluster, client);
    tokio::join!(
        a_deployment_rolls_out_stalls_and_is_collected(&site),
        a_stateful_set_comes_up_in_order_with_its_volumes(&site),
        jobs_end_as_their_pods_do(&site),
    );
    a_new_behavior_reaches_a_pod_while_no_other_pod_changes(&site).await;
    pods_go_although_rules_change_during_their_deletion(&site).await;
}

#[tokio::test]
async fn a_version_must_look_like_one() {
    let error = ControlPlane::builder().kubernetes("../1.34").start().await.unwrap_err();
    assert!(error.to_string().contains("has the form 1.34"), "{error}");
}
