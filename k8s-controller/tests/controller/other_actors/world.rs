//! Two namespaces, an operator that can be stopped, and the means by which other actors work on its objects.

use std::{sync::Arc, time::Duration};

use http::Method;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace, Pod, Secret, Service},
    events::v1::Event,
};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams},
};
use kube_testkit::{FaultProxy, LoggedRequest, eventually};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    operator::{Keeper, SERIAL, Shop, ShopSpec, Style},
    server,
};
use crate::scene::spawn;

pub(super) const OWNER: &str = "shop";

/// An object of any kind that the operator makes.
#[derive(Clone, Debug)]
pub(super) struct Thing {
    pub(super) kind: ApiResource,
    pub(super) object: DynamicObject,
}

impl Thing {
    pub(super) fn is<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.kind.kind == K::kind(&())
    }

    pub(super) fn uid(&self) -> String {
        self.object.uid().unwrap()
    }

    /// How its URL ends.
    pub(super) fn path(&self) -> String {
        format!("/{}/{}/{}", self.object.namespace().unwrap(), self.kind.plural, self.object.name_any())
    }

    /// What a tool saves of it, which the server would accept as a new object.
    pub(super) fn exported(&self) -> Self {
        let mut object = self.object.clone();
        let meta = &mut object.metadata;
        (meta.uid, meta.resource_version, meta.managed_fields, meta.deletion_timestamp) =
            (None, None, None, None);
        meta.deletion_grace_period_seconds = None;
        let mut generated = json!({ "status": null });
        if self.is::<Service>() {
            generated["spec"] = json!({ "clusterIP": null, "clusterIPs": null });
        } else if self.is::<Job>() {
            generated["spec"] = json!({ "selector": null, "template": { "metadata": null } });
        }
        json_patch::merge(&mut object.data, &generated);
        Self { kind: self.kind.clone(), object }
    }
}

pub(super) struct World {
    pub(super) client: Client,
    pub(super) proxy: FaultProxy,
    pub(super) home: String,
    pub(super) far: String,
    pub(super) keeper: Keeper,
    pub(super) shops: Api<Shop>,
    process: Option<AbortOnDropHandle<()>>,
    touches: u64,
}

impl World {
    /// The operator is stopped.
    pub(super) async fn new(style: Style) -> Self {
        let server = server().await;
        let (home, far) = (server.namespace().await.unwrap(), server.namespace().await.unwrap());
        let (client, proxy) = (server.client().await.unwrap(), FaultProxy::start(&server).await.unwrap());
        let keeper = Keeper { style, far: far.clone(), findings: Arc::default() };
        let shops = Api::namespaced(client.clone(), &home);
        Self { client, proxy, home, far, keeper, shops, process: None, touches: 0 }
    }

    pub(super) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub(super) async fn start(&mut self) {
        if !self.is_running() {
            self.start_with(self.proxy.client().await.unwrap());
        }
    }

    pub(super) fn start_with(&mut self, client: Client) {
        self.process = Some(spawn(self.keeper.clone().controller(client, &self.home).run()));
    }

    /// A crash. It returns when the last request has ended.
    pub(super) async fn stop(&mut self) {
        self.process = None;
        eventually("the operator's requests to end", || async {
            self.proxy.requests().iter().all(|it| !it.open)
        })
        .await;
    }

    /// The operator's requests that have changed something, Events aside.
    pub(super) fn writes(&self) -> Vec<LoggedRequest> {
        let mut requests = self.proxy.requests();
        requests.retain(|request| {
            let has_succeeded = request.status.is_some_and(|status| status.is_success());
            request.method != Method::GET
                && has_succeeded
                && request.query("dryRun").is_none()
                && !request.uri.path().contains("/events")
        });
        requests
    }

    /// Reconciles the owner, and gives the requests up to the end of that pass.
    pub(super) async fn pass(&mut self) -> Vec<String> {
        self.touches += 1;
        let earlier = self.proxy.requests().len();
        self.patch_owner(json!({ "metadata": { "annotations": { SERIAL: self.touches.to_string() } } }))
            .await;
        eventually("a pass", || async { self.keeper.findings.lock().finished_touch == self.touches }).await;
        let requests = self.proxy.requests().into_iter().skip(earlier).filter(|request| !request.is_watch());
        requests.map(|request| format!("{} {}", request.method, request.uri)).collect()
    }

