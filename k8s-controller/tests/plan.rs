//! A plan of a reconciler that writes through its own `Api`s. It forbids writes in its process, so it is alone in it.
#![allow(clippy::unwrap_used)]

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use http::{Method, Request};
use k8s_controller::{
    Context, Controller, Failure, Manager, Pass,
    events::{Event, EventRecorder, EventType},
    plan::{Effect, Ending, ObjectPlan},
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use kube_runtime::{
    controller::{Action, in_current_reconcile},
    watcher,
};
use kube_testkit::{ControlPlane, FaultProxy};
use serde_json::{Value, from_value, json};

/// Each owner's name says what its pass does to the Secret of that name.
const OWNERS: [&str; 10] =
    ["collection", "connect", "edits", "helper", "panic", "recreate", "requeue", "revert", "spawn", "twice"];

struct Writer<const CAN_BE_PLANNED: bool> {
    /// Not the one that the pass is given.
    own_client: Client,
}

fn secret(name: &str, text: &str) -> Secret {
    from_value(
        json!({ "metadata": { "name": name, "labels": { "of": name } }, "stringData": { "key": text } }),
    )
    .unwrap()
}

#[async_trait::async_trait]
impl<const CAN_BE_PLANNED: bool> Context for Writer<CAN_BE_PLANNED> {
    type Resource = ConfigMap;
    type Error = Failure;
    const CAN_BE_PLANNED: bool = CAN_BE_PLANNED;

    async fn apply(&self, _: Client, owner: &ConfigMap, pass: &mut Pass) -> Result<Option<Action>, Failure> {
        assert!(CAN_BE_PLANNED && pass.is_planned());
        let (name, secrets) = (owner.name_any(), Api::<Secret>::default_namespaced(self.own_client.clone()));
        let label = async |key: &str, value: Value| {
            secrets
                .patch(
                    &name,
                    &PatchParams::default(),
                    &Patch::Merge(json!({ "metadata": { "labels": { key: value } } })),
                )
                .await
        };
        let delete = {
            let (name, secrets) = (name.clone(), secrets.clone());
            async move { secrets.delete(&name, &DeleteParams::background()).await }
        };
        let event = Event {
            type_: EventType::Normal,
            reason: "Planned".into(),
            action: "Plan".into(),
            note: None,
            related: None,
        };
        pass.publish_event(event).await;
        match name.as_str() {
            "collection" => drop(
                secrets
                    .delete_collection(&Default::default(), &ListParams::default().labels("of=collection"))
                    .await?,
            ),
            "connect" => {
                for path in ["pods/a/exec?command=s3cret", "services/a/proxy/run"] {
                    let path = format!("/api/v1/namespaces/{}/{path}", self.own_client.default_namespace());
                    assert!(
                        self.own_client.request_text(Request::get(path).body(Vec::new())?).await.is_err()
                    );
                }
                let raw =
                    Request::delete(format!("{}/{name}", secrets.resource_url())).body(Default::default())?;
                self.own_client.send(raw).await?;
            }
            "edits" => {
                label("a", json!("1")).await?;
                label("b", json!("2")).await?;
                assert_eq!(secrets.get(&name).await?.labels().len(), 3);
            }
            "helper" => drop(tokio::spawn(in_current_reconcile(delete)).await??),
            "panic" => panic!("as it should"),
            "recreate" => {
                delete.await?;
                assert!(secrets.get_opt(&name).await?.is_none());
                secrets.create(&Default::default(), &secret(&name, "s3cret-new")).await?;
            }
            "requeue" => return Ok(Some(Action::back_off())),
            "revert" => {
                label("a", json!("1")).await?;
                label("a", Value::Null).await?;
            }
            "spawn" => drop(tokio::spawn(delete).await??),
            _ => {
                secrets.apply("first", &secret(&name, "s3cret-new")).await?;
                secrets.apply("second", &secret(&name, "s3cret-newer")).await?;
            }
        }
        Ok(None)
    }
}

#[tokio::test]
async fn no_write_leaves_the_process_and_each_is_accounted_for() -> Result<()> {
    let server = ControlPlane::start().await?;
    let (admin, proxy) = (server.client().await?, FaultProxy::start(&server).await?);
    let secrets = Api::<Secret>::default_namespaced(admin.clone());
    for name in OWNERS {
        let owner = from_value(json!({ "metadata": { "name": name, "labels": { "owner": "yes" } } }))?;
        Api::<ConfigMap>::default_namespaced(admin.clone()).create(&Default::default(), &owner).await?;
        secrets.create(&Default::default(), &secret(name, "s3cret")).await?;
    }
    let before = secrets.list(&Default::default()).await?.items;

    let (client, own_client) = (proxy.client().await?, proxy.client().await?);
    let owners = watcher::Config::default().labels("owner");
    let left_out = || {
        Controller::namespaced_all(
            client.clone(),
            Writer::<false> { own_client: client.clone() },
            owners.clone(),
        )
    };
    assert!(Manager::new("none").add(left_out()).plan().await.is_err());
    let recorder = Arc::new(EventRecorder::new(client.clone(), "writer".into()));
    let writer = Controller::namespaced_all(client.clone(), Writer::<true> { own_client }, owners.clone());
    let manager =
        Manager::new("writer").add(writer.with_event_recorder(recorder)).add(left_out().with_name("other"));
    let plan = manager.plan().await?;

    assert_eq!(secrets.list(&Default::default()).await?.items, before);
    for request in proxy.requests() {
        let uri = request.uri.to_string();
        assert!(request.method == Method::GET || uri.ends_with("dryRun=All"), "{} {uri}", request.method);
        assert!(!["/exec", "/proxy", "/events"].iter().any(|part| uri.contains(part)), "{uri}");
    }
    assert!(secrets.delete("edits", &Default::default()).await.is_err(), "a task may outlive the plan");

    let summary = |object: &ObjectPlan| {
        let change = object.changes.first().map(|it| (it.effect, it.fields.len(), it.unknown.is_some()));
        (object.name.clone(), (change, object.ending == Ending::Completed))
    };
    let expected = [
        ("collection", (Some((Effect::Delete, 0, false)), true)),
        ("connect", (None, false)),
        ("edits", (Some((Effect::Update, 2, false)), true)),
        ("helper", (Some((Effect::Delete, 0, false)), true)),
        ("panic", (None, false)),
        ("recreate", (Some((Effect::Recreate, 1, false)), true)),
        ("requeue", (None, false)),
        ("spawn", (None, false)),
        ("twice", (Some((Effect::Update, 1, true)), true)),
    ];
    let expected = BTreeMap::from(expected.map(|(name, outcome)| (name.to_owned(), outcome)));
    assert_eq!(plan.objects().map(summary).collect::<BTreeMap<_, _>>(), expected, "{plan}");
    assert_eq!((plan.controllers[0].idle, plan.refused.len(), plan.exit_code()), (1, 4, 2), "{plan}");
    assert_eq!(plan.left_out[0].name, "other");
    assert!(!plan.to_string().contains("retried"), "{plan}");
    // "czNjcmV0" is the base64 of each value's start.
    let everything = format!("{plan} {plan:?} {}", json!(plan));
    assert!(!everything.contains("s3cret") && !everything.contains("czNjcmV0"), "{everything}");
    Ok(())
}
