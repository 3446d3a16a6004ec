//! The server on which the database operators work, and the count of their requests.

use std::{
    io::Write,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace, Secret, Service},
};
use kube_bench::job::{DATABASES, OPERATOR_NAMESPACE, UNRELATED_OBJECTS};
use kube_client::{
    Api, Client, CustomResourceExt, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::database::Database;

const REPLICAS: usize = 3;
/// The size of the one value in each unrelated object, which is about that of a certificate with its key.
const UNRELATED_BYTES: usize = 3000;
/// Marks the objects that stay from one run to the next.
const PERMANENT: &str = "permanent";
const WRITES_IN_FLIGHT: usize = 8;
/// An operator that makes no request for this long has come to rest.
const QUIET: Duration = Duration::from_secs(4);
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, PartialEq)]
pub struct Requests {
    /// Gets, pages of lists, and watches.
    pub reads: usize,
    pub writes: usize,
}

pub struct Databases {
    _proxy: FaultProxy,
    client: Client,
    kubeconfig: NamedTempFile,
    reads: Arc<AtomicUsize>,
    writes: Arc<AtomicUsize>,
}

impl Databases {
    /// Starts a server with the unrelated objects, and a ConfigMap for each Database to read.
    pub async fn start() -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        cluster.install_crd(&Database::crd()).await?;
        let (client, proxy) = (cluster.client().await?, FaultProxy::start(&cluster).await?);
        let namespace = serde_json::from_value(json!({ "metadata": { "name": OPERATOR_NAMESPACE } }))?;
        Api::<Namespace>::all(client.clone()).create(&Default::default(), &namespace).await?;
        let mut kubeconfig = NamedTempFile::new()?;
        kubeconfig.write_all(proxy.kubeconfig().as_bytes())?;

        // The proxy's log is bounded, so requests are counted by a condition that none passes.
        let (reads, writes) = <(Arc<AtomicUsize>, Arc<AtomicUsize>)>::default();
        let counters = (Arc::clone(&reads), Arc::clone(&writes));
        let count = Match::any().when(move |request| {
            if request.method == http::Method::GET { &counters.0 } else { &counters.1 }.fetch_add(1, Relaxed);
            false
        });
        proxy.inject(count, Fault::hang());

        eprintln!("Loading {UNRELATED_OBJECTS} Secrets and ConfigMaps");
        let this = Self { _proxy: proxy, client, kubeconfig, reads, writes };
        let object = |name: String, field: &str, text: String| json!({ "metadata": { "name": name, "labels": { PERMANENT: "true" } }, field: { "value": text } });
        let unrelated = |field, number| {
            let mut dice = fastrand::Rng::with_seed(number as u64);
            let text = std::iter::repeat_with(|| dice.alphanumeric()).take(UNRELATED_BYTES).collect();
            object(format!("unrelated-{number}"), field, text)
        };
        this.create_all::<Secret>(UNRELATED_OBJECTS / 2, |number| unrelated("stringData", number)).await?;
        this.create_all::<ConfigMap>(UNRELATED_OBJECTS / 2, |number| unrelated("data", number)).await?;
        let config =
            |number| object(format!("config-{number}"), "data", format!("max_connections = {number}"));
        this.create_all::<ConfigMap>(DATABASES, config).await?;
        Ok(this)
    }

    /// It goes through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), OPERATOR_NAMESPACE, &ApiResource::erase::<K>(&()))
    }

    async fn create_all<K: Resource<DynamicType = ()>>(
        &self,
        count: usize,
        make: impl Fn(usize) -> Value,
    ) -> Result<()> {
        let api = self.api::<K>();
        let create = async |number| {
            let mut object = make(number);
            (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
            api.create(&Default::default(), &serde_json::from_value(object)?).await?;
            anyhow::Ok(())
        };
        stream::iter(0..count).map(&create).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await
    }

    pub async fn create(&self) -> Result<()> {
        self.take_requests();
        self.create_all::<Database>(DATABASES, |number| {
            let config = format!("config-{number}");
            let spec =
                json!({ "image": "postgres:17", "replicas": REPLICAS, "config": config, "backup": "first" });
            json!({ "metadata": { "name": format!("db{number}") }, "spec": spec })
        })
        .await
    }

    /// Changes an annotation of each Database, which reconciles it.
    pub async fn touch(&self) -> Result<()> {
        let (api, params) = (self.api::<Database>(), PatchParams::default());
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { "touched": "true" } } }));
        for number in 0..DATABASES {
            api.patch(&format!("db{number}"), &params, &patch).await?;
        }
        Ok(())
    }

    /// Waits until the operator is quiet and each Database has a status. Gives the requests since the last call.
    pub async fn settle(&self) -> Result<Requests> {
        let (start, mut total) = (Instant::now(), Requests { reads: 0, writes: 0 });
        loop {
            ensure!(start.elapsed() < PATIENCE, "the operator has not come to rest");
            tokio::time::sleep(QUIET).await;
            let latest = self.take_requests();
            total = Requests { reads: total.reads + latest.reads, writes: total.writes + latest.writes };
            if latest == (Requests { reads: 0, writes: 0 }) && self.all_have_a_status().await? {
                return Ok(total);
            }
        }
    }

    fn take_requests(&self) -> Requests {
        Requests { reads: self.reads.swap(0, Relaxed), writes: self.writes.swap(0, Relaxed) }
    }

    async fn all_have_a_status(&self) -> Result<bool> {
        let databases = self.api::<Database>().list(&ListParams::default()).await?;
        Ok(databases.iter().all(|it| it.data["status"]["conditions"][0]["reason"] == "ReplicasNotReady"))
    }

    /// Fails unless the operator has made exactly the children that it should.
    pub async fn check_and_delete(&self) -> Result<()> {
        let made = ListParams::default().labels(&format!("!{PERMANENT}"));
        for (api, each) in [
            (self.api::<Database>(), 1),
            (self.api::<StatefulSet>(), 1),
            (self.api::<Service>(), 1),
            (self.api::<Secret>(), 1),
            (self.api::<Job>(), 1),
            (self.api::<ConfigMap>(), REPLICAS),
        ] {
            let found = api.list_metadata(&made).await?.items;
            ensure!(found.len() == each * DATABASES, "{} holds {} objects", api.resource_url(), found.len());
            let delete = async |name: String| api.delete(&name, &DeleteParams::background()).await.map(drop);
            let names = stream::iter(found).map(|object| object.metadata.name.unwrap_or_default());
            names.map(&delete).buffer_unordered(WRITES_IN_FLIGHT).try_collect::<()>().await?;
        }
        Ok(())
    }
}
