//! Pods like those of a live cluster, for demonstrations and measurements.
//!
//! ```no_run
//! use kube_testkit::{ControlPlane, workload};
//!
//! # async fn demo() -> Result<(), kube_testkit::Error> {
//! let cluster = ControlPlane::start().await?;
//! workload::load(&cluster.client().await?, workload::pods(1).take(1000), |done| eprint!("\r{done}")).await?;
//! # Ok(())
//! # }
//! ```

mod generate;

use std::collections::BTreeSet;

use futures::{StreamExt, stream::FuturesUnordered};
pub use generate::pods;
use kube_client::Client;
use serde_json::{Value, json};

use crate::{Result, admin::Admin};

const IN_FLIGHT: usize = 4;

/// A pod as its ReplicaSet would create it, and the status that its kubelet would then report.
#[derive(Clone, Debug, PartialEq)]
pub struct SamplePod {
    namespace: String,
    name: String,
    pod: Value,
    status: Value,
}

impl SamplePod {
    /// The pod's namespace, one of `team-0` to `team-19`.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The pod's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The pod without its status, as JSON.
    pub fn pod(&self) -> &Value {
        &self.pod
    }

    /// The pod's status, as JSON.
    pub fn status(&self) -> &Value {
        &self.status
    }

    /// Moves the pod to another namespace, such as a test's own.
    #[must_use]
    pub fn within(mut self, namespace: &str) -> Self {
        self.pod["metadata"]["namespace"] = namespace.into();
        self.namespace = namespace.into();
        self
    }
}

/// Creates the pods and any namespace that they need, and calls `progress` with the number done after each.
///
/// Each pod is created by the field manager `kube-controller-manager` and gets its status from `kubelet`,
/// so the server records managedFields as in a live cluster. The first failure ends the load.
pub async fn load(
    client: &Client,
    pods: impl IntoIterator<Item = SamplePod>,
    mut progress: impl FnMut(usize),
) -> Result<()> {
    let admin = Admin(client.clone());
    let mut pods = pods.into_iter();
    let mut namespaces = BTreeSet::new();
    let mut running = FuturesUnordered::new();
    let mut done = 0;
    loop {
        while running.len() < IN_FLIGHT {
            let Some(pod) = pods.next() else { break };
            if namespaces.insert(pod.namespace.clone()) {
                admin.apply_namespace(&pod.namespace).await?;
            }
            running.push(create(&admin, pod));
        }
        let Some(created) = running.next().await else { return Ok(()) };
        created?;
        done += 1;
        progress(done);
    }
}

async fn create(admin: &Admin, SamplePod { namespace, name, pod, status }: SamplePod) -> Result<()> {
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    admin.create(&format!("{pods}?fieldManager=kube-controller-manager"), &pod).await?;
    admin.merge(&format!("{pods}/{name}/status?fieldManager=kubelet"), &json!({ "status": status })).await?;
    Ok(())
}
