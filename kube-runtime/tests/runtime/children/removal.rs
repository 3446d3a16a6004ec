use std::sync::Arc;

use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use kube_core::CustomResource;
use kube_runtime::{Config, controller::Action, finalizer, pass::Error};
use kube_testkit::{Fault, Match, eventually};
use serde_json::json;

use super::{Family, PLACES, Place, RECORD, secret};
use crate::stepper::Stepper;

async fn owner_goes(family: &Family) {
    eventually("the owner to go", || async { family.owner().await.is_none() }).await;
}

#[tokio::test]
async fn prune_deletes_what_the_pass_has_neither_named_nor_kept() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        for name in ["applied", "failed", "kept", "unwanted"] {
            family.children(&turn).apply(secret(name, "")).await.unwrap();
        }
        family.children(&turn).create_once("key", || secret("once", "")).await.unwrap();

        let turn = stepper.again(turn).await;
        let children = family.children(&turn);
        children.apply(secret("applied", "")).await.unwrap();
        children.create_once("key", || secret("once", "")).await.unwrap();
        family.far.proxy.inject(Match::any().method(Method::PATCH).times(1), Fault::status(403));
        children.apply(secret("failed", "new")).await.unwrap_err();
        children.keep::<k8s_openapi::api::core::v1::Secret>(|child| child.name.as_deref() == Some("kept"));
        let prune = async { turn.pass.children().prune().await.unwrap() };
        assert_eq!(family.requests_of(prune).await, ["DELETE unwanted"], "{place:?}");
        assert_eq!(family.names().await, ["applied", "failed", "kept", "once"]);

        // With the last child, the record and the finalizer go.
        stepper.again(turn).await.pass.children().prune().await.unwrap();
        let owner = family.owner().await.unwrap();
        assert!(family.names().await.is_empty());
        assert!(owner.finalizers().is_empty() && !owner.annotations().contains_key(RECORD));
    }
}

#[tokio::test]
async fn prune_spares_an_object_that_has_replaced_a_child_unseen() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "ours")).await.unwrap();
    let turn = stepper.again(turn).await;
    family.far.hold_events("secrets").await;
    let foreign = family.secrets().replace("a", &Default::default(), &secret("a", "theirs")).await.unwrap();
    turn.pass.children().prune().await.unwrap();
    assert_eq!(family.secrets().get("a").await.unwrap(), foreign);
}

#[tokio::test]
async fn a_child_whose_write_was_cut_short_by_a_crash_is_removed_with_its_owner() {
    for place in [Place::OtherNamespace, Place::OtherCluster] {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        family.far.proxy.inject(Match::any().path_contains("secrets/a").times(1), Fault::reset_response());
        family.children(&turn).apply(secret("a", "")).await.unwrap_err();
        family.stop(stepper, turn).await;

        family.home.delete::<ConfigMap>("owner").await;
        assert_eq!(family.names().await, ["a"]);
        let _restarted = family.start();
        owner_goes(&family).await;
        assert!(family.names().await.is_empty(), "{place:?}");
    }
}

#[tokio::test]
async fn a_child_is_removed_with_its_owner_also_when_the_waits_are_off() {
    let family = Family::new(Place::OtherNamespace).await;
    let mut stepper = family.start_with(Config::default().wait_for_own_writes(false));
    let turn = stepper.next().await;
    family.far.hold_events("secrets").await;
    family.children(&turn).apply(secret("a", "")).await.unwrap();
    stepper.again(turn).await.pass.children().prune().await.unwrap();
    family.home.delete::<ConfigMap>("owner").await;
    stepper.idle_until(owner_goes(&family)).await;
    assert!(family.names().await.is_empty());
}

#[tokio::test]
async fn children_stay_until_the_reconcilers_own_finalizer_has_gone() {
    let family = Family::new(Place::OtherNamespace).await;
    let own = Patch::Merge(json!({ "metadata": { "finalizers": ["example.com/own"] } }));
    family.home.direct_api::<ConfigMap>().patch("owner", &PatchParams::default(), &own).await.unwrap();
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "")).await.unwrap();
    drop(turn);
    family.home.delete::<ConfigMap>("owner").await;
    let mut turn = stepper.next().await;
    while turn.object.metadata.deletion_timestamp.is_none() {
        turn = stepper.again(turn).await;
    }
    let turn = stepper.again(turn).await;
    assert_eq!(family.names().await, ["a"]);

    // No cache can show this child in time.
    family.far.hold_events("secrets").await;
    family.children(&turn).apply(secret("last", "")).await.unwrap();
    let (api, owner) = (family.home.api::<ConfigMap>(), Arc::clone(&turn.object));
    let cleanup = |_| async { Ok::<_, Error>(Action::await_change()) };
    turn.run(async move { finalizer(&api, "example.com/own", owner, cleanup).await.unwrap() }).await;
    drop(turn);
    owner_goes(&family).await;
    assert!(family.names().await.is_empty());
}

#[tokio::test]
async fn an_owner_that_is_being_deleted_gets_no_child_that_nothing_would_remove() {
    let family = Family::new(Place::OtherNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.home.delete::<ConfigMap>("owner").await;
    let error = family.children(&turn).apply(secret("a", "")).await.unwrap_err();
    assert!(matches!(error, Error::OwnerDeleted { .. }), "{error}");
    assert!(family.names().await.is_empty());
}

#[tokio::test]
async fn an_unreachable_cluster_holds_an_owner_with_children_there_until_it_leaves() {
    let family = Family::new(Place::OtherCluster).await;
    let mut stepper = family.start();
    let turn = family.first_turn(&mut stepper).await;
    family.children(&turn).apply(secret("a", "")).await.unwrap();
    assert_eq!(turn.pass.children().cluster_names().await, ["spokes/east"]);
    family.stop(stepper, turn).await;

    // The new controller has no cache of the cluster, and must not take that for an empty one.
    family.far.proxy.refuse();
    let mut stepper = family.start();
    let error = stepper.next().await.pass.children().prune().await.unwrap_err();
    assert!(error.to_string().starts_with("spokes/east: "), "{error}");
    family.home.delete::<ConfigMap>("owner").await;
    eventually("the cleanup to fail", || async { stepper.queue().retries >= 2 }).await;
    assert!(family.owner().await.is_some());

    family.spokes.remove("east");
    owner_goes(&family).await;
    assert_eq!(family.names().await, ["a"]);
}

#[derive(CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[kube(group = "never.example.com", version = "v1", kind = "Uninstalled", namespaced)]
struct UninstalledSpec {}

#[tokio::test]
async fn neither_a_lost_stamp_nor_a_kind_that_a_cluster_lacks_keeps_a_child() {
    let family = Family::new(Place::OtherCluster).await;
    let unserved = family.clusters.informer::<Uninstalled>(Default::default());
    let mut stepper = Stepper::of(family.controller().manages_informer(&unserved));
    family.clusters.wait_until_synced().await;
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "")).await.unwrap();
    drop(turn);
    let unstamp = Patch::Merge(json!({ "metadata": { "annotations": null } }));
    family.secrets().patch("a", &PatchParams::default(), &unstamp).await.unwrap();
    family.home.delete::<ConfigMap>("owner").await;
    stepper.idle_until(owner_goes(&family)).await;
    assert!(family.names().await.is_empty());
}
