//! Children that other tools copy, strip and restore, and that a program lists, deletes and releases.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{ResourceExt, core::PartialObjectMeta};
use kube_runtime::pass::Error;
use kube_testkit::eventually;
use serde_json::json;

use super::{Family, PLACES, Place, after_changes, edit, secret, text};

async fn copy(family: &Family, original: &Secret, name: &str) -> Secret {
    let mut copy = original.clone();
    (copy.metadata.name, copy.metadata.uid, copy.metadata.resource_version) = (Some(name.into()), None, None);
    family.secrets().create(&Default::default(), &copy).await.unwrap()
}

#[tokio::test]
async fn a_copy_is_no_child_with_all_its_marks_or_with_its_labels_alone() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let original =
            family.children(&turn).create_once("password", || secret("shop", "soup")).await.unwrap();
        family.stop(stepper, turn).await;
        let mut unmarked = original.clone();
        unmarked.annotations_mut().remove("kube-runtime/child");
        let copies = [copy(&family, &original, "backup").await, copy(&family, &unmarked, "backup-2").await];

        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let children = family.children(&turn);
        assert_eq!(
            children.create_once::<Secret>("password", || panic!("it exists")).await.unwrap().uid(),
            original.uid()
        );
        children.prune().await.unwrap();
        assert_eq!(family.names().await, ["backup", "backup-2", "shop"], "{place:?}");

        let turn = stepper.again(turn).await;
        let children = family.children(&turn);
        let error = children.apply(secret("backup", "ours")).await.unwrap_err();
        assert!(matches!(error, Error::Foreign { .. }) && error.to_string().contains("a copy"), "{error}");
        children.delete::<Secret>("backup").await.unwrap();
        children.prune().await.unwrap();
        drop(turn);
        family.home.delete::<ConfigMap>("owner").await;
        stepper.idle_until(eventually("the owner to go", || async { family.owner().await.is_none() })).await;
        assert_eq!(family.secrets().list(&Default::default()).await.unwrap().items, copies);
    }
}

#[tokio::test]
async fn a_label_is_put_back_on_a_child_that_no_pass_names_also_after_a_restart() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let made = family.children(&turn).apply(secret("a", "soup")).await.unwrap();
        drop(stepper.again(turn).await);
        let strip = || edit::<Secret>(&family.far, "a", json!({ "metadata": { "labels": null } }));
        let is_repaired = || {
            eventually("the labels", || async {
                family.secrets().get("a").await.unwrap().labels() == made.labels()
            })
        };
        strip().await;
        stepper.idle_until(is_repaired()).await;

        drop(stepper);
        eventually("the watches to end", || async { family.far.open_watches("secrets") == 0 }).await;
        strip().await;
        let mut stepper = family.start();
        drop(family.first_turn(&mut stepper).await);
        stepper.idle_until(is_repaired()).await;
    }
}

#[tokio::test]
async fn a_child_without_labels_is_pruned_and_goes_with_its_owner() {
    let family = Family::new(Place::OtherCluster).await;
    let mut stepper = family.start();
    let turn = family.first_turn(&mut stepper).await;
    for name in ["pruned", "kept"] {
        family.children(&turn).apply(secret(name, "")).await.unwrap();
    }
    let turn = stepper.again(turn).await;
    edit::<Secret>(&family.far, "pruned", json!({ "metadata": { "labels": null } })).await;
    family.stop(stepper, turn).await;

    let mut stepper = family.start();
    let turn = family.first_turn(&mut stepper).await;
    turn.pass.children().keep::<Secret>(|child| child.name.as_deref() == Some("kept"));
    turn.pass.children().prune().await.unwrap();
    assert_eq!(family.names().await, ["kept"]);
    family.stop(stepper, turn).await;

    edit::<Secret>(&family.far, "kept", json!({ "metadata": { "labels": null } })).await;
    family.home.delete::<ConfigMap>("owner").await;
    let _restarted = family.start();
    eventually("the owner to go", || async { family.owner().await.is_none() }).await;
    assert!(family.names().await.is_empty());
}

