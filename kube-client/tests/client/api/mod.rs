//! `Api`, discovery and the wire formats.

mod discovery;
mod faults;
mod formats;
mod logs;
mod protobuf;
mod secrets;
mod signatures;
mod subresources;
mod verbs;

use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Client, CustomResourceExt, Error,
    api::{Status, WatchEvent, WatchParams},
};
use kube_core::CustomResource;
use kube_testkit::ControlPlane;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "api.example.com", version = "v1", kind = "Gadget", namespaced, shortname = "gdg")]
#[kube(status = "GadgetStatus")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
struct GadgetSpec {
    replicas: i32,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct GadgetStatus {
    replicas: i32,
}

/// Leaves out the ConfigMap that a controller manager puts in each namespace.
const OWN_OBJECTS: &str = "metadata.name!=kube-root-ca.crt";

/// A client of the shared server, which serves gadgets, and a fresh namespace.
async fn sandbox() -> Outcome<(Client, String)> {
    static INSTALLED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
    let cluster = ControlPlane::shared().await?;
    INSTALLED.get_or_try_init(|| async { cluster.install_crd(&Gadget::crd()).await }).await?;
    Ok((cluster.client().await?, cluster.namespace().await?))
}

/// A server on which no kubelet or controller changes a workload under the test.
async fn bare_sandbox() -> Outcome<(Client, String)> {
    let cluster = ControlPlane::shared_local().await?;
    Ok((cluster.client().await?, cluster.namespace().await?))
}

async fn config_maps() -> Outcome<Api<ConfigMap>> {
    let (client, namespace) = sandbox().await?;
    Ok(Api::namespaced(client, &namespace))
}

fn from_json<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).expect("the test's own object is valid")
}

fn config_map(name: &str) -> ConfigMap {
    from_json(json!({ "metadata": { "name": name }, "data": { "key": "value" } }))
}

fn gadget(name: &str) -> Gadget {
    Gadget::new(name, GadgetSpec { replicas: 1 })
}

#[track_caller]
fn refusal<T>(result: kube_client::Result<T>) -> Status {
    match result {
        Err(Error::Api(status)) => *status,
        Err(other) => panic!("expected the server to refuse, but got: {other}"),
        Ok(_) => panic!("expected the server to refuse"),
    }
}

/// With bookmarks, a watch from version 0 is a streaming list, which servers on an old etcd refuse.
fn from_the_start() -> WatchParams {
    WatchParams::default().fields(OWN_OBJECTS).disable_bookmarks()
}

/// The next event that is no bookmark.
async fn next_change<K>(
    events: &mut (impl Stream<Item = kube_client::Result<WatchEvent<K>>> + Unpin),
) -> kube_client::Result<WatchEvent<K>> {
    let mut changes =
        events.filter(|event| std::future::ready(!matches!(event, Ok(WatchEvent::Bookmark(_)))));
    let next = tokio::time::timeout(Duration::from_secs(60), changes.next()).await;
    next.expect("no event came in time").expect("the watch ended")
}
