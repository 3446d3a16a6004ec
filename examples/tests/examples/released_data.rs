//! Objects as the released crates wrote them, which are in users' clusters and must keep their meaning.
//!
//! The constants are literal text. Add to them, and never edit one.

use std::{convert::Infallible, future::ready, sync::Arc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube_client::{Api, Resource, ResourceExt};
use kube_runtime::{
    Clusters, Controller, Informer, LeaderElection, Sharding,
    controller::{Action, ReconcileReason, Request},
    finalizer,
    owner::OwnerStamp,
    sharding::ShardBy,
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

/// An owner whose children, under the field manager `keys`, may be in the cluster `hub`.
const OWNER_OF_STAMPED_CHILDREN: &str = r#"{"metadata":{"name":"owner","finalizers":["children.kube-runtime/keys"],
    "annotations":{"children.kube-runtime/keys":"[\"hub\"]"}}}"#;
/// Of a child that `create_once` made under the key `password`. `UID` stands for the owner's.
const LABELS_OF_KEYED_CHILD: &str = r#"{"kube-runtime/managed-by":"keys","kube-runtime/owner-uid":"UID",
    "kube-runtime/key":"5e884898da28047151d0e56f8dc62927"}"#;

/// The name and holder of each Lease of one sharded replica, which has released the second of two buckets.
const SHARD_LEASES: [(&str, &str); 5] = [
    ("ops", "sharded-by-object-into-2"),
    ("ops-member-00ff00ff00", "old_00ff00ff00"),
    ("ops-bucket-leader", "old_00ff00ff00"),
    ("ops-bucket-0", "old_00ff00ff00"),
    ("ops-bucket-1", ""),
];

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
    let apply = |_| ready(Ok::<_, Infallible>(Action::await_change()));
    finalizer(&maps, "example.com/backups", Arc::new(created.clone()), apply).await?;
    assert_eq!(maps.get("finalized").await?, created);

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

#[tokio::test]
async fn a_child_is_found_by_its_key_and_goes_with_its_owner() -> Result<()> {
    let (owners, children) =
        (api_in_new_namespace::<ConfigMap>().await?, api_in_new_namespace::<ConfigMap>().await?);
    let [home, elsewhere] = [&owners, &children].map(|api| api.namespace().unwrap().to_owned());
    let owner = owners.create(&Default::default(), &serde_json::from_str(OWNER_OF_STAMPED_CHILDREN)?).await?;
    let uid = owner.uid().unwrap();
    let labels: Value = serde_json::from_str(&LABELS_OF_KEYED_CHILD.replace("UID", &uid))?;
    let stamp = STAMP.replace("NAMESPACE", &home).replace("UID", &uid);
    let metadata = json!({ "name": "child", "labels": labels, "annotations": { STAMP_ANNOTATION: stamp } });
    let child = create_map(&children, metadata).await?;

    let hub = Clusters::new("hub", owners.client().clone());
    let informer = |namespace: &str, config| {
        Informer::<ConfigMap>::builder(&hub).namespaces([namespace]).config(config).start()
    };
    let controller =
        Controller::for_informer(&informer(&home, watcher::Config::default().fields("metadata.name=owner")))
            .with_field_manager("keys")
            .manages_informer(&informer(&elsewhere, Default::default()));
    let (found, mut finds) = tokio::sync::mpsc::unbounded_channel();
    let reconcile = move |request: Request<ConfigMap>, _| {
        let (children, found) = (request.pass.in_namespace(&elsewhere).children(), found.clone());
        async move {
            found.send(children.create_once("password", ConfigMap::default).await?)?;
            anyhow::Ok(Action::await_change())
        }
    };
    tokio::spawn(controller.run_requests(reconcile, Arc::new(())).count());
    assert_eq!(timeout(DEADLINE, finds.recv()).await?.unwrap().uid(), child.uid());

    owners.delete("owner", &Default::default()).await?;
    eventually("the owner to go", || async { matches!(owners.get_opt("owner").await, Ok(None)) }).await;
    assert_eq!(children.get_opt("child").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_sharded_replica_keeps_its_buckets_and_shares_the_free_one() -> Result<()> {
    let leases = api_in_new_namespace::<Lease>().await?;
    for (name, holder) in SHARD_LEASES {
        // The old replica does not renew here, so its Leases last longer than the test.
        let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": 600 });
        let lease = serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec }))?;
        leases.create(&Default::default(), &lease).await?;
    }
    let election = LeaderElection::new(leases.client().clone(), leases.namespace().unwrap(), "ops", "new");
    let sharding = Sharding::with_buckets(election, ShardBy::Object, 2);
    let share =
        eventually("a bucket", || async { Some(sharding.status()).filter(|status| status.owned > 0) });
    let status = sharding.run(share).await?;
    assert_eq!((status.owned, status.members, status.is_leader), (1, 2, false));
    assert_eq!(leases.get("ops-bucket-0").await?.spec.unwrap().holder_identity.unwrap(), "old_00ff00ff00");
    Ok(())
}
