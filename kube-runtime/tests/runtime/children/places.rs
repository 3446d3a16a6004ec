//! Which clusters `keep` and `prune` cover, and what becomes of children where no watch looks any more.

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Secret},
    rbac::v1::RoleBinding,
};
use kube_client::{Api, Resource, ResourceExt, api::DeleteParams, core::PartialObjectMeta};
use kube_runtime::{Clusters, Controller, clusters::Namespaces, controller::Action, finalizer, pass::Error};
use kube_testkit::{ControlPlane, eventually};
use serde_json::json;

use super::{Family, MANAGER, Place, RECORD, edit, secret, typed};
use crate::{scene::Scene, stepper::Stepper};

#[tokio::test]
async fn keep_and_prune_cover_the_same_children_on_each_view() {
    let family = Family::new(Place::OtherCluster).await;
    let mut stepper = family.start();
    let turn = family.first_turn(&mut stepper).await;
    turn.pass.children().apply(secret("near", "")).await.unwrap();
    family.children(&turn).apply(secret("far", "")).await.unwrap();
    let exist = async || {
        let near = family.home.direct_api::<Secret>().get_opt("near").await.unwrap();
        (near.is_some(), !family.names().await.is_empty())
    };

    let turn = stepper.again(turn).await;
    turn.pass.children().keep::<Secret>(|_| true);
    turn.pass.children().prune().await.unwrap();
    let turn = stepper.again(turn).await;
    family.children(&turn).keep::<Secret>(|_| true);
    family.children(&turn).prune().await.unwrap();
    assert_eq!(exist().await, (true, true));
    turn.pass.children().prune().await.unwrap();
    assert_eq!(exist().await, (false, true));
}

async fn binding_in_a_namespace_that_leaves<Owner>(home: &Scene, owners: Controller<Owner>)
where
    Owner: Resource<DynamicType = ()> + Send + Sync + 'static,
{
    let far = home.with_namespace(home.plane.namespace().await.unwrap());
    let enrol = async |value| {
        edit::<Namespace>(&far, &far.namespace, json!({ "metadata": { "labels": { "team-of": value } } }))
            .await
    };
    enrol(Some(&home.namespace)).await;
    let teams =
        Clusters::new("teams", Namespaces::new(home.proxied.clone(), &format!("team-of={}", home.namespace)));
    let bindings = teams.informer::<PartialObjectMeta<RoleBinding>>(Default::default());
    let mut stepper = Stepper::of(owners.with_field_manager(MANAGER).manages_informer(&bindings));
    bindings.wait_until_ready().await.unwrap();
    let turn = stepper.next().await;
    let reference = json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view" });
    let binding: RoleBinding = typed(json!({ "metadata": { "name": "a" }, "roleRef": reference }));
    turn.pass.in_cluster(&teams.iter().next().unwrap()).children().apply(binding).await.unwrap();

    enrol(None).await;
    eventually("the namespace to leave", || async { teams.iter().len() == 0 }).await;
    let turn = stepper.again(turn).await;
    turn.pass.children().prune().await.unwrap();
    assert!(far.direct_api::<RoleBinding>().get_opt("a").await.unwrap().is_none());
    assert!(!stepper.again(turn).await.object.annotations().contains_key(RECORD));
}

#[tokio::test]
async fn a_child_is_pruned_from_a_namespace_that_has_left_its_provider_whether_it_is_stamped_or_not() {
    let home = Scene::new().await;
    home.put_state("owner", "").await;
    binding_in_a_namespace_that_leaves(&home, Controller::new(home.api::<ConfigMap>(), home.config())).await;
    home.put::<Namespace>(&home.namespace, json!({})).await;
    binding_in_a_namespace_that_leaves(&home, Controller::new(home.api::<Namespace>(), home.config())).await;
}

#[tokio::test]
async fn a_program_that_no_longer_manages_anything_still_removes_the_children_of_a_deleted_owner() {
    let family = Family::new(Place::OtherNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "")).await.unwrap();
    family.stop(stepper, turn).await;
    family.home.delete::<ConfigMap>("owner").await;
    let _newer = Stepper::of(
        Controller::new(family.home.api::<ConfigMap>(), family.home.config()).with_field_manager(MANAGER),
    );
    eventually("the owner to go", || async { family.owner().await.is_none() }).await;
    assert!(family.names().await.is_empty());
}

#[tokio::test]
async fn an_owner_that_leaves_the_watchs_selector_keeps_its_children() {
    let family = Family::new(Place::OtherNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "")).await.unwrap();
    drop(stepper.again(turn).await);
    family.home.proxy.clear_requests();
    edit::<ConfigMap>(&family.home, "owner", json!({ "metadata": { "labels": null } })).await;
    let has_asked = || async {
        family.home.proxy.requests().iter().any(|it| it.uri.path().ends_with("/owner") && !it.open)
    };
    stepper.idle_until(eventually("the owner to be looked for", has_asked)).await;

    // This pass follows the one for the event.
    family.home.put_state("owner", "back").await;
    drop(stepper.next().await);
    assert_eq!(family.names().await, ["a"]);
}

#[tokio::test]
async fn an_owner_that_is_being_deleted_gets_a_child_only_for_its_cleanup() {
    // No garbage collector removes the finalizer of the foreground deletion there.
    let family =
        Family::on(Scene::on(ControlPlane::shared_local().await.unwrap()).await, Place::OwnNamespace).await;
    edit::<ConfigMap>(&family.home, "owner", json!({ "metadata": { "finalizers": ["example.com/own"] } }))
        .await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "")).await.unwrap();
    let turn = stepper.again(turn).await;

    // The child's event comes before the owner's.
    let held = family.home.hold_events("configmaps").await;
    let owners: Api<ConfigMap> = family.home.direct_api();
    owners.delete("owner", &DeleteParams::foreground()).await.unwrap();
    family.far.delete::<Secret>("a").await;
    let mut turn = super::after_changes(&family, &mut stepper, turn).await;
    assert!(matches!(family.children(&turn).apply(secret("a", "")).await, Err(Error::OwnerDeleted { .. })));
    held.remove();
    while turn.object.metadata.deletion_timestamp.is_none() {
        turn = stepper.again(turn).await;
    }
    let children = family.children(&turn);
    assert!(matches!(children.apply(secret("a", "")).await, Err(Error::OwnerDeleted { .. })));
    assert!(matches!(children.create_once("key", Secret::default).await, Err(Error::OwnerDeleted { .. })));

    let (api, owner) = (family.home.api::<ConfigMap>(), Arc::clone(&turn.object));
    let cleanup = async move |_| children.apply(secret("farewell", "")).await.map(|_| Action::await_change());
    turn.run(async move { finalizer(&api, "example.com/own", owner, cleanup).await.unwrap() }).await;
    assert_eq!(family.names().await, ["farewell"]);
}
