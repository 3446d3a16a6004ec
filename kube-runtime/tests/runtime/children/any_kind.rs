//! Children and reads of kinds that no declaration names.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, ServiceAccount};
use kube_client::{
    Api, ResourceExt,
    core::{DynamicObject, GroupVersionKind},
};
use kube_runtime::{Controller, pass::Error, predicates};
use kube_testkit::eventually;
use serde_json::json;

use super::{Family, MANAGER, PLACES, Place, RECORD, edit, owner_of, secret, typed};
use crate::{scene::Scene, stepper::Stepper};

fn secrets() -> GroupVersionKind {
    GroupVersionKind::gvk("", "v1", "Secret")
}

fn dynamic_secret(name: &str) -> DynamicObject {
    typed(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name } }))
}

fn of_any_kind(family: &Family) -> Stepper<ConfigMap> {
    let controller = Controller::new(family.home.api::<ConfigMap>(), family.home.config());
    Stepper::of(controller.with_field_manager(MANAGER).manages_any().manages_any_in(&family.clusters))
}

#[tokio::test]
async fn a_kind_is_watched_while_it_has_children_and_is_pruned_by_a_process_that_never_names_it() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = of_any_kind(&family);
        let turn = family.first_turn(&mut stepper).await;
        assert_eq!(family.far.open_watches("secrets"), 0);
        family.children(&turn).apply(dynamic_secret("dynamic")).await.unwrap();
        family.children(&turn).apply(secret("typed", "")).await.unwrap();

        let turn = stepper.again(turn).await;
        let idle = family.requests_of(async {
            family.children(&turn).apply(dynamic_secret("dynamic")).await.unwrap();
            family.children(&turn).apply(secret("typed", "")).await.unwrap();
            turn.pass.children().prune().await.unwrap();
        });
        assert_eq!(idle.await, [""; 0], "{place:?}");
        // It ends in the middle of a pass, which has saved nothing at its end.
        family.stop(stepper, turn).await;

        let mut stepper = of_any_kind(&family);
        let turn = family.first_turn(&mut stepper).await;
        turn.pass.children().prune().await.unwrap();
        assert_eq!(family.names().await, [""; 0], "{place:?}");
        let turn = stepper.again(turn).await;
        turn.pass.children().prune().await.unwrap();
        drop(turn);
        stepper
            .idle_until(eventually("the watch to end", || async { family.far.open_watches("secrets") == 0 }))
            .await;
        assert!(!family.owner().await.unwrap().annotations().contains_key(RECORD), "{place:?}");
    }
}

#[tokio::test]
async fn a_view_of_a_kind_serves_the_calls_that_take_no_object() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = of_any_kind(&family);
    let turn = stepper.next().await;
    let unnamed = turn.pass.children().delete::<DynamicObject>("a").await.unwrap_err();
    assert!(unnamed.to_string().contains("of_kind"), "{unnamed}");
    assert!(
        turn.pass
            .of_kind(&GroupVersionKind::gvk("absent.example.com", "v1", "Oven"))
            .await
            .unwrap()
            .is_none()
    );

    let children = turn.pass.of_kind(&secrets()).await.unwrap().unwrap().children();
    let once = children.create_once("key", DynamicObject::default).await.unwrap();
    children
        .create_or_update("edited", |child: &mut DynamicObject| child.data["type"] = json!("own"))
        .await
        .unwrap();
    children.apply(dynamic_secret("gone")).await.unwrap();
    children.delete::<DynamicObject>("gone").await.unwrap();

    let turn = stepper.again(turn).await;
    let children = turn.pass.of_kind(&secrets()).await.unwrap().unwrap().children();
    assert_eq!(
        children.create_once::<DynamicObject>("key", || unreachable!()).await.unwrap().uid(),
        once.uid()
    );
    assert_eq!(children.list::<DynamicObject>().await.unwrap().len(), 2);
    turn.pass.children().keep::<DynamicObject>(|child| child.name.as_deref() == Some("edited"));
    children.prune().await.unwrap();
    assert_eq!(family.names().await, ["edited".to_owned(), once.name_any()]);
}

