use std::time::Duration;

use http::Method;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace, Secret},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::{
    Resource, ResourceExt,
    api::{PartialObjectMeta, Patch, PatchParams, PostParams},
};
use kube_runtime::{Config, Controller, owner::OwnerStamp, pass::Error};
use kube_testkit::{Fault, Match, eventually};
use serde_json::{Value, json};

use super::{Family, MANAGER, PLACES, Place, RECORD, owner_of, secret, text};
use crate::{scene::Scene, stepper::Stepper};

fn reference_to<K: Resource<DynamicType = ()>>(owner: &K) -> OwnerReference {
    OwnerReference { block_owner_deletion: Some(true), ..owner.controller_owner_ref(&()).unwrap() }
}

async fn damage(family: &Family, name: &str, patch: Value) {
    family.secrets().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
}

#[tokio::test]
async fn a_child_is_made_with_one_write_and_marked_for_its_place() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let apply = async |children: kube_runtime::pass::Children, wanted: &str| {
            let apply =
                async { assert_eq!(text(&children.apply(secret("a", wanted)).await.unwrap()), wanted) };
            family.requests_of(apply).await
        };
        assert_eq!(apply(family.children(&turn), "soup").await, ["PATCH a"], "{place:?}");
        assert!(apply(family.children(&turn), "soup").await.is_empty());
        let turn = stepper.again(turn).await;
        assert!(apply(family.children(&turn), "soup").await.is_empty());
        assert_eq!(apply(family.children(&turn), "stew").await, ["PATCH a"]);

        // These are stored formats.
        let (child, owner) = (family.secrets().get("a").await.unwrap(), family.owner().await.unwrap());
        let labels = json!({ "kube-runtime/managed-by": MANAGER, "kube-runtime/owner-uid": owner.uid() });
        assert_eq!(json!(child.labels()), labels);
        assert_eq!(child.managed_fields()[0].manager.as_deref(), Some(MANAGER));
        let (stamp, record) = (OwnerStamp::of(&child.metadata), owner.annotations().get(RECORD));
        if place == Place::OwnNamespace {
            assert_eq!(child.owner_references(), [reference_to(&owner)]);
            assert!(stamp.is_none() && record.is_none() && owner.finalizers().is_empty());
        } else {
            assert_eq!((stamp.map(|stamp| stamp.uid), child.owner_references().len()), (owner.uid(), 0));
            let kinds = json!([["v1", "Secret", "secrets", family.far.namespace]]);
            let clusters = match place {
                Place::OtherCluster => json!({ "spokes/east": { "stamped": true, "kinds": kinds } }),
                _ => json!({ "default": { "stamped": true, "local": true, "kinds": kinds } }),
            };
            let witness = format!("{} v1", owner.uid().unwrap());
            let expected = json!({ "namespace": family.home.namespace, "name": "owner", "witness": witness, "clusters": clusters, "keys": {} });
            assert_eq!(serde_json::from_str::<Value>(record.unwrap()).unwrap(), expected);
            assert_eq!(owner.finalizers(), [RECORD]);
        }
        let of_owner = json!({ "cluster": "default", "group": "", "kind": "ConfigMap", "namespace": family.home.namespace, "name": "owner", "uid": owner.uid() });
        let mut mark = json!({ "manager": MANAGER, "kind": "Secret", "namespace": family.far.namespace, "name": "a", "owner": of_owner });
        if place == Place::OtherCluster {
            mark["cluster"] = "spokes/east".into();
        }
        assert_eq!(serde_json::from_str::<Value>(&child.annotations()["kube-runtime/child"]).unwrap(), mark);
        let watches = family.far.proxy.requests().into_iter().filter(|it| it.uri.path().ends_with("secrets"));
        assert!(watches.into_iter().all(|watch| watch.accept.contains("as=PartialObjectMetadata")));
    }
}

