//! Single calls of the client, compiled once against these crates and once against kube-rs.

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube_bench::{
    job::{Call, FLEET_NAMESPACE, Job},
    meter::time_calls,
};

use super::{
    client::{
        Api, Client, Discovery, ResourceExt,
        api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
    },
    runtime::events::{Event, EventType, Recorder},
};

#[derive(Clone)]
struct Caller {
    client: Client,
    pods: Api<Pod>,
    name: String,
    /// A pod that does not exist.
    draft: Pod,
    recorder: Recorder,
}

pub async fn run() -> Result<()> {
    let Job::Calls { call, .. } = Job::parse() else { bail!("this worker only makes calls") };
    let client = Client::try_default().await?;
    let mut first = Api::<Pod>::all(client.clone()).list(&ListParams::default().limit(1)).await?;
    let pod = first.items.pop().context("the server has no pod")?;
    let metadata =
        ObjectMeta { name: Some("draft".into()), labels: pod.metadata.labels.clone(), ..Default::default() };
    let caller = Caller {
        pods: Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default()),
        name: pod.name_any(),
        draft: Pod { metadata, spec: pod.spec, status: None },
        recorder: Recorder::new(client.clone(), "bench".into()),
        client,
    };
    let caller: &Caller = Box::leak(Box::new(caller));
    time_calls(call, move || caller.make(call)).await
}

impl Caller {
    async fn make(&self, call: Call) -> Result<()> {
        let (client, all) = (self.client.clone(), ListParams::default());
        match call {
            Call::Get | Call::GetsAtOnce => drop(self.pods.get(&self.name).await?),
            Call::Create => {
                self.pods.create(&PostParams { dry_run: true, ..Default::default() }, &self.draft).await?;
            }
            Call::Apply => {
                self.pods
                    .patch("draft", &PatchParams::apply("bench").dry_run(), &Patch::Apply(&self.draft))
                    .await?;
            }
            Call::Event => self.publish().await?,
            Call::List => keep(Api::<Pod>::all(client).list(&all).await?.items)?,
            Call::ListDynamic => {
                keep(
                    Api::<DynamicObject>::all_with(client, &ApiResource::erase::<Pod>(&()))
                        .list(&all)
                        .await?
                        .items,
                )?;
            }
            Call::Discovery => ensure!(Discovery::new(client).run().await?.has_group("apps")),
        }
        Ok(())
    }

    /// Each is about another object, so that none is merged into a series or held back.
    async fn publish(&self) -> Result<()> {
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
        Ok(self.recorder.publish(&event, &object).await?)
    }
}

/// Freeing the objects is no part of the call, and takes both sides equally long.
fn keep<K>(objects: Vec<K>) -> Result<()> {
    ensure!(!objects.is_empty());
    std::mem::forget(objects);
    Ok(())
}
