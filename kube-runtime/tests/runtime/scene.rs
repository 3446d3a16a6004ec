//! What the tests of watchers and controllers share.

use std::{io, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use kube_core::CustomResource;
use kube_runtime::{
    Controller,
    controller::{Action, Monitor, ReconcileReason, Request},
};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Injection, Match, eventually};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "scene.example.com", version = "v1", kind = "Gadget", namespaced)]
pub(crate) struct GadgetSpec {
    pub(crate) size: u32,
}

/// A namespace on a server, with a direct client for the test and one through a proxy for the code under test.
pub(crate) struct Scene {
    pub(crate) plane: ControlPlane,
    pub(crate) proxy: FaultProxy,
    pub(crate) namespace: String,
    pub(crate) direct: Client,
    pub(crate) proxied: Client,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        Self::on(ControlPlane::shared().await.unwrap()).await
    }

    pub(crate) async fn on(plane: ControlPlane) -> Self {
        let proxy = FaultProxy::start(&plane).await.unwrap();
        let (direct, proxied) = (plane.client().await.unwrap(), proxy.client().await.unwrap());
        Self { namespace: plane.namespace().await.unwrap(), plane, proxy, direct, proxied }
    }

    /// The same server and proxy.
    pub(crate) fn with_namespace(&self, namespace: String) -> Self {
        let Self { plane, proxy, direct, proxied, .. } = self;
        Self {
            plane: plane.clone(),
            proxy: proxy.clone(),
            direct: direct.clone(),
            proxied: proxied.clone(),
            namespace,
        }
    }

    /// Through the proxy.
    pub(crate) fn api<K: Resource<DynamicType = ()> + 'static>(&self) -> Api<K> {
        Api::in_scope(self.proxied.clone(), Some(&self.namespace), &())
    }

    /// Applies `fields`, and the label that [`config`] selects.
    pub(crate) async fn put<K>(&self, name: &str, mut fields: Value) -> K
    where
        K: Resource<DynamicType = ()> + serde::de::DeserializeOwned + Clone + std::fmt::Debug + 'static,
    {
        (fields["apiVersion"], fields["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        fields["metadata"]["name"] = name.into();
        fields["metadata"]["labels"]["scene"] = self.namespace.clone().into();
        self.direct_api().patch(name, &PatchParams::apply("test"), &Patch::Apply(fields)).await.unwrap()
    }

    /// A ConfigMap with the annotation `state`.
    pub(crate) async fn put_state(&self, name: &str, state: &str) -> ConfigMap {
        self.put(name, json!({ "metadata": { "annotations": { "state": state } } })).await
    }

    pub(crate) async fn put_child(&self, name: &str, owner: Option<&ConfigMap>) {
        let owners = Vec::from_iter(owner.and_then(|owner| owner.owner_ref(&())));
        self.put::<Secret>(name, json!({ "metadata": { "ownerReferences": owners } })).await;
    }

    pub(crate) async fn delete<K>(&self, name: &str)
    where
        K: Resource<DynamicType = ()> + serde::de::DeserializeOwned + Clone + std::fmt::Debug + 'static,
    {
        self.direct_api::<K>().delete(name, &DeleteParams::default()).await.unwrap();
    }

    /// Selects this scene's objects, and none that a cluster's own controllers add.
    pub(crate) fn config(&self) -> kube_runtime::watcher::Config {
        kube_runtime::watcher::Config::default().labels(&format!("scene={}", self.namespace))
    }

    /// Not through the proxy.
    pub(crate) fn direct_api<K: Resource<DynamicType = ()> + 'static>(&self) -> Api<K> {
        Api::in_scope(self.direct.clone(), Some(&self.namespace), &())
    }

    /// Holds back the events of the watches of `plural`, once one is open.
    pub(crate) async fn hold_events(&self, plural: &str) -> Injection {
        eventually("the watch to open", || async { self.open_watches(plural) > 0 }).await;
        self.proxy.inject(Match::any().path_contains(plural), Fault::hold_events())
    }

    /// The requests that `work` makes through the proxy, watches aside, as `METHOD last-part-of-path`.
    pub(crate) async fn requests_of(&self, work: impl Future<Output = ()>) -> Vec<String> {
        let earlier = self.proxy.requests().len();
        work.await;
        let requests = self.proxy.requests().into_iter().skip(earlier).filter(|it| !it.is_watch());
        requests.map(|it| format!("{} {}", it.method, it.uri.path().rsplit('/').next().unwrap())).collect()
    }

    pub(crate) fn open_watches(&self, plural: &str) -> usize {
        let requests = self.proxy.requests();
        requests.iter().filter(|it| it.open && it.is_watch() && it.uri.path().ends_with(plural)).count()
    }

    /// Makes `changes` while the one watch of `plural` is cut off, and then tells it that its version has expired.
    pub(crate) async fn during_gap(&self, plural: &str, changes: impl Future<Output = ()>) {
        eventually("the watch to open", || async { self.open_watches(plural) == 1 }).await;
        let requests = || Match::any().path_contains(plural);
        let outage = self.proxy.inject(requests(), Fault::status(429));
        self.proxy.cut();
        eventually("the watch to be turned away", || async { outage.hits() > 0 }).await;
        changes.await;
        // A watcher tries more than one version before it lists.
        let has_listed = std::sync::atomic::AtomicBool::new(false);
        let is_before_list = move |request: &kube_testkit::LoggedRequest| {
            !has_listed.fetch_or(!request.is_watch(), std::sync::atomic::Ordering::SeqCst)
                && request.is_watch()
        };
        self.proxy.inject(requests().when(is_before_list), Fault::status(410));
        outage.remove();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) cluster: String,
    pub(crate) name: String,
    pub(crate) state: String,
    pub(crate) reasons: Vec<ReconcileReason>,
}