#[tokio::test]
async fn drift_lost_marks_and_deletion_are_repaired() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let made = family.children(&turn).apply(secret("a", "soup")).await.unwrap();
        drop(turn);
        for patch in [
            Some(json!({ "stringData": { "text": "spoilt" } })),
            Some(json!({ "metadata": { "labels": null } })),
            Some(json!({ "metadata": { "annotations": null, "ownerReferences": null } })),
            None,
        ] {
            match patch {
                Some(patch) => damage(&family, "a", patch).await,
                None => family.far.delete::<Secret>("a").await,
            }
            let state = |it: Secret| {
                (it.data, it.metadata.labels, it.metadata.annotations, it.metadata.owner_references)
            };
            // Only the watch starts these passes, and an earlier event may start the first.
            while family.secrets().get_opt("a").await.unwrap().map(state) != Some(state(made.clone())) {
                let turn = stepper.next().await;
                family.children(&turn).apply(secret("a", "soup")).await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn a_foreign_object_is_never_taken_over_or_pruned() {
    for place in PLACES {
        let family = Family::new(place).await;
        let other = family.far.put_state("other", "").await;
        let owner = family.owner().await.unwrap();
        let labels =
            |manager| json!({ "kube-runtime/managed-by": manager, "kube-runtime/owner-uid": owner.uid() });
        let foreigners = [
            ("plain", json!({})),
            (
                "adopted",
                json!({ "labels": labels(MANAGER), "ownerReferences": [other.controller_owner_ref(&())] }),
            ),
            ("of-another-controller", json!({ "labels": labels("other") })),
        ];
        let mut before = Vec::new();
        for (name, metadata) in &foreigners {
            before.push(family.far.put::<Secret>(name, json!({ "metadata": metadata })).await);
        }
        let mut stepper = family.start();
        let mut turn = family.first_turn(&mut stepper).await;
        while turn.object.name_any() != "owner" {
            turn = stepper.next().await;
        }
        let children = family.children(&turn);
        children.prune().await.unwrap();
        for foreign in before {
            let name = &foreign.name_any();
            for result in [
                children.apply(secret(name, "ours")).await,
                children.recreating().apply(secret(name, "ours")).await,
                children.create_once(name, || secret(name, "ours")).await,
                children
                    .create_or_update(name, |child: &mut Secret| child.data = secret(name, "ours").data)
                    .await,
            ] {
                let error = result.unwrap_err();
                assert!(matches!(error, Error::Foreign { .. }), "{place:?} {name}: {error}");
            }
            assert_eq!(family.secrets().get(name).await.unwrap(), foreign);
        }
    }
}

#[tokio::test]
async fn an_object_that_takes_the_name_during_an_apply_is_left_alone() {
    for child_existed in [false, true] {
        let family = Family::new(Place::OwnNamespace).await;
        let mut stepper = family.start();
        let turn = stepper.next().await;
        let children = family.children(&turn);
        if child_existed {
            children.apply(secret("a", "old")).await.unwrap();
        }
        let patches = Match::any().method(Method::PATCH).times(1);
        let delayed = family.far.proxy.inject(patches, Fault::delay(Duration::from_secs(2)));
        let usurp = async {
            eventually("the apply", || async { delayed.hits() == 1 }).await;
            if child_existed {
                family.far.delete::<Secret>("a").await;
            }
            family.secrets().create(&PostParams::default(), &secret("a", "theirs")).await.unwrap()
        };
        let (result, foreign) = tokio::join!(children.apply(secret("a", "ours")), usurp);
        assert!(matches!(result, Err(Error::Foreign { .. })), "{result:?}");
        assert_eq!(family.secrets().get("a").await.unwrap(), foreign);
    }
}

#[tokio::test]
async fn a_child_is_made_once_despite_a_lost_response_stale_caches_and_a_restart() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start_with(Config::default().wait_for_own_writes(false));
        let turn = family.first_turn(&mut stepper).await;
        let unnamed = |text| Secret { metadata: Default::default(), ..secret("", text) };
        let key = "any text / even ünïcode";
        let hold = family.far.hold_events("secrets").await;
        family.far.proxy.inject(Match::any().method(Method::POST).times(1), Fault::reset_response());
        family.children(&turn).create_once(key, || unnamed("first")).await.unwrap_err();
        let turn = stepper.again(turn).await;
        let made = family.children(&turn).create_once(key, || unnamed("second")).await.unwrap();
        assert_eq!((text(&made), family.names().await), ("first", vec![made.name_any()]));
        assert!(made.name_any().starts_with("owner-"));
        hold.remove();
        family.stop(stepper, turn).await;

        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let children = family.children(&turn);
        let find = async {
            for _ in 0..2 {
                assert_eq!(children.create_once::<Secret>(key, || panic!("it exists")).await.unwrap(), made);
            }
        };
        assert_eq!(family.requests_of(find).await, [format!("GET {}", made.name_any())]);
        children.create_once("another key", || unnamed("third")).await.unwrap();
        assert_eq!(family.names().await.len(), 2);
    }
}

