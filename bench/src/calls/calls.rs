//! Single calls of the client, compiled once against these crates and once against kube-rs.

use std::{fmt::Debug, pin::pin};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, ObjectReference, Pod};
use kube_bench::{
    job::{FLEET_NAMESPACE, Job},
    meter::time,
    operation::{FEW, Family, LARGE_NAME, LARGE_NAMESPACE, Operation, Size},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    client::{
        Api, Client, Discovery, Resource, ResourceExt,
        api::{
            ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams,
            WatchParams,
        },
    },
    runtime::events::{Event, EventType, Recorder},
    sessions,
};

pub async fn run() -> Result<()> {
    let Job::Time { operation, size, .. } = Job::parse() else { bail!("this worker only makes calls") };
    let client = Client::try_default().await?;
    match (operation.family(), size) {
        (Family::ObjectCall, Size::Small) => {
            let mut first = Api::<Pod>::all(client.clone()).list(&ListParams::default().limit(1)).await?;
            let pod = first.items.pop().context("the server has no pod")?;
            let draft = Pod { metadata: draft_of(&pod), spec: pod.spec.clone(), status: None };
            let api = Api::namespaced(client, &pod.namespace().unwrap_or_default());
            time(operation, size, Subject { api, stored: pod, draft }, move |it| it.call(operation)).await
        }
        (Family::ObjectCall, Size::Large) => {
            let api = Api::<ConfigMap>::namespaced(client, LARGE_NAMESPACE);
            let stored = api.get(LARGE_NAME).await?;
            let draft = ConfigMap { metadata: draft_of(&stored), ..stored.clone() };
            time(operation, size, Subject { api, stored, draft }, move |it| it.call(operation)).await
        }
        (Family::CollectionCall, _) => {
            let page = Api::<Pod>::all(client.clone()).list_metadata(&ListParams::default().limit(1)).await?;
            let pods = 1 + usize::try_from(page.metadata.remaining_item_count.unwrap_or(0))?;
            time(operation, size, client, move |client| read_collection(client, operation, size, pods)).await
        }
        _ if operation == Operation::Discovery => time(operation, size, client, discover).await,
        _ if operation == Operation::Event => {
            time(operation, size, Recorder::new(client, "bench".into()), publish).await
        }
        _ => sessions::run(client, operation, size).await,
    }
}

/// The metadata of an object that does not exist.
fn draft_of(object: &impl Resource) -> ObjectMeta {
    ObjectMeta { name: Some("draft".into()), labels: object.meta().labels.clone(), ..Default::default() }
}

struct Subject<K> {
    api: Api<K>,
    stored: K,
    draft: K,
}

impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Subject<K> {
    /// Each write is a dry run.
    async fn call(&self, operation: Operation) -> Result<()> {
        let Self { api, stored, draft } = self;
        let name = stored.meta().name.as_deref().unwrap_or_default();
        let post = PostParams { dry_run: true, ..Default::default() };
        match operation {
            Operation::GetMetadata => drop(api.get_metadata(name).await?),
            Operation::Create => drop(api.create(&post, draft).await?),
            Operation::Replace => drop(api.replace(name, &post, stored).await?),
            Operation::Patch => {
                let patch = Patch::Merge(json!({ "metadata": { "labels": { "patched": "true" } } }));
                api.patch(name, &PatchParams::default().dry_run(), &patch).await?;
            }
            Operation::Apply => {
                api.patch("draft", &PatchParams::apply("bench").dry_run(), &Patch::Apply(draft)).await?;
            }
            Operation::Delete => drop(api.delete(name, &DeleteParams::default().dry_run()).await?),
            _ => drop(api.get(name).await?),
        }
        Ok(())
    }
}

async fn read_collection(client: &Client, operation: Operation, size: Size, pods: usize) -> Result<()> {
    let all = Api::<Pod>::all(client.clone());
    let params = size.choose(ListParams::default().limit(FEW.try_into()?), ListParams::default());
    let wanted = size.choose(FEW, pods);
    match operation {
        Operation::List => keep(all.list(&params).await?.items, wanted),
        Operation::ListMetadata => keep(all.list_metadata(&params).await?.items, wanted),
        Operation::ListDynamic => {
            let all = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<Pod>(&()));
            keep(all.list(&params).await?.items, wanted)
        }
        _ if size == Size::Small => {
            watch(Api::<ConfigMap>::namespaced(client.clone(), FLEET_NAMESPACE), wanted).await
        }
        _ => watch(all, wanted).await,
    }
}

/// Freeing the objects is no part of the call, and takes both sides equally long.
fn keep<K>(objects: Vec<K>, wanted: usize) -> Result<()> {
    ensure!(objects.len() == wanted, "{} objects were listed", objects.len());
    std::mem::forget(objects);
    Ok(())
}

/// Reads the events with which a watch from no version begins.
async fn watch<K: Clone + Debug + DeserializeOwned>(api: Api<K>, events: usize) -> Result<()> {
    let mut stream = pin!(api.watch(&WatchParams::default(), "0").await?.take(events));
    let mut seen = 0;
    while stream.try_next().await?.is_some() {
        seen += 1;
    }
    ensure!(seen == events, "only {seen} events arrived");
    Ok(())
}

async fn discover(client: &Client) -> Result<()> {
    ensure!(Discovery::new(client.clone()).run().await?.has_group("apps"));
    Ok(())
}

/// Each Event is about another object, so that none is merged into a series or held back.
async fn publish(recorder: &Recorder) -> Result<()> {
    let name = Some(format!("object-{}", fastrand::u64(..)));
    let object = ObjectReference {
        kind: Some("ConfigMap".into()),
        namespace: Some(FLEET_NAMESPACE.into()),
        uid: name.clone(),
        name,
        ..Default::default()
    };
    let (reason, action) = ("Measured".into(), "Measure".into());
    let event =
        Event { type_: EventType::Normal, reason, action, note: Some("a note".into()), secondary: None };
    Ok(recorder.publish(&event, &object).await?)
}
