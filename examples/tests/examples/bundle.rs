//! The bundle operator, as a real process. No garbage collector runs, so whatever goes was removed by the operator.

use std::fs;

use http::Method;
use kube_client::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use kube_testkit::{ControlPlane, FaultProxy, LoggedRequest, allow, eventually};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::replica::{Replica, install_crd};

pub(crate) const OPERATOR: &str = env!("CARGO_BIN_EXE_bundle-operator");
const MAP: &str = "{ apiVersion: v1, kind: ConfigMap, metadata: { name: map } }";
const SECRET: &str = "{ apiVersion: v1, kind: Secret, metadata: { name: secret } }";
pub(crate) const LATER_SECRET: &str =
    "{ apiVersion: v1, kind: Secret, metadata: { name: secret, annotations: { kube-runtime/stage: 1 } } }";
pub(crate) const DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: { name: web }
spec:
  replicas: 3
  selector: { matchLabels: &labels { app: web } }
  template: { metadata: { labels: *labels }, spec: { containers: [{ name: web, image: web }] } }";

/// A namespace with the Bundle `app`, and a proxy through which the operator reaches it.
pub(crate) struct Site {
    pub(crate) server: ControlPlane,
    client: Client,
    pub(crate) namespace: String,
    proxy: FaultProxy,
    kubeconfig: NamedTempFile,
    pub(crate) bundles: Api<DynamicObject>,
}

impl Site {
    pub(crate) async fn new() -> Self {
        let server = ControlPlane::shared_local().await.unwrap();
        install_crd(OPERATOR, &server).await;
        let (client, namespace) = (server.client().await.unwrap(), server.namespace().await.unwrap());
        let (proxy, kubeconfig) = (FaultProxy::start(&server).await.unwrap(), NamedTempFile::new().unwrap());
        fs::write(&kubeconfig, proxy.kubeconfig()).unwrap();
        let bundles =
            Api::namespaced_with(client.clone(), &namespace, &kind("apps.example.com/v1", "Bundle"));
        Self { server, client, namespace, proxy, kubeconfig, bundles }
    }

    pub(crate) async fn start(&self, options: &[&str]) -> Replica {
        Replica::start_with(OPERATOR, &self.namespace, self.kubeconfig.path(), options).await
    }

    async fn forbid_all_kinds_but_config_maps(&self) {
        let rules = [
            allow("apps.example.com", &["bundles", "bundles/status"], &["get", "list", "watch", "patch"]),
            allow("", &["configmaps"], &["get", "list", "watch", "create", "patch", "delete"]),
            allow("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
            allow("events.k8s.io", &["events"], &["create", "patch"]),
        ];
        let user = self.server.user_in(&self.namespace, rules).await.unwrap();
        fs::write(&self.kubeconfig, self.proxy.kubeconfig_for(&user)).unwrap();
    }

    pub(crate) async fn put(&self, documents: &[&str]) {
        let bundle = DynamicObject::new("app", &kind("apps.example.com/v1", "Bundle"));
        let spec = json!({ "spec": { "manifests": documents.join("\n---\n") } });
        self.bundles.apply("test", &bundle.data(spec)).await.unwrap();
    }

    async fn annotate(&self, key: &str, value: Value) {
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { key: value } } }));
        self.bundles.patch("app", &PatchParams::default(), &patch).await.unwrap();
    }

    /// Waits for the condition `Ready` of the latest generation.
    async fn reports(&self, status: &str, message: &str) {
        eventually(message, || async {
            let bundle = self.bundles.get("app").await.unwrap();
            let ready = &bundle.data["status"]["conditions"][0];
            let is_current = ready["observedGeneration"].as_i64() == bundle.metadata.generation;
            let says_it = ready["message"].as_str().is_some_and(|text| text.contains(message));
            if is_current && ready["status"] == status && says_it { Ok(()) } else { Err(ready.to_string()) }
        })
        .await;
    }

    async fn becomes_ready(&self) {
        self.reports("True", "all objects are ready").await;
    }

    pub(crate) fn api(&self, api_version: &str, name: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &kind(api_version, name))
    }

    fn cluster_api(&self, api_version: &str, name: &str) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &kind(api_version, name))
    }

    async fn has(&self, kind: &str, name: &str) -> bool {
        self.api("v1", kind).get_opt(name).await.unwrap().is_some()
    }

    fn is_watching(&self, plural: &str) -> bool {
        self.proxy.requests().iter().any(|it| it.open && it.is_watch() && it.uri.path().ends_with(plural))
    }

    /// The plurals of the children that were written in this way, in order and without repeats in a row.
    fn written(&self, is_of_interest: impl Fn(&LoggedRequest) -> bool) -> Vec<String> {
        let mut requests = self.proxy.requests();
        requests.retain(|it| is_of_interest(it) && it.status.is_some_and(|status| status.is_success()));
        let mut plurals: Vec<_> =
            requests.iter().map(|it| it.uri.path().rsplit('/').nth(1).unwrap().to_owned()).collect();
        plurals.dedup();
        plurals
    }

    /// Does what the Deployment's controller would.
    async fn report_available(&self, count: u32) {
        let status = json!({ "observedGeneration": 1, "replicas": 3, "updatedReplicas": 3, "readyReplicas": count, "availableReplicas": count });
        let patch = Patch::Merge(json!({ "status": status }));
        self.api("apps/v1", "Deployment").patch_status("web", &PatchParams::default(), &patch).await.unwrap();
    }

    /// The CRD of `Widget`, in a group of this site's own.
    fn widget_crd(&self, served: &[(&str, bool)]) -> Value {
        let schema =
            json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let version = |(name, served): &(&str, bool)| json!({ "name": name, "served": served, "storage": *name == "v1", "schema": schema });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("widgets.{}", self.group()) },
            "spec": {
                "group": self.group(),
                "scope": "Namespaced",
                "names": { "kind": "Widget", "plural": "widgets" },
                "versions": Vec::from_iter(served.iter().map(version)),
            },
        })
    }

    async fn install_widgets(&self, served: &[(&str, bool)]) {
        self.server.install_crd(&serde_json::from_value(self.widget_crd(served)).unwrap()).await.unwrap();
    }

    fn group(&self) -> String {
        format!("{}.example.com", self.namespace)
    }

    fn widget(&self) -> String {
        format!("{{ apiVersion: {}/v1, kind: Widget, metadata: {{ name: widget }} }}", self.group())
    }
}