#[tokio::test]
async fn a_child_that_is_made_once_gets_back_its_marks_and_keeps_its_data() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let made = family.children(&turn).create_once("key", || secret("a", "first")).await.unwrap();
    drop(turn);
    damage(&family, "a", json!({ "metadata": { "labels": null }, "stringData": { "text": "edited" } })).await;
    while family.secrets().get("a").await.unwrap().labels() != made.labels() {
        let turn = stepper.next().await;
        family.children(&turn).create_once("key", || secret("a", "second")).await.unwrap();
    }
    assert_eq!(text(&family.secrets().get("a").await.unwrap()), "edited");
}

#[tokio::test]
async fn an_update_writes_only_what_differs_and_removes_what_others_added() {
    let family = Family::new(Place::OtherCluster).await;
    let mut stepper = family.start();
    let turn = family.first_turn(&mut stepper).await;
    let children = family.children(&turn);
    let update = async |wanted: &str| {
        let mirror = |child: &mut Secret| child.data = secret("", wanted).data;
        family.requests_of(async { drop(children.create_or_update("a", mirror).await.unwrap()) }).await
    };
    assert_eq!(update("soup").await, ["POST secrets"]);
    assert!(update("soup").await.is_empty());
    damage(&family, "a", json!({ "stringData": { "extra": "" } })).await;
    assert_eq!(update("stew").await, ["PUT a", "GET a", "GET a", "PUT a"]);
    assert_eq!(family.secrets().get("a").await.unwrap().data, secret("", "stew").data);
}

fn workload<K: serde::de::DeserializeOwned>(image: &str, mut spec: Value) -> K {
    let pod =
        json!({ "containers": [{ "name": "a", "image": image }], "restartPolicy": spec["restartPolicy"] });
    spec["template"] = json!({ "metadata": { "labels": { "app": "a" } }, "spec": pod });
    serde_json::from_value(json!({ "metadata": { "name": "a" }, "spec": spec })).unwrap()
}

#[tokio::test]
async fn a_change_to_an_immutable_field_says_so_or_recreates_the_child() {
    let scene = Scene::new().await;
    let mut stepper = owner_of::<Job>(&scene).await;
    let turn = stepper.next().await;
    let children = turn.pass.children();
    let job = |image| workload::<Job>(image, json!({ "restartPolicy": "Never", "suspend": true }));
    let first = children.apply(job("first")).await.unwrap();

    let error = children.apply(job("second")).await.unwrap_err();
    let message = error.to_string();
    assert!(matches!(error, Error::Immutable { .. }) && message.contains("spec.template"), "{message}");
    // A replacement that the server would refuse must not cost the child.
    let error = children.recreating().apply(job("")).await.unwrap_err();
    assert!(matches!(error, Error::Request { .. }), "{error}");
    assert_eq!(scene.direct_api::<Job>().get("a").await.unwrap().uid(), first.uid());

    let second = children.recreating().apply(job("second")).await.unwrap();
    assert_ne!(second.uid(), first.uid());
}

