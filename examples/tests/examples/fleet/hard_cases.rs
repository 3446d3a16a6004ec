//! An operator reconciles all of its hub's Spreads, so these cases take turns on one hub.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::api::Patch;
use kube_testkit::{ControlPlane, Fault, Match, eventually};
use serde_json::json;

use super::rig::{Hub, Spoke};
use crate::replica::Replica;

#[tokio::test]
async fn the_operator_keeps_its_promises_in_hard_cases() {
    let (hub, shared) = tokio::join!(Hub::start(), ControlPlane::shared());
    let spoke = hub.spoke("east", shared.unwrap()).await;
    let mut replica = hub.replica().await;
    copies_follow_their_source_and_are_repaired(&hub, &spoke).await;
    copies_follow_the_labels_of_spokes(&hub, &spoke).await;
    a_foreign_config_map_survives_even_a_race(&hub, &spoke).await;
    copies_are_removed_after_a_crash(&hub, &spoke, &mut replica).await;
    an_unreachable_spoke_holds_the_finalizer_until_it_returns_or_leaves(&hub, &spoke).await;
}

async fn copies_follow_their_source_and_are_repaired(hub: &Hub, spoke: &Spoke) {
    hub.spread("menu", "lunch", "edge").await;
    hub.reports("menu", "Ready=False SourceMissing").await;
    hub.source("lunch", "soup").await;
    spoke.holds("lunch", "soup", None).await;

    let data = json!({ "text": "spoilt", "extra": "" });
    for metadata in [json!({}), json!({ "labels": null }), json!({ "annotations": null })] {
        let damage = Patch::Merge(json!({ "metadata": metadata, "data": data }));
        spoke.maps.patch("lunch", &Default::default(), &damage).await.unwrap();
        let copy = spoke.holds("lunch", "soup", None).await;
        assert!(copy.metadata.labels.is_some() && copy.metadata.annotations.is_some());
    }
    spoke.maps.delete("lunch", &Default::default()).await.unwrap();
    spoke.holds("lunch", "soup", None).await;

    hub.delete("ConfigMap", "lunch").await;
    hub.reports("menu", "Ready=False SourceMissing").await;
    assert!(spoke.has("lunch").await);

    hub.source("dinner", "stew").await;
    hub.spread("menu", "dinner", "edge").await;
    hub.reports("menu", "Ready=True").await;
    assert!(spoke.has("dinner").await && !spoke.has("lunch").await);
}

async fn copies_follow_the_labels_of_spokes(hub: &Hub, spoke: &Spoke) {
    hub.publish("prices", "low").await;
    spoke.holds("prices", "low", None).await;
    hub.enrol(spoke, "core").await;
    spoke.loses("prices").await;
    hub.reports("prices", "Ready=True Copied: copies: 0").await;
    hub.enrol(spoke, "edge").await;
    spoke.holds("prices", "low", None).await;
}

/// Each of the operator's three writes is held up after its check, and meanwhile the name becomes someone else's.
async fn a_foreign_config_map_survives_even_a_race(hub: &Hub, spoke: &Spoke) {
    for method in ["POST", "PUT", "DELETE"] {
        let name = &*method.to_lowercase();
        if method != "POST" {
            hub.publish(name, "ours").await;
            hub.reports(name, "Ready=True").await;
        }
        let path = if method == "POST" { "/configmaps".to_owned() } else { format!("/configmaps/{name}") };
        let write = Match::any().method(method.parse().unwrap()).path_contains(path);
        let held = spoke.proxy.inject(write, Fault::delay(Duration::from_secs(3)));
        match method {
            "DELETE" => hub.delete("Spread", name).await,
            _ => hub.publish(name, "newer").await,
        }
        eventually("the write", || async { held.hits() > 0 }).await;

        let foreign = json!({ "metadata": { "name": name }, "data": { "text": "theirs" } });
        let foreign: ConfigMap = serde_json::from_value(foreign).unwrap();
        let foreign = match method {
            "POST" => spoke.maps.create(&Default::default(), &foreign).await.unwrap(),
            _ => spoke.maps.replace(name, &Default::default(), &foreign).await.unwrap(),
        };
        if method != "DELETE" {
            hub.reports(name, "does not belong to this Spread").await;
            hub.delete("Spread", name).await;
        }
        hub.loses_spread(name).await;
        held.remove();
        assert_eq!(spoke.maps.get(name).await.unwrap(), foreign);
    }
}

async fn copies_are_removed_after_a_crash(hub: &Hub, spoke: &Spoke, replica: &mut Replica) {
    for name in ["deleted", "narrowed"] {
        hub.publish(name, "old").await;
        spoke.holds(name, "old", None).await;
    }
    replica.process.kill().await.unwrap();
    hub.delete("Spread", "deleted").await;
    hub.spread("narrowed", "narrowed", "core").await;
    for name in ["released", "released-and-deleted"] {
        hub.leave_as_released(name, spoke).await;
    }
    hub.delete("Spread", "released-and-deleted").await;
    hub.expire_lease().await;
    assert!(spoke.has("deleted").await && spoke.has("narrowed").await);

    // The new process has no cache of the spoke, and must not take that for an empty one.
    spoke.proxy.refuse();
    *replica = hub.replica().await;
    hub.warns("CleanupFailed", "deleted").await;
    hub.reports("narrowed", "Ready=False SpokesFailed").await;
    hub.warns("CleanupFailed", "released-and-deleted").await;
    assert!(hub.has_spread("deleted").await && hub.has_spread("released-and-deleted").await);
    spoke.proxy.heal();
    for name in ["deleted", "released-and-deleted"] {
        hub.loses_spread(name).await;
        assert!(!spoke.has(name).await);
    }
    spoke.holds("released", "old", None).await;
    spoke.loses("narrowed").await;
}

async fn an_unreachable_spoke_holds_the_finalizer_until_it_returns_or_leaves(hub: &Hub, spoke: &Spoke) {
    hub.publish("stranded", "kept").await;
    spoke.holds("stranded", "kept", None).await;
    spoke.proxy.refuse();
    hub.delete("Spread", "stranded").await;
    hub.warns("CleanupFailed", "stranded").await;

    // It holds up no Spread that never reached it.
    hub.spread("elsewhere", "stranded", "core").await;
    hub.reports("elsewhere", "Ready=True").await;
    hub.delete("Spread", "elsewhere").await;
    hub.loses_spread("elsewhere").await;
    assert!(hub.has_spread("stranded").await);

    hub.delete("Secret", "east").await;
    hub.loses_spread("stranded").await;
    hub.reports("prices", "Ready=True Copied: copies: 0").await;
    assert!(spoke.has("stranded").await && spoke.has("prices").await);
}
