//! A server on which an operator works, behind a proxy that counts its requests.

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
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_bench::job::OPERATOR_NAMESPACE;
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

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

pub struct CountedServer {
    _proxy: FaultProxy,
    client: Client,
    kubeconfig: NamedTempFile,
    reads: Arc<AtomicUsize>,
    writes: Arc<AtomicUsize>,
}

impl CountedServer {
    pub async fn start(crd: &CustomResourceDefinition) -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        cluster.install_crd(crd).await?;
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

        Ok(Self { _proxy: proxy, client, kubeconfig, reads, writes })
    }

    /// It goes through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), OPERATOR_NAMESPACE, &ApiResource::erase::<K>(&()))
    }

    pub async fn create_all<K: Resource<DynamicType = ()>>(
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

    /// Changes an annotation of each owner, which reconciles it.
    pub async fn touch<Owner: Resource<DynamicType = ()>>(&self) -> Result<()> {
        let (api, params) = (self.api::<Owner>(), PatchParams::default());
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { "touched": "true" } } }));
        for owner in api.list_metadata(&ListParams::default()).await? {
            api.patch(&owner.name_any(), &params, &patch).await?;
        }
        Ok(())
    }

    /// Waits until the operator is quiet, and each owner's first condition has this reason. Gives the requests since the
    /// last call.
    pub async fn settle<Owner: Resource<DynamicType = ()>>(&self, reason: &str) -> Result<Requests> {
        let (start, mut total) = (Instant::now(), Requests { reads: 0, writes: 0 });
        loop {
            ensure!(start.elapsed() < PATIENCE, "the operator has not come to rest");
            tokio::time::sleep(QUIET).await;
            let latest = self.take_requests();
            total = Requests { reads: total.reads + latest.reads, writes: total.writes + latest.writes };
            if latest == (Requests { reads: 0, writes: 0 }) && self.all_report::<Owner>(reason).await? {
                return Ok(total);
            }
        }
    }

    pub fn take_requests(&self) -> Requests {
        Requests { reads: self.reads.swap(0, Relaxed), writes: self.writes.swap(0, Relaxed) }
    }

    async fn all_report<Owner: Resource<DynamicType = ()>>(&self, reason: &str) -> Result<bool> {
        let owners = self.api::<Owner>().list(&ListParams::default()).await?;
        Ok(owners.iter().all(|it| it.data["status"]["conditions"][0]["reason"] == reason))
    }

    /// Fails unless there are exactly `count` objects to delete.
    pub async fn count_and_delete(
        &self,
        api: Api<DynamicObject>,
        which: &ListParams,
        count: usize,
    ) -> Result<()> {
        let found = api.list_metadata(which).await?.items;
        ensure!(found.len() == count, "{} holds {} objects", api.resource_url(), found.len());
        let delete = async |name: String| api.delete(&name, &DeleteParams::background()).await.map(drop);
        let names = stream::iter(found).map(|object| object.metadata.name.unwrap_or_default());
        Ok(names.map(&delete).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await?)
    }
}
