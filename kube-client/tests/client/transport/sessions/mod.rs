//! Exec, attach and port-forward through the real API server, to the test kit's node.

mod exec;
mod faults;
mod portforward;

use k8s_openapi::api::core::v1::Pod;
use kube_client::{Api, Client};
use kube_testkit::{ControlPlane, Node};

use super::Outcome;

const POD: &str = "shell";

struct Site {
    cluster: ControlPlane,
    namespace: String,
    pods: Api<Pod>,
    node: Node,
}

impl Site {
    async fn new() -> Outcome<Self> {
        let cluster = ControlPlane::shared_local().await?;
        let (namespace, node) = (cluster.namespace().await?, Node::start(&cluster).await?);
        node.pod(&namespace, POD).await?;
        Ok(Self { pods: Api::namespaced(cluster.client().await?, &namespace), cluster, namespace, node })
    }

    fn through(&self, client: Client) -> Api<Pod> {
        Api::namespaced(client, &self.namespace)
    }
}

/// More than every buffer on the way holds, with every value of a byte.
fn heavy_traffic() -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(100_000)
}