#[tokio::test]
async fn a_change_to_a_childs_status_is_read_and_causes_no_write() {
    let scene = Scene::on(kube_testkit::ControlPlane::shared_local().await.unwrap()).await;
    let mut stepper = owner_of::<StatefulSet>(&scene).await;
    let set = || workload::<StatefulSet>("a", json!({ "selector": { "matchLabels": { "app": "a" } } }));
    let turn = stepper.next().await;
    turn.pass.children().apply(set()).await.unwrap();
    // The first pass ends with a list, which must be over before requests are counted.
    let turn = stepper.again(turn).await;
    turn.pass.children().apply(set()).await.unwrap();
    drop(turn);

    let status = Patch::Merge(json!({ "status": { "replicas": 1, "readyReplicas": 1 } }));
    scene.direct_api::<StatefulSet>().patch_status("a", &PatchParams::default(), &status).await.unwrap();
    let until_ready = async {
        loop {
            let turn = stepper.next().await;
            if turn.pass.children().apply(set()).await.unwrap().status.unwrap().ready_replicas == Some(1) {
                break drop(stepper.again(turn).await.pass.children().apply(set()).await.unwrap());
            }
        }
    };
    assert_eq!(scene.requests_of(until_ready).await, ["GET a"]);
}

#[tokio::test]
async fn a_cluster_scoped_owner_refers_from_any_namespace_and_a_namespaced_one_stamps_a_cluster_scoped_child()
{
    let scene = Scene::new().await;
    let owner = scene.put::<Namespace>(&scene.namespace, json!({})).await;
    let controller = Controller::new(scene.api::<Namespace>(), scene.config());
    let mut stepper = Stepper::of(controller.with_field_manager(MANAGER).manages::<Secret>());
    let turn = stepper.next().await;
    let error = turn.pass.children().apply(secret("a", "")).await.unwrap_err();
    assert!(error.to_string().contains("needs a metadata.namespace"), "{error}");
    let child = turn.pass.in_namespace(&scene.namespace).children().apply(secret("a", "")).await.unwrap();
    assert_eq!(child.owner_references(), [reference_to(&owner)]);

    let mut stepper = owner_of::<Namespace>(&scene).await;
    let wanted =
        serde_json::from_value(json!({ "metadata": { "name": format!("{}-child", scene.namespace) } }));
    let child: Namespace = stepper.next().await.pass.children().apply(wanted.unwrap()).await.unwrap();
    assert!(child.owner_references().is_empty() && OwnerStamp::of(&child.metadata).is_some());
}

#[tokio::test]
async fn what_a_program_lacks_is_named() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let children = turn.pass.children();
    let map = ConfigMap { metadata: secret("a", "").metadata, ..ConfigMap::default() };
    let mut unnamed = Stepper::of(
        Controller::new(family.home.api::<ConfigMap>(), family.home.config()).manages::<Secret>(),
    );
    for (error, text) in [
        (children.apply(map).await.unwrap_err(), "`manages::<ConfigMap>()`"),
        (children.apply(Secret::default()).await.unwrap_err(), "needs a metadata.name"),
        (
            turn.pass.in_namespace("far").children().apply(secret("a", "")).await.unwrap_err(),
            "`manages_informer`",
        ),
        (
            unnamed.next().await.pass.children().apply(secret("a", "")).await.unwrap_err(),
            "`with_field_manager`",
        ),
    ] {
        assert!(matches!(&error, Error::Usage(message) if message.contains(text)), "{error}");
    }
}

