//! What the owner remembers of the children that are made once.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
};
use kube_client::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{
    Controller,
    controller::Action,
    finalizer,
    pass::{Error, JobState},
};
use serde_json::json;

use super::{Family, MANAGER, PLACES, Place, RECORD, after_changes, edit, owner_of, secret, text, typed};
use crate::{scene::Scene, stepper::Stepper};

#[tokio::test]
async fn a_child_that_someone_deletes_is_an_error_unless_the_program_chose_recreating() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        family.children(&turn).create_once("key", || secret("a", "first")).await.unwrap();
        let turn = stepper.again(turn).await;
        family.stop(stepper, turn).await;
        family.far.delete::<Secret>("a").await;

        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let children = family.children(&turn);
        let error = children.create_once("key", || secret("a", "second")).await.unwrap_err();
        assert!(matches!(error, Error::Lost { .. }) && family.names().await.is_empty(), "{error}");
        assert_eq!(
            text(&children.recreating().create_once("key", || secret("a", "third")).await.unwrap()),
            "third"
        );
    }
}

#[tokio::test]
async fn a_key_is_free_again_when_the_program_has_pruned_deleted_or_forgotten_it() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let mut turn = stepper.next().await;
    for way in ["prune", "delete", "forget", "forget unnamed", "end"] {
        assert_eq!(text(&family.children(&turn).create_once("key", || secret("a", way)).await.unwrap()), way);
        turn = stepper.again(turn).await;
        assert!(family.owner().await.unwrap().annotations().contains_key(RECORD));
        if way.starts_with("forget") {
            family.far.delete::<Secret>("a").await;
            turn = after_changes(&family, &mut stepper, turn).await;
        }
        match (way, family.children(&turn)) {
            ("prune", children) => children.prune().await.unwrap(),
            ("delete", children) => children.delete::<Secret>("a").await.unwrap(),
            ("forget", children) => children.forget::<Secret>("key"),
            (_, children) => children.forget_unnamed(),
        }
        turn = stepper.again(turn).await;
        // The key of a child that exists stays.
        assert_eq!(family.owner().await.unwrap().annotations().contains_key(RECORD), way == "end", "{way}");
    }
}

#[tokio::test]
async fn a_new_key_with_the_name_of_an_old_one_is_an_error_also_without_the_labels() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).create_once("monday", || secret("backup", "first")).await.unwrap();
    edit::<Secret>(&family.far, "backup", json!({ "metadata": { "labels": null } })).await;
    let turn = after_changes(&family, &mut stepper, turn).await;
    let children = family.children(&turn);
    let error = children.create_once("tuesday", || secret("backup", "second")).await.unwrap_err();
    assert!(matches!(error, Error::NameOfOtherKey { .. }), "{error}");
    children.prune().await.unwrap();
    assert_eq!(text(&family.secrets().get("backup").await.unwrap()), "first");
}

#[tokio::test]
async fn a_full_record_refuses_new_keys_and_keeps_the_old_ones() {
    let family = Family::new(Place::OwnNamespace).await;
    let keys: serde_json::Map<_, _> =
        (1..4096).map(|number| (format!("{number:012x}"), json!("succeeded"))).collect();
    let record = json!({ "namespace": family.home.namespace, "name": "owner", "keys": keys }).to_string();
    edit::<ConfigMap>(&family.home, "owner", json!({ "metadata": { "annotations": { RECORD: record } } }))
        .await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).create_once("last", || secret("a", "")).await.unwrap();

    let turn = stepper.again(turn).await;
    let children = family.children(&turn);
    let error = children.create_once("more", || secret("b", "")).await.unwrap_err();
    assert!(matches!(error, Error::RecordFull { limit: 4096, .. }), "{error}");
    assert_eq!(family.names().await, ["a"]);
    children.create_once::<Secret>("last", || panic!("it exists")).await.unwrap();
    children.forget_unnamed();
    children.create_once("more", || secret("b", "")).await.unwrap();
}

