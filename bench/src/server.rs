//! The server that all sides read, and what is written to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube_bench::{
    custom::PodCopy,
    digest,
    job::{Depth, Digest, FLEET_GROUPS, FLEET_LABEL, FLEET_NAMESPACE, OBJECTS_PER_GROUP},
    touch,
};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    core::PartialObjectMeta,
};
use kube_testkit::{ControlPlane, workload};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Workload,
    process::{Whose, cpu_seconds},
};

pub const WRITES_IN_FLIGHT: usize = 4;

pub struct Server {
    pub cluster: ControlPlane,
    pub client: Client,
}

impl Server {
    /// The server in `kubeconfig` as it is, or else a new one with `workload`.
    pub async fn open(kubeconfig: Option<&Path>, workload: Workload) -> Result<Self> {
        let Some(path) = kubeconfig else { return Self::start(workload).await };
        let cluster = ControlPlane::existing(path).await?;
        let client = cluster.client().await?;
        // The benchmark writes to every pod, which must not happen to a cluster that is in use.
        let fleet = Api::<Namespace>::all(client.clone()).get_opt(FLEET_NAMESPACE).await?;
        let is_ours = fleet.is_some_and(|fleet| fleet.labels().contains_key(env!("CARGO_PKG_NAME")));
        ensure!(is_ours, "the server in {} was not loaded by `serve`", path.display());
        Ok(Self { cluster, client })
    }

    async fn start(Workload { pods, seed }: Workload) -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        let etcd = cluster.etcd_version().context("the server's etcd has no version")?;
        ensure!(
            etcd.supports_streaming_lists(),
            "the peers' best settings need streaming lists, which etcd {etcd} cannot serve: \
             set KUBE_TEST_ETCD to an etcd of 3.5.13 or later"
        );
        let client = cluster.client().await?;
        workload::load(&client, workload::pods(seed).take(pods), |done| {
            if done % pods.div_ceil(10) == 0 {
                eprintln!("Loaded {done} of {pods} pods");
            }
        })
        .await?;
        load_fleet(&client).await?;
        Ok(Self { cluster, client })
    }

    /// What a complete cache must hold now.
    pub async fn digest(&self, depth: Depth) -> Result<Digest> {
        match depth {
            Depth::Metadata => self.digest_of(|_: &Pod| (None, None)).await,
            Depth::Whole => self.digest_of(|pod: &Pod| (pod.spec.as_ref(), pod.status.as_ref())).await,
            Depth::Custom => {
                self.digest_of(|copy: &PodCopy| (copy.spec.as_ref(), copy.status.as_ref())).await
            }
        }
    }

    async fn digest_of<K>(&self, body: impl Fn(&K) -> digest::Body<'_>) -> Result<Digest>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let api = Api::<K>::all(self.client.clone()).without_managed_fields();
        let (mut objects, mut total) =
            (api.list_stream(&ListParams::default().limit(2000)), Digest::default());
        while let Some(object) = objects.try_next().await? {
            digest::add(&mut total, object.meta(), body(&object));
        }
        Ok(total)
    }

    /// Copies each pod into a custom resource, unless an earlier run has.
    pub async fn copy_pods(&self) -> Result<()> {
        self.cluster.install_crd(&serde_json::from_value(PodCopy::definition())?).await?;
        let copies = self.digest(Depth::Custom).await?.objects;
        let pods = Api::<Pod>::all(self.client.clone()).list(&ListParams::default()).await?.items;
        if copies == pods.len() {
            return Ok(());
        }
        eprintln!("Copying {} pods into custom resources", pods.len());
        let writes = stream::iter(pods).map(|pod| async {
            let api = Api::<PodCopy>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
            match api.create(&Default::default(), &PodCopy::of(pod)).await {
                Err(kube_client::Error::Api(status)) if status.is_already_exists() => Ok(()),
                other => other.map(drop),
            }
        });
        Ok(writes.buffer_unordered(WRITES_IN_FLIGHT).try_collect().await?)
    }

    /// The user and system time that kube-apiserver has taken, in seconds.
    pub fn cpu(&self) -> Result<f64> {
        let port = self.cluster.url().rsplit(':').next().unwrap_or_default();
        let flag = format!("--secure-port={port}");
        let is_server = |folder: &PathBuf| {
            std::fs::read_to_string(folder.join("cmdline")).is_ok_and(|line| {
                let mut words = line.split('\0');
                words.next().is_some_and(|program| program.ends_with("kube-apiserver"))
                    && words.any(|word| word == flag)
            })
        };
        let mut folders = std::fs::read_dir("/proc")?.filter_map(|entry| Some(entry.ok()?.path()));
        let folder = folders.find(is_server).context("kube-apiserver does not run on this machine")?;
        cpu_seconds(&folder, Whose::Own)
    }

    /// Changes an annotation `count` times, going round all pods.
    pub async fn update(&self, count: usize) -> Result<()> {
        let all = Api::<PartialObjectMeta<Pod>>::all(self.client.clone()).without_managed_fields();
        let pods = all.list(&ListParams::default()).await?.items;
        let writes = stream::iter(pods.iter().cycle().take(count)).map(|pod| self.touch(pod));
        writes.buffer_unordered(WRITES_IN_FLIGHT).try_collect().await
    }

    pub async fn any_pod(&self) -> Result<PartialObjectMeta<Pod>> {
        let mut first = Api::all(self.client.clone()).list(&ListParams::default().limit(1)).await?;
        first.items.pop().context("the server has no pod")
    }

    pub async fn touch(&self, pod: &PartialObjectMeta<Pod>) -> Result<()> {
        let namespace = pod.namespace().unwrap_or_default();
        let api = Api::<PartialObjectMeta<Pod>>::namespaced(self.client.clone(), &namespace);
        let params = PatchParams { field_manager: Some(touch::MANAGER.into()), ..PatchParams::default() };
        let patch = Patch::Merge(touch::patch(&touch::new_value()));
        api.without_managed_fields().patch(&pod.name_any(), &params, &patch).await?;
        Ok(())
    }
}

async fn load_fleet(client: &Client) -> Result<()> {
    let metadata = json!({ "name": FLEET_NAMESPACE, "labels": { env!("CARGO_PKG_NAME"): "true" } });
    let namespace = serde_json::from_value(json!({ "metadata": metadata }))?;
    Api::<Namespace>::all(client.clone()).create(&Default::default(), &namespace).await?;
    let api = Api::<ConfigMap>::namespaced(client.clone(), FLEET_NAMESPACE);
    for group in FLEET_GROUPS {
        for number in 0..OBJECTS_PER_GROUP {
            let map = json!({
                "metadata": { "name": format!("{group}-{number}"), "labels": { FLEET_LABEL: group } },
                "data": { "replicas": number.to_string(), "tier": "edge" },
            });
            api.create(&Default::default(), &serde_json::from_value(map)?).await?;
        }
    }
    Ok(())
}

pub async fn serve(workload: Workload) -> Result<()> {
    let server = Server::start(workload).await?;
    let mut terminated = signal(SignalKind::terminate())?;
    println!("{}", server.cluster.kubeconfig_path().display());
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        _ = terminated.recv() => Ok(()),
    }
}
