//! The server on which sharding is measured, and replicas that work on it together.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_bench::job::{Job, PODS_PER_CLUSTER, SHARDED_CLUSTERS, SHARDS_NAMESPACE, SLOW_RECONCILES, Side};
use kube_client::Api;
use kube_testkit::{ControlPlane, workload};
use serde_json::json;

use crate::{
    process::{Reading, Worker},
    results::Figure,
    server::WRITES_IN_FLIGHT,
};

pub struct Shards(ControlPlane);

impl Shards {
    pub async fn start() -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        let client = cluster.client().await?;
        let pods = workload::pods(1).take(PODS_PER_CLUSTER).map(|pod| pod.within(SHARDS_NAMESPACE));
        workload::load(&client, pods, |_| {}).await?;
        let maps = Api::<ConfigMap>::namespaced(client, SHARDS_NAMESPACE);
        let create = async |number| {
            let map = serde_json::from_value(json!({ "metadata": { "name": format!("team-{number:04}") } }))?;
            maps.create(&Default::default(), &map).await?;
            anyhow::Ok(())
        };
        stream::iter(0..SLOW_RECONCILES)
            .map(&create)
            .buffer_unordered(WRITES_IN_FLIGHT)
            .try_collect::<()>()
            .await?;
        Ok(Self(cluster))
    }

    /// The reconciles of all replicas, over the time that the slowest takes.
    pub async fn throughput(&self, side: Side, run: usize) -> Result<[(Figure, f64); 1]> {
        let readings = self.work(Job::ShardObjects { side, run }, 2, SLOW_RECONCILES).await?;
        let slowest = readings.iter().flat_map(|it| &it.checkpoint.timings).copied().fold(0.0, f64::max);
        Ok([(Figure::Rate, SLOW_RECONCILES as f64 / slowest)])
    }

    /// Those of the largest replica.
    pub async fn fleet_costs(&self, side: Side, run: usize) -> Result<[(Figure, f64); 2]> {
        let readings =
            self.work(Job::ShardClusters { side, run }, 1, SHARDED_CLUSTERS * PODS_PER_CLUSTER).await?;
        let most = |figure: fn(&Reading) -> f64| readings.iter().map(figure).fold(0.0, f64::max);
        Ok([(Figure::Memory, most(|it| it.peak)), (Figure::Connections, most(|it| it.sockets as f64))])
    }

    /// Takes all replicas through their checkpoints in step. At the last, their shares must add up to `objects`.
    async fn work(&self, job: Job, checkpoints: usize, objects: usize) -> Result<Vec<Reading>> {
        eprintln!("Running {}", job.arguments().join(" "));
        let start = |_| Worker::start(job, self.0.kubeconfig_path(), None);
        let mut workers = try_join_all((0..job.side().replicas()).map(start)).await?;
        let mut readings = Vec::new();
        for _ in 0..checkpoints {
            readings = try_join_all(workers.iter_mut().map(Worker::next)).await?;
        }
        try_join_all(workers.into_iter().map(Worker::stop)).await?;
        let covered: usize = readings.iter().filter_map(|it| it.checkpoint.digest).map(|it| it.objects).sum();
        ensure!(covered == objects, "the shares of {job:?} hold {covered} objects, and not {objects}");
        Ok(readings)
    }
}