/// A controller that runs in the background and records its reconciles.
pub(crate) struct Recording {
    pub(crate) monitor: Monitor,
    runs: Arc<Mutex<Vec<Run>>>,
    _task: AbortOnDropHandle<()>,
}

impl Recording {
    pub(crate) fn of<K: Resource<DynamicType = ()> + Send + Sync + 'static>(
        controller: Controller<K>,
    ) -> Self {
        let (runs, monitor) = (Arc::new(Mutex::new(Vec::new())), controller.monitor());
        let record = |request: Request<K>, runs: Arc<Mutex<Vec<Run>>>| async move {
            runs.lock().push(Run {
                cluster: request.cluster.name().to_owned(),
                name: request.object.name_any(),
                state: request.object.annotations().get("state").cloned().unwrap_or_default(),
                reasons: request.reasons,
            });
            Ok::<_, io::Error>(Action::await_change())
        };
        let task = tokio::spawn(controller.run_requests(record, Arc::clone(&runs)).for_each(|_| async {}));
        Self { monitor, runs, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn runs(&self) -> Vec<Run> {
        self.runs.lock().clone()
    }

    /// Waits for a run, and removes all such runs from the record.
    pub(crate) async fn expect(&self, what: &str, matches: impl Fn(&Run) -> bool) {
        eventually(what, || async { self.runs.lock().extract_if(.., |run| matches(run)).count() > 0 }).await;
    }

    pub(crate) async fn expect_state(&self, name: &str, state: &str) {
        self.expect(&format!("{name} in state {state}"), |run| run.name == name && run.state == state).await;
    }

    pub(crate) async fn expect_trigger(&self, name: &str, by: &str) {
        let is_by = |reason: &ReconcileReason| matches!(reason, ReconcileReason::RelatedObjectUpdated { obj_ref } if obj_ref.name == by);
        self.expect(&format!("{by} to trigger {name}"), |run| {
            run.name == name && run.reasons.iter().any(is_by)
        })
        .await;
    }
}