    pub(super) async fn owner(&self) -> Option<Shop> {
        self.shops.get_opt(OWNER).await.unwrap()
    }

    pub(super) async fn create_owner(&self, spec: ShopSpec) {
        self.shops.create(&PostParams::default(), &Shop::new(OWNER, spec)).await.unwrap();
    }

    pub(super) async fn patch_owner(&self, patch: Value) {
        self.shops.patch(OWNER, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub(super) async fn owner_goes(&self) {
        eventually("the owner to go", || async { self.owner().await.is_none() }).await;
    }

    pub(super) async fn things(&self) -> Vec<Thing> {
        let (maps, secrets) = (ApiResource::erase::<ConfigMap>(&()), ApiResource::erase::<Secret>(&()));
        let collections = [
            (&self.home, ApiResource::erase::<Service>(&())),
            (&self.home, ApiResource::erase::<Pod>(&())),
            (&self.home, ApiResource::erase::<Job>(&())),
            (&self.home, maps.clone()),
            (&self.home, secrets.clone()),
            (&self.far, maps),
            (&self.far, secrets),
        ];
        let mut things = Vec::new();
        for (namespace, kind) in collections {
            let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &kind)
                .without_managed_fields();
            let objects = api.list(&Default::default()).await.unwrap();
            things.extend(objects.into_iter().map(|object| Thing { kind: kind.clone(), object }));
        }
        things
    }

    pub(super) async fn thing<K: Resource<DynamicType = ()>>(&self, name: &str) -> Option<Thing> {
        self.things().await.into_iter().find(|thing| thing.is::<K>() && thing.object.name_any() == name)
    }

    fn api_of(&self, thing: &Thing) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &thing.object.namespace().unwrap(), &thing.kind)
    }

    /// `None` if the name is taken, or the namespace is being deleted.
    pub(super) async fn create(&self, thing: &Thing) -> Option<Thing> {
        let created = unless_raced(self.api_of(thing).create(&PostParams::default(), &thing.object).await)?;
        Some(Thing { kind: thing.kind.clone(), object: created })
    }

    pub(super) async fn patch(&self, thing: &Thing, patch: Value) {
        let (api, name) = (self.api_of(thing), thing.object.name_any());
        unless_raced(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await);
    }

    pub(super) async fn delete(&self, thing: &Thing) {
        unless_raced(self.api_of(thing).delete(&thing.object.name_any(), &DeleteParams::background()).await);
    }

    /// Does what the Job controller does when the last pod has succeeded.
    pub(super) async fn complete(&self, job: &Thing) {
        let time = "2026-01-01T00:00:00Z";
        // 1.30 refuses the first of these, and later versions demand it.
        let has_criteria = super::server().await.is_at_least("1.31").await.unwrap();
        let kinds = if has_criteria { &["SuccessCriteriaMet", "Complete"][..] } else { &["Complete"] };
        let conditions = Vec::from_iter(kinds.iter().map(|kind| json!({ "type": kind, "status": "True" })));
        let status = json!({ "status": { "startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions } });
        let (api, name) = (self.api_of(job), job.object.name_any());
        unless_raced(api.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await);
    }

    pub(super) fn namespaces(&self) -> Api<Namespace> {
        Api::all(self.client.clone())
    }

    /// The Events about the owner of this UID, as `reason: note`.
    pub(super) async fn events_of(&self, owner: &Shop) -> Vec<String> {
        let events = Api::<Event>::namespaced(self.client.clone(), &self.home)
            .list(&Default::default())
            .await
            .unwrap();
        let own = events
            .into_iter()
            .filter(|event| event.regarding.as_ref().is_some_and(|it| it.uid == owner.uid()));
        own.map(|event| format!("{}: {}", event.reason.unwrap(), event.note.unwrap_or_default())).collect()
    }
}

pub(super) const PATIENCE: Duration = Duration::from_secs(90);

/// The operator and the garbage collector work at the same time.
fn unless_raced<T>(result: kube_client::Result<T>) -> Option<T> {
    match result {
        Err(kube_client::Error::Api(status))
            if status.is_not_found() || status.code == 409 || status.is_namespace_terminating() =>
        {
            None
        }
        result => Some(result.unwrap()),
    }
}
