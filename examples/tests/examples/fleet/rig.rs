//! A hub with the shipped manifests, spokes behind fault proxies, and real operator processes.

use std::{fs, process::Stdio};

use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube_client::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use kube_testkit::{ControlPlane, FaultProxy, eventually};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;

use crate::replica::{Replica, expire_lease, install_crd};

const OPERATOR: &str = env!("CARGO_BIN_EXE_fleet-operator");
const HOME: &str = "fleet-system";

async fn kubectl(cluster: &ControlPlane, args: &[&str], input: &str) -> String {
    let mut command = cluster.kubectl().await.unwrap();
    let command = command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Applies a manifest, and turns an administrator's kubeconfig into one of the account that the manifest makes.
async fn install(cluster: &ControlPlane, manifest: &str, account: &str, admin: String) -> String {
    kubectl(cluster, &["apply", "--server-side", "--validate=strict", "-f", "-"], manifest).await;
    let token = kubectl(cluster, &["create", "token", account, "-n", HOME], "").await;
    let mut kubeconfig: Value = serde_saphyr::from_str(&admin).unwrap();
    kubeconfig["users"][0]["user"] = json!({ "token": token.trim() });
    kubeconfig.to_string()
}

/// Applies an object of the core group or a Spread.
async fn put(client: &Client, namespace: Option<&str>, kind: &str, name: &str, mut object: Value) {
    object["apiVersion"] = resource(kind).api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["name"] = name.into();
    let api = Api::<DynamicObject>::in_scope(client.clone(), namespace, &resource(kind));
    api.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object)).await.unwrap();
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        if kind == "Spread" { "fleet.example.com" } else { "" },
        "v1",
        kind,
    ))
}

pub(super) struct Hub {
    _server: ControlPlane,
    client: Client,
    kubeconfig: NamedTempFile,
    /// Holds the Spreads and their sources.
    namespace: String,
}

impl Hub {
    pub(super) async fn start() -> Self {
        let server = ControlPlane::start().await.unwrap();
        install_crd(OPERATOR, &server).await;
        let (kubeconfig, manifest) =
            (NamedTempFile::new().unwrap(), include_str!("../../../deploy/hub.yaml"));
        fs::write(&kubeconfig, install(&server, manifest, "fleet-operator", server.kubeconfig()).await)
            .unwrap();
        let (client, namespace) = (server.client().await.unwrap(), server.namespace().await.unwrap());
        Self { _server: server, client, kubeconfig, namespace }
    }

    fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &resource(kind))
    }

    pub(super) async fn spoke(&self, name: &'static str, server: ControlPlane) -> Spoke {
        let (proxy, client) = (FaultProxy::start(&server).await.unwrap(), server.client().await.unwrap());
        let manifest = include_str!("../../../deploy/spoke.yaml");
        let kubeconfig = install(&server, manifest, "fleet-spoke", proxy.kubeconfig()).await;
        put(&client, None, "Namespace", &self.namespace, json!({})).await;
        let spoke = Spoke {
            _server: server,
            name,
            proxy,
            kubeconfig,
            maps: Api::namespaced(client, &self.namespace),
        };
        self.enrol(&spoke, "edge").await;
        spoke
    }

    pub(super) async fn enrol(&self, spoke: &Spoke, tier: &str) {
        let labels = json!({ "fleet.example.com/cluster": "true", "tier": tier });
        let secret =
            json!({ "metadata": { "labels": labels }, "stringData": { "kubeconfig": spoke.kubeconfig } });
        put(&self.client, Some(HOME), "Secret", spoke.name, secret).await;
    }

    pub(super) async fn source(&self, name: &str, text: &str) {
        let map = json!({ "data": { "text": text }, "binaryData": { "raw": "/w==" } });
        put(&self.client, Some(&self.namespace), "ConfigMap", name, map).await;
    }

    pub(super) async fn spread(&self, name: &str, source: &str, tier: &str) {
        let spread = json!({ "spec": { "source": source, "clusterSelector": { "tier": tier } } });
        put(&self.client, Some(&self.namespace), "Spread", name, spread).await;
    }

    /// A source and a Spread of one name, for the tier `edge`.
    pub(super) async fn publish(&self, name: &str, text: &str) {
        self.source(name, text).await;
        self.spread(name, name, "edge").await;
    }

    pub(super) async fn tag(&self, tag: &str) {
        put(&self.client, Some(HOME), "ConfigMap", "fleet-settings", json!({ "data": { "tag": tag } })).await;
    }

    pub(super) async fn delete(&self, kind: &str, name: &str) {
        let namespace = if kind == "Secret" { HOME } else { &self.namespace };
        self.api(kind, namespace).delete(name, &Default::default()).await.unwrap();
    }

    pub(super) async fn has_spread(&self, name: &str) -> bool {
        self.api("Spread", &self.namespace).get_opt(name).await.unwrap().is_some()
    }

    pub(super) async fn loses_spread(&self, name: &str) {
        eventually("the Spread to go", || async { !self.has_spread(name).await }).await;
    }

    /// The condition as `Ready=status reason: message`, if it speaks of the current generation.
    pub(super) async fn readiness(&self, name: &str) -> Option<String> {
        let spread = self.api("Spread", &self.namespace).get(name).await.unwrap();
        let ready = &spread.data["status"]["conditions"][0];
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|key| ready[key].as_str().unwrap_or_default());
        let current = ready["observedGeneration"].as_i64() == spread.metadata.generation;
        current.then(|| format!("{kind}={status} {reason}: {message}"))
    }

    pub(super) async fn reports(&self, name: &str, text: &str) {
        eventually(text, || async {
            let line = self.readiness(name).await.unwrap_or_default();
            if line.contains(text) { Ok(()) } else { Err(line) }
        })
        .await;
    }

    pub(super) async fn warns(&self, reason: &str, about: &str) {
        let selector = ListParams::default().fields(&format!("reason={reason},involvedObject.name={about}"));
        let events = Api::<Event>::all(self.client.clone());
        eventually(reason, || async { !events.list(&selector).await.unwrap().items.is_empty() }).await;
    }

    pub(super) async fn expire_lease(&self) {
        expire_lease(Api::namespaced(self.client.clone(), HOME), "fleet-operator").await;
    }

    pub(super) async fn replica(&self) -> Replica {
        Replica::start(OPERATOR, HOME, self.kubeconfig.path()).await
    }

    /// A Spread and its copy as the released operator left them: with no record on the Spread but its status.
    pub(super) async fn leave_as_released(&self, name: &str, spoke: &Spoke) {
        self.source(name, "old").await;
        let spec = json!({ "source": name, "clusterSelector": { "tier": "edge" } });
        let spread = json!({ "metadata": { "finalizers": ["fleet.example.com/copies"] }, "spec": spec });
        put(&self.client, Some(&self.namespace), "Spread", name, spread).await;
        let status = Patch::Merge(json!({ "status": { "clusters": [format!("spokes/{}", spoke.name)] } }));
        let spreads = self.api("Spread", &self.namespace);
        let uid = spreads.patch_status(name, &PatchParams::default(), &status).await.unwrap().uid();
        let stamp = json!({
            "cluster": "hub", "group": "fleet.example.com", "kind": "Spread",
            "namespace": self.namespace, "name": name, "uid": uid,
        });
        let metadata = json!({
            "name": name,
            "labels": { "fleet.example.com/owner": uid },
            "annotations": { "kube-runtime/owner": stamp.to_string() },
        });
        let copy = serde_json::from_value(json!({ "metadata": metadata, "data": { "text": "older" } }));
        spoke.maps.create(&Default::default(), &copy.unwrap()).await.unwrap();
    }
}

pub(super) struct Spoke {
    _server: ControlPlane,
    name: &'static str,
    kubeconfig: String,
    pub(super) proxy: FaultProxy,
    pub(super) maps: Api<ConfigMap>,
}

impl Spoke {
    pub(super) async fn holds(&self, name: &str, text: &str, tag: Option<&str>) -> ConfigMap {
        eventually(&format!("{name} with {text} and {tag:?} in {}", self.name), || async {
            self.maps.get_opt(name).await.unwrap().filter(|copy| {
                copy.data == Some([("text".into(), text.into())].into())
                    && copy.labels().get("fleet.example.com/tag").map(String::as_str) == tag
            })
        })
        .await
    }

    pub(super) async fn has(&self, name: &str) -> bool {
        self.maps.get_opt(name).await.unwrap().is_some()
    }

    pub(super) async fn loses(&self, name: &str) {
        eventually("the copy to go", || async { !self.has(name).await }).await;
    }
}