fn kind(api_version: &str, name: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, name))
}

#[test]
fn the_reconciler_has_at_most_forty_lines() {
    assert!(include_str!("../../src/bin/bundle-operator/reconciler.rs").lines().count() <= 40);
}

#[tokio::test]
async fn it_installs_in_order_and_removes_in_reverse_but_leaves_crds_and_namespaces() {
    let site = Site::new().await;
    let operator = site.start(&["--cluster-wide"]).await;
    let (far, crd) = (format!("{}-far", site.namespace), site.widget_crd(&[("v1", true)]).to_string());
    let webhooks = format!(
        "{{ apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{ name: {far} }} }}"
    );
    let far_map =
        format!("{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: map, namespace: {far} }} }}");
    let namespace = format!("{{ apiVersion: v1, kind: Namespace, metadata: {{ name: {far} }} }}");
    let documents = [&*webhooks, &site.widget(), DEPLOYMENT, &far_map, &crd, &namespace];
    site.put(&documents).await;
    site.reports("False", "Deployment web: 0 of 3 replicas are available").await;
    site.report_available(1).await;
    site.reports("False", "Deployment web: 1 of 3 replicas are available").await;
    let is_create =
        |it: &LoggedRequest| it.method == Method::PATCH && it.status == Some(http::StatusCode::CREATED);
    let mut order = vec!["customresourcedefinitions", "namespaces", "configmaps", "deployments", "widgets"];
    assert_eq!(site.written(is_create), order);
    site.report_available(3).await;
    site.becomes_ready().await;
    order.push("validatingwebhookconfigurations");
    assert_eq!(site.written(is_create), order);

    // The Deployment may be what removes the Widget's finalizer, so it has to outlast that.
    let widgets = site.api(&format!("{}/v1", site.group()), "Widget");
    let set_finalizers = async |finalizers: Value| {
        let patch = Patch::Merge(json!({ "metadata": { "finalizers": finalizers } }));
        widgets.patch("widget", &PatchParams::default(), &patch).await.unwrap();
    };
    set_finalizers(json!(["example.com/hold"])).await;
    site.bundles.delete("app", &Default::default()).await.unwrap();
    let deleted = || site.written(|it| it.method == Method::DELETE);
    eventually("the Widget's deletion", || async { deleted().len() >= 2 }).await;
    site.annotate("touch", json!("1")).await;
    eventually("the wait to be logged", || async { operator.log().contains("when this one has gone") }).await;
    assert_eq!(deleted(), ["validatingwebhookconfigurations", "widgets"]);
    set_finalizers(json!(null)).await;
    eventually("the Bundle to go", || async { site.bundles.get_opt("app").await.unwrap().is_none() }).await;
    let mut rest = deleted().split_off(2);
    rest.sort();
    assert_eq!(rest, ["configmaps", "deployments"]);

    let definitions = site.cluster_api("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    let containers =
        [(definitions, format!("widgets.{}", site.group())), (site.cluster_api("v1", "Namespace"), far)];
    for (api, name) in &containers {
        let left = api.get(name).await.unwrap();
        assert!(left.metadata.deletion_timestamp.is_none() && left.owner_references().is_empty());
        assert!(!left.labels().contains_key("kube-runtime/managed-by"), "{left:?}");
    }
    eventually("the watches to end", || async {
        !site.is_watching("deployments") && !site.is_watching("widgets")
    })
    .await;

    // A Bundle of the same name takes them up again.
    site.put(&[&crd, &namespace]).await;
    site.becomes_ready().await;
    for (api, name) in &containers {
        assert!(api.get(name).await.unwrap().labels().contains_key("kube-runtime/managed-by"));
    }
}

#[tokio::test]
async fn bad_manifests_are_reported_and_nothing_is_written_or_pruned() {
    let site = Site::new().await;
    let _operator = site.start(&[]).await;
    site.put(&[MAP]).await;
    site.becomes_ready().await;
    let cases = [
        ("a: [", "document 2, line "),
        ("{ apiVersion: v1, kind: Gizmo, metadata: { name: a } }", "does not serve the kind Gizmo in v1"),
        ("{ apiVersion: ../v1, kind: Gizmo, metadata: { name: a } }", "v1"),
        ("{ apiVersion: v1, kind: Binding, metadata: { name: a } }", "a Binding cannot be watched"),
        ("{ apiVersion: v1, kind: Namespace, metadata: { name: a } }", "Namespace a is cluster-scoped"),
        (
            "{ apiVersion: v1, kind: Secret, metadata: { name: a, namespace: default } }",
            "Secret a in namespace default is in another namespace",
        ),
        (SECRET, "it is given twice"),
        (
            "{ apiVersion: v1, kind: Secret, metadata: { name: a, annotations: { kube-runtime/stage: last } } }",
            "no whole number",
        ),
    ];
    for (document, message) in cases {
        site.put(&[SECRET, document]).await;
        site.reports("False", message).await;
        assert!(site.has("ConfigMap", "map").await && !site.has("Secret", "secret").await, "{document}");
    }
    site.put(&[SECRET, "{ apiVersion: v1, kind: Service, metadata: { name: broken } }"]).await;
    site.reports("False", &format!("cannot apply Service broken in namespace {}", site.namespace)).await;
    assert!(site.has("ConfigMap", "map").await);

    site.put(&[SECRET]).await;
    site.becomes_ready().await;
    assert!(!site.has("ConfigMap", "map").await);
    eventually("the watches to end", || async {
        !site.is_watching("configmaps") && !site.is_watching("services")
    })
    .await;
}

#[tokio::test]
async fn a_new_process_prunes_kinds_that_it_never_names_also_in_another_version() {
    let site = Site::new().await;
    site.install_widgets(&[("v1", true)]).await;
    let mut operator = site.start(&[]).await;
    site.put(&[MAP, SECRET, &site.widget()]).await;
    site.becomes_ready().await;
    operator.terminate().await;

    site.put(&[MAP]).await;
    site.install_widgets(&[("v1", false), ("v2", true)]).await;
    let widgets = site.api(&format!("{}/v2", site.group()), "Widget");
    eventually("the new version", || async { widgets.get("widget").await.is_ok() }).await;
    let _operator = site.start(&[]).await;
    eventually("the prune", || async {
        !site.has("Secret", "secret").await && widgets.get_opt("widget").await.unwrap().is_none()
    })
    .await;
    eventually("the record to shrink", || async {
        let record = format!("{:?}", site.bundles.get("app").await.unwrap().annotations());
        record.contains("configmaps") && !record.contains("secrets") && !record.contains("widgets")
    })
    .await;
    assert!(site.has("ConfigMap", "map").await);
}

#[tokio::test]
async fn a_kind_that_arrives_later_is_applied_without_an_edit() {
    let site = Site::new().await;
    let _operator = site.start(&[]).await;
    site.put(&[&site.widget()]).await;
    site.reports("False", "does not serve the kind Widget").await;
    site.install_widgets(&[("v1", true)]).await;
    site.becomes_ready().await;
}

#[tokio::test]
async fn a_forbidden_kind_fails_only_its_bundle_and_only_while_it_is_named() {
    let site = Site::new().await;
    site.forbid_all_kinds_but_config_maps().await;
    let operator = site.start(&[]).await;
    site.put(&[MAP, SECRET]).await;
    site.reports("False", "secrets is forbidden").await;
    assert!(operator.get("/readyz").await.contains("200 OK"));
    site.put(&[MAP]).await;
    site.becomes_ready().await;
}

#[tokio::test]
async fn children_that_may_no_longer_be_listed_hold_up_neither_a_prune_nor_the_deletion() {
    let site = Site::new().await;
    let mut operator = site.start(&[]).await;
    site.put(&[MAP, LATER_SECRET]).await;
    site.becomes_ready().await;
    operator.terminate().await;

    site.forbid_all_kinds_but_config_maps().await;
    site.put(&[&MAP.replace("map", "other")]).await;
    let _operator = site.start(&[]).await;
    site.becomes_ready().await;
    assert!(!site.has("ConfigMap", "map").await);
    site.bundles.delete("app", &Default::default()).await.unwrap();
    eventually("the Bundle to go", || async { site.bundles.get_opt("app").await.unwrap().is_none() }).await;
    let events = site.api("events.k8s.io/v1", "Event").list(&Default::default()).await.unwrap();
    assert!(events.iter().any(|event| event.data["reason"] == "ChildLeft"));
}

#[tokio::test]
async fn a_job_that_would_expire_stays_and_is_replaced_when_it_changes() {
    let site = Site::new().await;
    let _operator = site.start(&[]).await;
    let mut uids = Vec::new();
    for image in ["first", "second"] {
        let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "a", "image": image }] });
        let spec = json!({ "ttlSecondsAfterFinished": 0, "template": { "spec": pod } });
        let job =
            json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "setup" }, "spec": spec });
        site.put(&[&job.to_string()]).await;
        site.reports("False", "Job setup: it has not started").await;
        let stored = site.api("batch/v1", "Job").get("setup").await.unwrap();
        assert!(stored.data["spec"]["ttlSecondsAfterFinished"].is_null());
        uids.push(stored.uid());
    }
    assert_ne!(uids[0], uids[1]);
}