#[tokio::test]
async fn only_a_successor_adopts_and_not_what_was_released() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        let children = family.children(&turn);
        for name in ["named", "released", "unnamed"] {
            children.apply(secret(name, "soup")).await.unwrap();
        }
        let password = children.create_once("key", Secret::default).await.unwrap();
        children.release::<Secret>("released").await.unwrap();
        drop(children);
        family.stop(stepper, turn).await;

        // A restore drops owner references, and gives the owner a new UID.
        for name in family.names().await {
            edit::<Secret>(&family.far, &name, json!({ "metadata": { "ownerReferences": null } })).await;
        }
        edit::<ConfigMap>(&family.home, "owner", json!({ "metadata": { "finalizers": null } })).await;
        family.home.delete::<ConfigMap>("owner").await;
        family.home.put_state("stranger", "").await;
        let mut stepper = family.start();
        let turn = family.first_turn(&mut stepper).await;
        assert!(matches!(
            family.children(&turn).apply(secret("named", "soup")).await,
            Err(Error::Foreign { .. })
        ));
        drop(turn);

        let successor = family.home.put_state("owner", "").await;
        let turn = stepper.next().await;
        let children = family.children(&turn);
        let adopted = children.apply(secret("named", "soup")).await.unwrap();
        assert_eq!(adopted.labels().get("kube-runtime/owner-uid"), successor.uid().as_ref());
        assert_eq!(
            children.create_once::<Secret>("key", || panic!("it exists")).await.unwrap().uid(),
            password.uid()
        );
        let error = children.apply(secret("released", "soup")).await.unwrap_err();
        assert!(error.to_string().ends_with("it was released"), "{error}");
        children.prune().await.unwrap();
        assert_eq!(family.names().await.len(), 4, "{place:?}");
    }
}

#[tokio::test]
async fn a_field_of_a_restored_child_goes_when_it_is_dropped_and_those_of_others_stay() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let turn = stepper.next().await;
    family.children(&turn).apply(secret("a", "soup")).await.unwrap();
    let saved = edit::<Secret>(&family.far, "a", json!({ "stringData": { "theirs": "" } })).await;
    family.far.delete::<Secret>("a").await;
    copy(&family, &saved, "a").await;

    let turn = after_changes(&family, &mut stepper, turn).await;
    assert_eq!(text(&family.children(&turn).apply(secret("a", "soup")).await.unwrap()), "soup");
    let emptied = family.children(&turn).apply(Secret { data: None, ..secret("a", "") }).await.unwrap();
    assert_eq!(Vec::from_iter(emptied.data.unwrap().into_keys()), ["theirs"]);
}

#[tokio::test]
async fn a_program_lists_deletes_and_releases_its_children() {
    for place in PLACES {
        let family = Family::new(place).await;
        let mut stepper = family.start();
        let mut turn = family.first_turn(&mut stepper).await;
        for name in ["c", "b", "a"] {
            family.children(&turn).apply(secret(name, name)).await.unwrap();
        }
        copy(&family, &family.secrets().get("a").await.unwrap(), "copy").await;
        // The first pass has written them, and the second has them in its cache.
        for _ in 0..2 {
            let listed = family.children(&turn).list::<Secret>().await.unwrap();
            assert_eq!(listed.iter().map(text).collect::<Vec<_>>(), ["a", "b", "c"]);
            turn = stepper.again(turn).await;
        }

        let children = family.children(&turn);
        let part = async {
            for _ in 0..2 {
                children.delete::<Secret>("a").await.unwrap();
                children.release::<Secret>("b").await.unwrap();
            }
            let left = children.list::<PartialObjectMeta<Secret>>().await.unwrap();
            assert_eq!(left.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["c"]);
        };
        assert_eq!(family.requests_of(part).await, ["DELETE a", "PATCH b", "GET a", "GET b"]);
        stepper.again(turn).await.pass.children().prune().await.unwrap();
        assert_eq!(family.names().await, ["b", "copy"]);
        let released = family.secrets().get("b").await.unwrap();
        assert!(released.labels().is_empty() && released.owner_references().is_empty());
        assert_eq!(json!(released.annotations()), json!({ "kube-runtime/released": super::MANAGER }));
    }
}