#[tokio::test]
async fn a_read_of_any_kind_is_tracked_and_its_watch_ends_with_the_last_reader() {
    let scene = Scene::new().await;
    scene.put_state("owner", "").await;
    let mut stepper = Stepper::of(Controller::new(scene.api::<ConfigMap>(), scene.config()).reads_any());
    let turn = stepper.next().await;
    let view = turn.pass.of_kind(&secrets()).await.unwrap().unwrap();
    assert_eq!(view.read::<DynamicObject>("token").await.unwrap(), None);
    assert_eq!(turn.pass.read::<ServiceAccount>("nobody").await.unwrap(), None);
    drop(turn);

    scene.put::<Secret>("token", json!({ "type": "own" })).await;
    let turn = stepper.next().await;
    let view = turn.pass.of_kind(&secrets()).await.unwrap().unwrap();
    assert_eq!(view.read::<DynamicObject>("token").await.unwrap().unwrap().data["type"], "own");
    drop((view, turn));
    eventually("the unread kind's watch to end", || async { scene.open_watches("serviceaccounts") == 0 })
        .await;
    assert_eq!(scene.open_watches("secrets"), 1);

    scene.delete::<ConfigMap>("owner").await;
    eventually("the last watch to end", || async { scene.open_watches("secrets") == 0 }).await;
}

#[tokio::test]
async fn a_dynamic_child_of_a_kind_that_is_not_declared_is_refused() {
    let scene = Scene::new().await;
    let mut stepper = owner_of::<Secret>(&scene).await;
    let turn = stepper.next().await;
    turn.pass.children().apply(dynamic_secret("declared")).await.unwrap();
    let account: DynamicObject =
        typed(json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": "a" } }));
    let error = turn.pass.children().apply(account).await.unwrap_err();
    assert!(matches!(&error, Error::Usage(advice) if advice.contains("manages_any")), "{error}");
}

#[tokio::test]
async fn a_namespace_is_let_go_unless_the_program_allows_its_deletion() {
    let scene = Scene::new().await;
    let [owner, spared, deleted] =
        ["owner", "spared", "deleted"].map(|name| format!("{}-{name}", scene.namespace));
    let namespace = |name: &str| typed::<Namespace>(json!({ "metadata": { "name": name } }));
    let namespaces = Api::<Namespace>::all(scene.direct.clone());
    namespaces.create(&Default::default(), &namespace(&owner)).await.unwrap();
    // The owner is cluster-scoped, so that its children could have owner references.
    let owners = kube_runtime::watcher::Config::default().fields(&format!("metadata.name={owner}"));
    let mut stepper = Stepper::of(
        Controller::new(namespaces.clone(), owners).with_field_manager(MANAGER).manages::<Namespace>(),
    );
    let turn = stepper.next().await;
    assert_eq!(turn.pass.children().apply(namespace(&spared)).await.unwrap().owner_references().len(), 0);
    let children = turn.pass.children().deleting_namespaces_and_crds();
    assert_eq!(children.apply(namespace(&deleted)).await.unwrap().owner_references().len(), 1);

    let turn = stepper.again(turn).await;
    turn.pass.children().prune().await.unwrap();
    let left = namespaces.get(&spared).await.unwrap();
    assert!(
        left.metadata.deletion_timestamp.is_none() && !left.labels().contains_key("kube-runtime/managed-by")
    );
    assert!(
        namespaces.get_opt(&deleted).await.unwrap().is_none_or(|it| it.metadata.deletion_timestamp.is_some())
    );
}

#[tokio::test]
async fn a_predicate_keeps_updates_of_children_and_of_reads_from_the_owner() {
    let scene = Scene::new().await;
    scene.put_state("owner", "").await;
    for name in ["quiet", "loud"] {
        scene.put::<ServiceAccount>(name, json!({})).await;
    }
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config()).with_field_manager(MANAGER);
    let mut stepper = Stepper::of(
        controller
            .manages_when::<Secret>(predicates::labels)
            .reads_when::<ServiceAccount>(predicates::labels),
    );
    let mut turn = stepper.next().await;
    for name in ["quiet", "loud"] {
        turn.pass.children().apply(secret(name, "")).await.unwrap();
    }
    turn = stepper.again(turn).await;
    // A watch keeps the order of its events, so a trigger by `quiet` would come with or before that by `loud`.
    for kind in ["Secret", "ServiceAccount"] {
        turn.pass.read_all::<ServiceAccount>(&Default::default()).await.unwrap();
        for (name, field) in [("quiet", "annotations"), ("loud", "labels")] {
            let patch = json!({ "metadata": { field: { "touched": "yes" } } });
            match kind {
                "Secret" => drop(edit::<Secret>(&scene, name, patch).await),
                _ => drop(edit::<ServiceAccount>(&scene, name, patch).await),
            }
        }
        drop(turn);
        turn = stepper.next().await;
        let reasons = Vec::from_iter(turn.reasons.iter().map(ToString::to_string));
        assert!(
            matches!(&reasons[..], [only] if only.contains(kind) && only.contains("loud")),
            "{reasons:?}"
        );
    }
}
