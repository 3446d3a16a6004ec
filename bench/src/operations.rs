//! Times single operations, and makes what they work on.

use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_bench::{
    job::Side,
    operation::{FEW, Family, LARGE_NAME, LARGE_NAMESPACE, Operation, STREAMED_BYTES, Size},
};
use kube_client::{Api, Client};
use kube_runtime::wait::{await_condition, conditions::is_pod_running};
use kube_testkit::{Behavior, Pods, WholeCluster};
use serde_json::{Map, from_value, json};

const LARGE_KEYS: usize = 1000;
const VALUE_BYTES: usize = 500;
const LINE_BYTES: usize = 100;

pub fn sides(operation: Operation, size: Size) -> &'static [Side] {
    use Operation::{Apply, Create, Event, Get, GetsAtOnce};
    match (operation, size) {
        (Get | GetsAtOnce | Create | Apply | Event, Size::Small) => {
            &[Side::Unchanged, Side::KubeDefault, Side::Hyper]
        }
        _ if operation.family() == Family::Feature => &[Side::Unchanged],
        _ => &[Side::Unchanged, Side::KubeDefault],
    }
}

/// Words that compress about as well as prose does.
fn text(dice: &mut fastrand::Rng, bytes: usize) -> String {
    let mut text = String::new();
    while text.len() < bytes {
        let mut word = fastrand::Rng::with_seed(dice.u64(..500));
        text.extend(std::iter::repeat_with(|| word.lowercase()).take(6).chain([' ']));
    }
    text.truncate(bytes);
    text
}

pub async fn store_large_object(client: &Client) -> Result<()> {
    let mut dice = fastrand::Rng::with_seed(0);
    let entries = (0..LARGE_KEYS).map(|key| (format!("key-{key}"), text(&mut dice, VALUE_BYTES).into()));
    let large = from_value(json!({ "metadata": { "name": LARGE_NAME }, "data": Map::from_iter(entries) }))?;
    Api::<ConfigMap>::namespaced(client.clone(), LARGE_NAMESPACE).apply("bench", &large).await?;
    Ok(())
}

/// A cluster with a running pod for each size of log.
pub struct Sessions(WholeCluster);

impl Sessions {
    pub async fn start() -> Result<Self> {
        let cluster = WholeCluster::start().await?;
        let pods = Api::<Pod>::namespaced(cluster.client().await?, LARGE_NAMESPACE);
        let mut dice = fastrand::Rng::with_seed(0);
        for (size, lines) in [(Size::Small, FEW), (Size::Large, STREAMED_BYTES / LINE_BYTES)] {
            let log: String = (0..lines).map(|_| text(&mut dice, LINE_BYTES - 1) + "\n").collect();
            let name = size.pod();
            cluster.pods(Pods::with_image(name), Behavior::ready().logging(log));
            let spec = json!({ "containers": [{ "name": "main", "image": name, "stdin": true }] });
            let pod = from_value(json!({ "metadata": { "name": name }, "spec": spec }))?;
            pods.create(&Default::default(), &pod).await?;
            await_condition(pods.clone(), name, is_pod_running()).await?;
        }
        Ok(Self(cluster))
    }

    pub fn kubeconfig(&self) -> &Path {
        self.0.kubeconfig_path()
    }
}
