//! Bare controllers that shard by cluster and by namespace, on the real server.

use std::{collections::BTreeSet, convert::Infallible};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube_client::{Api, ResourceExt};
use kube_runtime::{
    Clusters, Controller, Informer, LeaderElection, Sharding,
    clusters::{FanOutError, LookupError, ManualProvider, Member},
    sharding::{Error, ShardBy},
};
use kube_testkit::{FaultProxy, eventually};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::scene::{Recording, Scene};

const BUCKETS: u16 = 4;

fn sharding(scene: &Scene, identity: &str, by: ShardBy) -> Sharding {
    Sharding::with_buckets(
        LeaderElection::new(scene.direct.clone(), &scene.namespace, "ops", identity),
        by,
        BUCKETS,
    )
}

/// Takes part until `stop`.
fn take_part(sharding: &Sharding, stop: &CancellationToken) -> AbortOnDropHandle<()> {
    let (sharding, stop) = (sharding.clone(), stop.clone());
    AbortOnDropHandle::new(tokio::spawn(async move { sharding.run(stop.cancelled()).await.unwrap() }))
}

async fn owns(sharding: &Sharding, buckets: u16) {
    eventually("a share", || async { sharding.status().owned == buckets }).await;
}

#[tokio::test]
async fn a_replica_reaches_only_its_own_clusters_and_gets_the_rest_when_the_other_leaves() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let (stop, never) = (CancellationToken::new(), CancellationToken::new());
    let [first, second] = ["first", "second"].map(|identity| sharding(&scene, identity, ShardBy::Cluster));
    let _members = [take_part(&first, &stop), take_part(&second, &never)];
    owns(&first, BUCKETS / 2).await;
    owns(&second, BUCKETS / 2).await;

    // These two are in buckets 0 and 3, so each replica has one.
    let (provider, mut proxies) = (ManualProvider::new(), Vec::new());
    for name in ["paris", "lima"] {
        let proxy = FaultProxy::start(&scene.plane).await.unwrap();
        provider.add(
            Member::new(name, proxy.client().await.unwrap()).label("city", name).namespace(&scene.namespace),
        );
        proxies.push((format!("fleet/{name}"), proxy));
    }
    let fleet = Clusters::new("fleet", second.share_of(provider));
    let maps = fleet.informer::<ConfigMap>(scene.config());
    let recording = Recording::of(Controller::for_informer(&maps).with_sharding(&second));
    let own = eventually("a run", || async { recording.runs().pop() }).await.cluster;
    let (other, its_proxy) = proxies.iter().find(|(name, _)| *name != own).unwrap();
    assert_eq!((its_proxy.requests().len(), maps.store().unwrap().len()), (0, 1));
    assert!(matches!(fleet.get(other), Err(LookupError::Unreachable { .. })));
    assert!(matches!(fleet.get("fleet/unknown"), Err(LookupError::Gone { .. })));
    let visits = fleet.fan_out(async |_| Ok::<_, Infallible>(())).await.unwrap();
    assert!(matches!((&visits[&own], &visits[other]), (Ok(()), Err(FanOutError::Unreachable(_)))));
    let only_own = fleet.filter_labels(format!("city={}", own.trim_start_matches("fleet/")).parse().unwrap());
    assert!(matches!(only_own.get(other), Err(LookupError::Gone { .. })));

    stop.cancel();
    recording.expect("the other cluster", |run| run.cluster == *other).await;
    assert_eq!(its_proxy.requests().iter().filter(|it| !it.is_watch() && it.uri.path() != "/api").count(), 1);

    let third = sharding(&scene, "third", ShardBy::Cluster);
    let _third = take_part(&third, &never);
    let (name, proxy) = &proxies[1];
    eventually("its watch to end", || async {
        proxy.requests().iter().all(|it| !it.open) && third.status().owned == 2
    })
    .await;
    assert!(maps.store_in(name).unwrap_err().to_string().contains("not in this replica's share"));
}