#[tokio::test]
async fn a_secrets_value_of_the_wrong_type_is_in_no_condition_and_no_log() {
    let site = Site::new().await;
    let operator = site.start(&[]).await;
    site.put(&["{ apiVersion: v1, kind: Secret, metadata: { name: a }, stringData: { pin: 97531864 } }"])
        .await;
    site.reports("False", "the value of its key pin is not text").await;
    let status = site.bundles.get("app").await.unwrap().data["status"].to_string();
    assert!(!status.contains("97531864") && !operator.log().contains("97531864"));
}

#[tokio::test]
async fn drift_is_repaired_unless_paused_and_a_pause_does_not_hold_up_the_deletion() {
    let site = Site::new().await;
    let operator = site.start(&[]).await;
    site.put(&[MAP, LATER_SECRET]).await;
    site.becomes_ready().await;
    let page = format!("/debug/objects/Bundle/{}/app", site.namespace);
    let pause = async || {
        site.annotate("kube-runtime/paused", json!("true")).await;
        operator.shows(&page, "it is paused by its annotation").await;
        operator.shows("/metrics", "paused_objects{controller=\"Bundle\"} 1").await;
    };
    pause().await;
    site.api("v1", "ConfigMap").delete("map", &Default::default()).await.unwrap();
    eventually("the trigger to be dropped", || async {
        operator
            .get(&page)
            .await
            .lines()
            .any(|line| line.contains("ConfigMap") && line.contains("the object is paused"))
    })
    .await;
    assert!(!site.has("ConfigMap", "map").await);
    site.annotate("kube-runtime/paused", json!(null)).await;
    eventually("the repair", || site.has("ConfigMap", "map")).await;

    pause().await;
    site.bundles.delete("app", &Default::default()).await.unwrap();
    eventually("the Bundle to go", || async { site.bundles.get_opt("app").await.unwrap().is_none() }).await;
    assert_eq!(site.written(|it| it.method == Method::DELETE), ["secrets", "configmaps"]);
    operator.shows("/metrics", "paused_objects{controller=\"Bundle\"} 0").await;
}
