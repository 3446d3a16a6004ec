//! The nodes of a whole cluster. They report each of their pods as the test's rules say, and confirm its deletion.

use std::{
    net::Ipv4Addr,
    sync::atomic::{AtomicU32, Ordering},
};

use k8s_openapi::api::core::v1::Pod;
use kube_client::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};

use super::{
    behavior::{Behavior, Rules},
    follow::follow,
    pod_status,
};
use crate::{
    Result,
    admin::Admin,
    node::server::{self, Logs},
};

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
/// Nothing listens there. Endpoints may not have a loopback address.
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);

struct Kubelet {
    client: Client,
    logs: Logs,
    next_address: AtomicU32,
}

pub(super) async fn start(
    tasks: &mut JoinSet<()>,
    client: &Client,
    mut rules: watch::Receiver<Rules>,
) -> Result<()> {
    let logs = Logs::default();
    let port = server::start(tasks, logs.clone()).await?;
    for name in NODES {
        register(&Admin(client.clone()), name, port).await?;
    }
    let kubelet = Kubelet { client: client.clone(), logs, next_address: FIRST_POD_ADDRESS.to_bits().into() };
    tasks.spawn(async move {
        loop {
            let current = rules.borrow_and_update().clone();
            let sync = |pod: Value| kubelet.sync(current.behavior_of(&pod), pod);
            tokio::select! {
                never = follow::<Pod, _>(&kubelet.client, sync) => match never {},
                changed = rules.changed() => if changed.is_err() { return },
            }
        }
    });
    Ok(())
}

async fn register(admin: &Admin, name: &str, port: u16) -> Result<()> {
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": format!("zone-of-{name}"),
    });
    let room = json!({ "cpu": "1000", "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "10000" });
    let status = json!({
        "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": port } },
        "capacity": room,
        "allocatable": room,
        "conditions": [{ "type": "Ready", "status": "True", "reason": "KubeletReady" }],
    });
    admin
        .create("/api/v1/nodes", &json!({ "metadata": { "name": name, "labels": labels }, "status": status }))
        .await?;
    // The server taints a new node as not ready, and the controller that would lift that does not run.
    admin.merge(&format!("/api/v1/nodes/{name}"), &json!({ "spec": { "taints": null } })).await.map(drop)
}

impl Kubelet {
    async fn sync(&self, behavior: Behavior, pod: Value) -> kube_client::Result<()> {
        if !NODES.iter().any(|node| pod["spec"]["nodeName"] == *node) {
            return Ok(());
        }
        let text = |field: &str| pod["metadata"][field].as_str().unwrap_or_default();
        let (pods, name) =
            (Api::<Pod>::namespaced(self.client.clone(), text("namespace")).metadata(), text("name"));
        if pod_status::has_ended(&pod) {
            // Even if its grace period is 0 already: a deletion that was cancelled can have set that, and left the pod.
            if !pod["metadata"]["deletionTimestamp"].is_null() {
                let same_pod = Preconditions { uid: Some(text("uid").to_owned()), resource_version: None };
                pods.delete(name, &DeleteParams::default().grace_period(0).preconditions(same_pod)).await?;
            }
            return Ok(());
        }

        self.logs.lock().insert(format!("{}/{name}", text("namespace")), behavior.log);
        let Some(mut status) = pod_status::next(&pod, behavior.process) else { return Ok(()) };
        if pod["status"]["podIP"].is_null() {
            let address = Ipv4Addr::from_bits(self.next_address.fetch_add(1, Ordering::Relaxed));
            (status["podIP"], status["podIPs"]) = (json!(address), json!([{ "ip": address }]));
        }
        let patch = json!({ "metadata": { "resourceVersion": text("resourceVersion") }, "status": status });
        pods.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
    }
}