#[tokio::test]
async fn a_child_that_its_deleted_owner_has_orphaned_is_not_adopted_again() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "old")).await.unwrap();
    // This is what garbage collection does under the policy Orphan.
    damage(&family, "a", json!({ "metadata": { "ownerReferences": null } })).await;
    family.home.delete::<ConfigMap>("owner").await;
    let error = family.children(&turn).apply(secret("a", "new")).await.unwrap_err();
    assert!(matches!(error, Error::OwnerDeleted { .. }), "{error}");
    assert!(family.secrets().get("a").await.unwrap().owner_references().is_empty());
}

#[tokio::test]
async fn a_copy_of_an_object_that_was_read_does_not_keep_its_owners() {
    let family = Family::new(Place::OtherNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let controller = OwnerReference { uid: "other".into(), ..turn.object.controller_owner_ref(&()).unwrap() };
    let metadata = json!({ "ownerReferences": [controller] });
    let mut source = family.home.put::<Secret>("a", json!({ "metadata": metadata })).await;
    source.metadata.namespace = None;
    assert!(family.children(&turn).apply(source.clone()).await.unwrap().owner_references().is_empty());
    source.metadata.uid = None;
    let error = family.children(&turn).apply(source).await.unwrap_err();
    assert!(error.to_string().contains("names another controller"), "{error}");
}

#[tokio::test]
async fn a_child_that_names_its_own_namespace_is_found_by_its_key() {
    let family = Family::new(Place::OtherNamespace).await;
    let mut stepper = family.start();
    let mut turn = stepper.next().await;
    for name in ["first", "second"] {
        let mut child = secret(name, "");
        child.metadata.namespace = Some(family.far.namespace.clone());
        assert_eq!(turn.pass.children().create_once("key", || child).await.unwrap().name_any(), "first");
        turn = stepper.again(turn).await;
    }
}

#[tokio::test]
async fn an_update_that_is_too_large_is_no_reason_to_recreate() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let children = family.children(&turn).recreating();
    let append = |key: &'static str| {
        let data = secret("", &"x".repeat(600_000)).data.unwrap().remove("text").unwrap();
        children.create_or_update("a", move |child: &mut Secret| {
            drop(child.data.get_or_insert_default().insert(key.into(), data.clone()))
        })
    };
    let made = append("first").await.unwrap();
    assert!(matches!(append("second").await, Err(Error::Request { .. })));
    assert_eq!(family.secrets().get("a").await.unwrap().resource_version(), made.resource_version());
}

#[tokio::test]
async fn a_child_that_could_not_be_looked_up_by_its_key_is_not_pruned() {
    let family = Family::new(Place::OtherCluster).await;
    let mut stepper = family.start();
    let turn = family.first_turn(&mut stepper).await;
    family.children(&turn).create_once("password", || secret("a", "soup")).await.unwrap();
    family.stop(stepper, turn).await;

    let outage = family.far.proxy.inject(Match::any().path_contains("/secrets"), Fault::status(500));
    let mut stepper = family.start();
    let turn = stepper.next().await;
    let error = family.children(&turn).create_once("password", || secret("a", "stew")).await.unwrap_err();
    assert_eq!(error.status().map(|status| status.code), Some(500), "{error}");
    outage.remove();
    eventually("a prune to succeed", || async { family.children(&turn).prune().await }).await;
    assert_eq!(family.names().await, ["a"]);
}

#[tokio::test]
async fn neither_a_pass_that_has_ended_nor_metadata_alone_can_destroy_a_child() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = family.first_turn(&mut stepper).await;
    let outlived = family.children(&turn);
    let turn = stepper.again(turn).await;
    let children = family.children(&turn);
    children.apply(secret("a", "soup")).await.unwrap();

    let error = outlived.prune().await.unwrap_err();
    assert!(error.to_string().contains("has ended"), "{error}");
    let error = children.create_or_update("a", |_: &mut PartialObjectMeta<Secret>| {}).await.unwrap_err();
    assert!(error.to_string().contains("metadata alone"), "{error}");
    assert_eq!(text(&family.secrets().get("a").await.unwrap()), "soup");
}
