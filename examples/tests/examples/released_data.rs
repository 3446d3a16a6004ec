//! Objects as the released crates wrote them, which are in users' clusters and must keep their meaning.
//!
//! The constants are literal text. Add to them, and never edit one.

use std::{convert::Infallible, future::ready, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube_client::{Api, Resource, ResourceExt};
use kube_runtime::{
    Clusters, Controller, LeaderElection,
    controller::{Action, ReconcileReason, Request},
    finalizer,
    owner::OwnerStamp,
    watcher,
};
use kube_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};
use tokio::time::timeout;

const STAMP_ANNOTATION: &str = "kube-runtime/owner";
/// `NAMESPACE` and `UID` stand for those of the owner.
const STAMP: &str =
    r#"{"cluster":"hub","group":"","kind":"ConfigMap","name":"owner","namespace":"NAMESPACE","uid":"UID"}"#;
const STAMP_OF_CLUSTER_SCOPED_OWNER: &str =
    r#"{"cluster":"spokes/east","group":"example.com","kind":"Tenant","name":"acme","uid":"u-1"}"#;

const FINALIZED: &str = r#"{"metadata":{"name":"finalized","finalizers":["example.com/backups"]}}"#;

const HELD_LEASE: &str = r#"{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"held"},
    "spec":{"acquireTime":"2026-01-05T10:00:00.123456Z","holderIdentity":"old","leaseDurationSeconds":15,
    "leaseTransitions":0,"renewTime":"2026-01-05T10:00:02.123456Z"}}"#;
const RELEASED_LEASE: &str = r#"{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"released"},
    "spec":{"acquireTime":"2026-01-05T10:00:04.123456Z","holderIdentity":"","leaseDurationSeconds":1,
    "leaseTransitions":3,"renewTime":"2026-01-05T10:00:04.123456Z"}}"#;

const DEADLINE: Duration = Duration::from_secs(60);

async fn api_in_new_namespace<K: Resource<DynamicType = ()> + 'static>() -> Result<Api<K>> {
    let cluster = ControlPlane::shared().await?;
    Ok(Api::in_scope(cluster.client().await?, Some(&cluster.namespace().await?), &()))
}

async fn create_map(maps: &Api<ConfigMap>, metadata: Value) -> Result<ConfigMap> {
    let map = serde_json::from_value(json!({ "metadata": metadata }))?;
    Ok(maps.create(&Default::default(), &map).await?)
}

#[tokio::test]
async fn an_owner_stamp_names_its_owner_and_triggers_it() -> Result<()> {
    let maps = api_in_new_namespace::<ConfigMap>().await?;
    let namespace = maps.namespace().unwrap();
    let owner = create_map(&maps, json!({ "name": "owner", "labels": { "owner-in": namespace } })).await?;

    let hub = Clusters::new("hub", maps.client().clone());
    let labelled =
        |key| hub.informer::<ConfigMap>(watcher::Config::default().labels(&format!("{key}={namespace}")));
    let (owners, children) = (labelled("owner-in"), labelled("child-in"));
    let (triggered, mut triggers) = tokio::sync::mpsc::unbounded_channel();
    let reconcile = move |request: Request<ConfigMap>, _| {
        request.reasons.into_iter().for_each(|reason| triggered.send(reason).unwrap());
        ready(Ok::<_, Infallible>(Action::await_change()))
    };
    let controller = Controller::for_informer(&owners).owns_informer(&children);
    tokio::spawn(controller.run_requests(reconcile, Arc::new(())).count());
    timeout(DEADLINE, triggers.recv()).await?;

    let text = STAMP.replace("NAMESPACE", namespace).replace("UID", &owner.uid().unwrap());
    let metadata = json!({ "name": "child", "labels": { "child-in": namespace }, "annotations": { STAMP_ANNOTATION: text } });
    let child = create_map(&maps, metadata).await?;
    assert_eq!(OwnerStamp::of(&child.metadata), Some(OwnerStamp::new(&hub.get("hub")?, &owner)?));
    let trigger = timeout(DEADLINE, triggers.recv()).await?.unwrap();
    assert!(matches!(trigger, ReconcileReason::RelatedObjectUpdated { obj_ref } if obj_ref.name == "child"));

    let metadata =
        json!({ "name": "other", "annotations": { STAMP_ANNOTATION: STAMP_OF_CLUSTER_SCOPED_OWNER } });
    let stamp = OwnerStamp::of(&create_map(&maps, metadata).await?.metadata).unwrap();
    assert_eq!(stamp.namespace, None);
    assert_eq!(
        [stamp.cluster, stamp.group, stamp.kind, stamp.name, stamp.uid],
        ["spokes/east", "example.com", "Tenant", "acme", "u-1"]
    );
    Ok(())
}

#[tokio::test]
async fn a_finalizer_is_not_added_again_and_leads_to_a_cleanup() -> Result<()> {
    let maps = api_in_new_namespace::<ConfigMap>().await?;
    let created = maps.create(&Default::default(), &serde_json::from_str(FINALIZED)?).await?;
    let added = finalizer::add(&maps, "example.com/backups", Arc::new(created)).await?;
    assert!(!added.unwrap().written);

    maps.delete("finalized", &Default::default()).await?;
    let mut cleaned_up = false;
    let reconcile = |event| {
        cleaned_up = matches!(event, finalizer::Event::Cleanup(_));
        ready(Ok::<_, Infallible>(Action::await_change()))
    };
    finalizer(&maps, "example.com/backups", Arc::new(maps.get("finalized").await?), reconcile).await?;
    assert!(cleaned_up);
    assert_eq!(maps.get_opt("finalized").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_held_lease_is_respected_and_a_released_one_is_taken() -> Result<()> {
    let leases = api_in_new_namespace::<Lease>().await?;
    for text in [HELD_LEASE, RELEASED_LEASE] {
        leases.create(&Default::default(), &serde_json::from_str(text)?).await?;
    }
    let election =
        |name| LeaderElection::new(leases.client().clone(), leases.namespace().unwrap(), name, "new");

    let standby = election("held");
    let status = standby.status();
    tokio::select! {
        _ = standby.run(async {}) => panic!("a held lease was taken"),
        () = eventually("the holder to be seen", || async { status.holder().as_deref() == Some("old") }) => {}
    }
    assert!(!status.is_leader());

    let taken = timeout(DEADLINE, election("released").run(leases.get("released"))).await???.spec.unwrap();
    assert_eq!((taken.holder_identity.as_deref(), taken.lease_transitions), (Some("new"), Some(4)));
    Ok(())
}
