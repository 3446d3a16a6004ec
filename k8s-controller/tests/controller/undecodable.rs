//! Objects whose present state does not fit the program's type.

use std::sync::Arc;

use k8s_controller::{Controller, Manager};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Resource,
    api::{ObjectMeta, Patch, PatchParams},
};
use kube_runtime::Informer;
use kube_testkit::eventually;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::scene::{Log, Running, Scene, Script, own_maps};

/// A ConfigMap whose key `tier` has one of the values that this build knows.
#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = ConfigMap)]
struct Plan {
    metadata: ObjectMeta,
    data: PlanData,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct PlanData {
    tier: Tier,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
enum Tier {
    Silver,
    Gold,
}

async fn set_tier(scene: &Scene, name: &str, tier: &str) -> ConfigMap {
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": { "tier": tier } });
    scene.maps.patch(name, &PatchParams::apply("test"), &Patch::Apply(map)).await.unwrap()
}

async fn add_child(scene: &Scene, name: &str, owner: &ConfigMap) {
    let owner_references = owner.owner_ref(&()).map(|owner| vec![owner]);
    let metadata = ObjectMeta { name: Some(name.into()), owner_references, ..Default::default() };
    let secrets = Api::namespaced(scene.client.clone(), &scene.namespace);
    secrets.create(&Default::default(), &Secret { metadata, ..Default::default() }).await.unwrap();
}

/// A new client, so that it shares no cache with an earlier one.
async fn operator(scene: &Scene, log: &Arc<Log>) -> (Informer<Plan>, Running) {
    let client = scene.cluster.client().await.unwrap();
    let plans = Informer::new(Api::<Plan>::namespaced(client.clone(), &scene.namespace), own_maps());
    let secrets = Api::<Secret>::namespaced(client, &scene.namespace);
    let controller = Controller::for_informer(&plans, Script::<false, Plan>::new(log))
        .with_observer(log.clone())
        .owns(secrets, Default::default())
        .with_config(one_at_a_time());
    (plans, Running::start(Manager::new("bakery").add(controller)).await)
}

/// Passes then come in the order of their triggers, so a later one shows that an earlier one is not coming.
fn one_at_a_time() -> kube_runtime::Config {
    kube_runtime::Config::default().concurrency(1)
}

fn calls_of(log: &Log, name: &str) -> usize {
    log.calls.lock().iter().filter(|call| **call == format!("apply {name}")).count()
}

#[tokio::test]
async fn an_object_that_stops_decoding_fails_visibly_and_is_not_reconciled_from_its_old_state() {
    let scene = Scene::new().await;
    let (cake, witness) = (set_tier(&scene, "cake", "Gold").await, set_tier(&scene, "witness", "Gold").await);
    let (plans, _running) = operator(&scene, &scene.log).await;
    scene.log.pass("cake apply completed").await;
    scene.log.pass("witness apply completed").await;
    let trigger_both = async |round: usize| {
        add_child(&scene, &format!("of-cake-{round}"), &cake).await;
        add_child(&scene, &format!("of-witness-{round}"), &witness).await;
        eventually("the witness's pass", || async { calls_of(&scene.log, "witness") > round }).await;
    };

    set_tier(&scene, "cake", "Platinum").await;
    scene.log.pass("cake apply failed").await;
    let event = scene.event("cake").await;
    assert!(event.starts_with("Warning ReconcileFailed") && event.contains("data.tier"), "{event}");
    trigger_both(1).await;
    let cached = plans.store().unwrap().find(|plan| plan.metadata.name.as_deref() == Some("cake"));
    assert_eq!(cached.unwrap().data.tier, Tier::Gold);
    assert_eq!(plans.health()[0].undecodable_objects, 1);

    scene.delete("cake").await;
    eventually("the deletion", || async { plans.store().unwrap().len() == 1 }).await;
    trigger_both(2).await;
    assert_eq!((calls_of(&scene.log, "cake"), plans.health()[0].undecodable_objects), (1, 0));
}

#[tokio::test]
async fn an_object_that_never_decoded_is_reported_after_a_start_and_reconciled_once_it_is_mended() {
    let scene = Scene::new().await;
    set_tier(&scene, "cake", "Platinum").await;
    let (_, running) = operator(&scene, &scene.log).await;
    let gauge = async |count: u8| {
        let labels = r#"{cluster="default",controller="ConfigMap",kind="ConfigMap"}"#;
        if cfg!(feature = "prometheus") {
            running
                .shows("/metrics", 200, &format!("bakery_cache_undecodable_objects{labels} {count}\n"))
                .await;
        }
    };
    scene.log.pass("cake apply failed").await;
    assert!(scene.event("cake").await.contains("the object is not reconciled"));
    gauge(1).await;
    assert_eq!(calls_of(&scene.log, "cake"), 0);

    set_tier(&scene, "cake", "Silver").await;
    scene.log.pass("cake apply completed").await;
    gauge(0).await;
}