#[tokio::test]
async fn a_namespace_stays_together_and_a_new_owner_sees_what_its_watch_has_missed() {
    let scene = Scene::new().await;
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        scene.put_state(name, "old").await;
    }
    let stops = [CancellationToken::new(), CancellationToken::new()];
    let shardings = ["first", "second"].map(|identity| sharding(&scene, identity, ShardBy::Namespace));
    let _members = [0, 1].map(|it| take_part(&shardings[it], &stops[it]));
    owns(&shardings[0], BUCKETS / 2).await;
    owns(&shardings[1], BUCKETS / 2).await;
    let mut recordings = Vec::new();
    for sharding in &shardings {
        let api = Api::<ConfigMap>::namespaced(scene.proxy.client().await.unwrap(), &scene.namespace);
        let maps = Informer::new(api, scene.config());
        maps.wait_until_ready().await.unwrap();
        recordings.push(Recording::of(Controller::for_informer(&maps).with_sharding(sharding)));
    }
    let owner =
        eventually("all runs", || async { recordings.iter().position(|it| it.runs().len() == names.len()) })
            .await;

    eventually("both watches", || async { scene.open_watches("configmaps") == 2 }).await;
    let _held = scene.hold_events("configmaps").await;
    scene.put_state("a", "new").await;
    let heir = &recordings[1 - owner];
    assert!(heir.runs().is_empty());
    stops[owner].cancel();
    let runs =
        eventually("the heir's runs", || async { Some(heir.runs()).filter(|it| it.len() == names.len()) })
            .await;
    assert_eq!(runs.iter().find(|run| run.name == "a").unwrap().state, "new");
}

#[tokio::test]
async fn the_leases_are_as_documented_and_are_free_after_the_last_replica() {
    let (scene, stop) = (Scene::new().await, CancellationToken::new());
    let sharding = sharding(&scene, "pod", ShardBy::Object);
    let member = take_part(&sharding, &stop);
    eventually("all buckets", || async { sharding.status().owned == BUCKETS && sharding.status().is_leader })
        .await;
    assert!(matches!(sharding.run(async {}).await, Err(Error::AlreadyRunning)));
    let holders = async || -> BTreeSet<String> {
        let leases = scene.direct_api::<Lease>().list(&Default::default()).await.unwrap();
        let line =
            |lease: Lease| format!("{} {}", lease.name_any(), lease.spec.unwrap().holder_identity.unwrap());
        leases.into_iter().map(line).collect()
    };
    let buckets = ["0", "1", "2", "3", "leader"];

    let held = holders().await;
    let id = held.last().unwrap().rsplit_once('_').unwrap().1;
    let others = ["ops sharded-by-object-into-4".to_owned(), format!("ops-member-{id} pod_{id}")];
    assert_eq!(
        held,
        buckets.map(|it| format!("ops-bucket-{it} pod_{id}")).into_iter().chain(others).collect()
    );

    stop.cancel();
    member.await.unwrap();
    assert_eq!(
        holders().await,
        buckets.map(|it| format!("ops-bucket-{it} ")).into_iter().chain(["ops ".into()]).collect()
    );
}

#[tokio::test]
async fn what_keeps_a_replica_out_is_named() {
    let (scene, never) = (Scene::new().await, CancellationToken::new());
    let election = |client, namespace: &str| LeaderElection::new(client, namespace, "ops", "pod");
    for buckets in [0, 1025] {
        let sharding =
            Sharding::with_buckets(election(scene.direct.clone(), "default"), ShardBy::Object, buckets);
        let error = sharding.run(async {}).await.unwrap_err().to_string();
        assert_eq!(error, format!("sharding needs from 1 to 1024 buckets, and not {buckets}"));
    }

    let as_for_an_election =
        [kube_testkit::allow("coordination.k8s.io", &["leases"], &["get", "create", "update"])];
    let user = scene.plane.user_in(&scene.namespace, as_for_an_election).await.unwrap();
    for (election, cause) in [
        (
            election(scene.proxy.client_for(&user).await.unwrap(), &scene.namespace),
            "cannot list resource \"leases\"",
        ),
        (election(scene.direct.clone(), "no-such-namespace"), "\"no-such-namespace\" not found"),
    ] {
        let sharding = Sharding::new(election, ShardBy::Object);
        let _member = take_part(&sharding, &never);
        eventually(cause, || async { sharding.status().error.is_some_and(|error| error.contains(cause)) })
            .await;
    }
}