#[tokio::test]
async fn a_job_that_has_failed_and_was_pruned_does_not_run_again() {
    let scene = Scene::on(kube_testkit::ControlPlane::shared_local().await.unwrap()).await;
    let mut stepper = owner_of::<Job>(&scene).await;
    let pod = json!({ "containers": [{ "name": "a", "image": "a" }], "restartPolicy": "Never" });
    let job =
        || typed::<Job>(json!({ "metadata": { "name": "a" }, "spec": { "template": { "spec": pod } } }));
    let mut turn = stepper.next().await;
    assert_eq!(turn.pass.children().run_job("key", job).await.unwrap().state, JobState::Running);

    let conditions = ["FailureTarget", "Failed"].map(|kind| json!({ "type": kind, "status": "True" }));
    let status =
        Patch::Merge(json!({ "status": { "startTime": "2026-01-01T00:00:00Z", "conditions": conditions } }));
    scene.direct_api::<Job>().patch_status("a", &PatchParams::default(), &status).await.unwrap();
    while turn.pass.children().run_job("key", job).await.unwrap().state != JobState::Failed {
        drop(turn);
        turn = stepper.next().await;
    }
    let turn = stepper.again(turn).await;
    turn.pass.children().prune().await.unwrap();

    let turn = stepper.again(turn).await;
    let ask = async {
        let run = turn.pass.children().run_job("key", job).await.unwrap();
        assert_eq!((run.state, run.job), (JobState::Failed, None));
        let stand_in = turn.pass.children().create_once("key", job).await.unwrap();
        assert_eq!((stand_in.uid(), stand_in.status.unwrap().failed), (None, Some(1)));
    };
    assert_eq!(scene.requests_of(ask).await, [""; 0]);
    assert!(scene.direct_api::<Job>().get_opt("a").await.unwrap().is_none());
}

#[tokio::test]
async fn a_derived_name_is_valid_for_a_service_whatever_the_owner_is_called() {
    let scene = Scene::new().await;
    let owners = ["shop-v1.2", "1.shop"];
    for name in owners {
        scene.put_state(name, "").await;
    }
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config());
    let mut stepper = Stepper::of(controller.with_field_manager(MANAGER).manages::<Service>());
    let mut turns = Vec::new();
    for _ in owners {
        let turn = stepper.next().await;
        turn.pass
            .children()
            .create_once("key", || typed::<Service>(json!({ "spec": { "clusterIP": "None" } })))
            .await
            .unwrap();
        turns.push(turn);
    }
    let services = scene.direct_api::<Service>().list(&Default::default()).await.unwrap();
    let prefixes: Vec<_> =
        services.iter().map(|it| it.name_any().rsplit_once('-').unwrap().0.to_owned()).collect();
    assert_eq!(prefixes, ["service-1-shop", "shop-v1-2"]);
}

#[tokio::test]
async fn an_owner_reference_follows_the_version_of_the_api_whether_the_child_is_named_or_not() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    for name in ["named", "unnamed"] {
        let made = family.children(&turn).create_once(name, || secret(name, "")).await.unwrap();
        let mut reference = made.owner_references()[0].clone();
        reference.api_version = "v1beta1".into();
        edit::<Secret>(&family.far, name, json!({ "metadata": { "ownerReferences": [reference] } })).await;
    }
    let turn = after_changes(&family, &mut stepper, turn).await;
    family.children(&turn).create_once::<Secret>("named", || panic!("it exists")).await.unwrap();
    let _next = stepper.again(turn).await;
    for child in family.secrets().list(&Default::default()).await.unwrap() {
        assert_eq!(child.owner_references()[0].api_version, "v1");
    }
}

#[tokio::test]
async fn a_cleanup_gets_a_child_that_the_garbage_collector_has_orphaned_or_taken() {
    let family = Family::new(Place::OwnNamespace).await;
    edit::<ConfigMap>(&family.home, "owner", json!({ "metadata": { "finalizers": ["example.com/own"] } }))
        .await;
    let mut stepper = family.start();
    let mut turn = stepper.next().await;
    for name in ["orphaned", "taken"] {
        family.children(&turn).create_once(name, || secret(name, "first")).await.unwrap();
    }
    turn = stepper.again(turn).await;
    family.home.delete::<ConfigMap>("owner").await;
    edit::<Secret>(&family.far, "orphaned", json!({ "metadata": { "ownerReferences": null } })).await;
    family.far.delete::<Secret>("taken").await;
    turn = after_changes(&family, &mut stepper, turn).await;
    while turn.object.metadata.deletion_timestamp.is_none() {
        turn = stepper.again(turn).await;
    }

    let (api, owner, children) =
        (family.home.api::<ConfigMap>(), turn.object.clone(), family.children(&turn));
    let cleanup = async move |_| {
        let orphaned = children.create_once("orphaned", || secret("orphaned", "second")).await?;
        assert!(text(&orphaned) == "first" && orphaned.owner_references().is_empty());
        children.create_once("taken", || secret("taken", "second")).await.map(|_| Action::await_change())
    };
    turn.run(async move { finalizer(&api, "example.com/own", owner, cleanup).await.unwrap() }).await;
}
