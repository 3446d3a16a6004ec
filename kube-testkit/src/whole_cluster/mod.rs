//! A control plane with Kubernetes' own controllers and scheduler, and nodes that only pretend.

mod behavior;
mod follow;
mod kubelet;
mod pod_status;
mod volumes;

use std::{fmt, ops::Deref};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;
use tokio::{sync::watch, task::JoinSet};

use self::behavior::Rules;
pub use self::behavior::{Behavior, Pods};
use crate::{
    ControlPlane, Result,
    admin::{Admin, unique_name},
    wait,
};

const CONTROLLER_MANAGER_FLAGS: &[&str] = &[
    // It would evict all pods, since the nodes send no heartbeats.
    "--controllers=*,-nodelifecycle",
    "--pvclaimbinder-sync-period=1s",
];

/// A private cluster in which workloads run: Deployments roll out, Jobs end, claims bind, Services get endpoints, and garbage is
/// collected. It is a [`ControlPlane`] with kube-controller-manager, kube-scheduler and three nodes.
///
/// No container runs. A pod is ready at once, or succeeds at once if it is not to be restarted, unless a [rule](Self::pods) says
/// otherwise. Exec and port-forward are played as by a [`Node`](crate::Node).
///
/// The nodes work on the runtime that started them, until this is dropped.
///
/// ```no_run
/// use kube_testkit::{Behavior, Pods, WholeCluster};
///
/// # async fn test() -> Result<(), kube_testkit::Error> {
/// let cluster = WholeCluster::start().await?;
/// cluster.pods(Pods::with_image("db:broken"), Behavior::crashing().logging("no space left\n"));
/// let client = cluster.client().await?;
/// # Ok(())
/// # }
/// ```
pub struct WholeCluster {
    // Fields drop in order, so the nodes end before their server.
    _tasks: JoinSet<()>,
    control_plane: ControlPlane,
    rules: watch::Sender<Rules>,
}

impl WholeCluster {
    /// Starts a cluster, and waits until it schedules pods and collects garbage.
    pub async fn start() -> Result<Self> {
        Self::on(ControlPlane::start().await?).await
    }

    /// Makes a private control plane whole, such as one from [`ControlPlane::builder`]. A [`restore`](ControlPlane::restore) ends
    /// its controllers.
    pub async fn on(control_plane: ControlPlane) -> Result<Self> {
        let client = control_plane.client().await?;
        let (admin, rules) = (Admin(client.clone()), watch::Sender::default());
        let mut tasks = JoinSet::new();
        kubelet::start(&mut tasks, &client, rules.subscribe()).await?;
        volumes::start(&mut tasks, &client).await?;
        tokio::try_join!(
            control_plane.start_controller_manager(CONTROLLER_MANAGER_FLAGS),
            control_plane.start_scheduler(await_scheduling(&admin)),
        )?;
        Ok(Self { _tasks: tasks, control_plane, rules })
    }

    /// Says how these pods behave from now on, also those that already run. Of several rules for a pod, the latest holds.
    pub fn pods(&self, pods: Pods, behavior: Behavior) {
        self.rules.send_modify(|rules| rules.0.push((pods, behavior)));
    }

    /// [`ControlPlane::install_crd`], after which the garbage collector knows the kind too. By itself it would take up to 30 s.
    pub async fn install_crd(&self, crd: &CustomResourceDefinition) -> Result<()> {
        self.control_plane.install_crd(crd).await?;
        self.control_plane.start_controller_manager(CONTROLLER_MANAGER_FLAGS).await
    }
}

async fn await_scheduling(admin: &Admin) -> Result<()> {
    let (pods, name) = ("/api/v1/namespaces/kube-system/pods", unique_name("probe"));
    let spec = json!({ "containers": [{ "name": "main", "image": "none" }] });
    admin.create(pods, &json!({ "metadata": { "name": name }, "spec": spec })).await?;
    let path = format!("{pods}/{name}");
    wait::until("a pod to be scheduled", || async {
        admin.get(&path).await.is_ok_and(|pod| pod["spec"]["nodeName"].is_string())
    })
    .await?;
    admin.delete(&format!("{path}?gracePeriodSeconds=0")).await
}

impl Deref for WholeCluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.control_plane
    }
}

impl fmt::Debug for WholeCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WholeCluster").field("url", &self.url()).finish_non_exhaustive()
    }
}
