//! Single cases that need the garbage collector, a `Manager`, or Events.

use std::time::Duration;

use futures::{StreamExt, stream};
use http::Method;
use k8s_controller::{Controller, Manager, manager};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
};
use kube_client::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use kube_runtime::{pass::JobState, watcher};
use kube_testkit::{allow, eventually};
use serde_json::json;

use super::{
    operator::{Shop, ShopSpec, Style},
    server,
    world::{OWNER, World},
};

fn spec() -> ShopSpec {
    ShopSpec { maps: 1, text: "soup".into(), far: true, zone: "north".into(), job: "monday".into() }
}

async fn settled(style: Style) -> World {
    let mut world = World::new(style).await;
    world.start().await;
    world.create_owner(spec()).await;
    world.pass().await;
    world
}

async fn event(world: &World, text: &str) {
    let owner = world.owner().await.unwrap();
    eventually(text, || async {
        let events = world.events_of(&owner).await;
        if events.iter().any(|event| event.contains(text)) { Ok(()) } else { Err(format!("{events:?}")) }
    })
    .await;
}

async fn collector_has_finished(world: &World) {
    eventually("the garbage collector", || async { world.owner().await.unwrap().finalizers().len() == 1 })
        .await;
}

#[tokio::test]
async fn an_orphan_delete_spares_stamped_children_also_while_the_operator_is_stopped_and_a_successor_adopts()
{
    let mut world = settled(Style { derives_names: true, has_far_password: true, ..Style::default() }).await;
    let uids = async |world: &World| world.things().await.iter().map(|thing| thing.uid()).collect::<Vec<_>>();
    let before = uids(&world).await;
    world.stop().await;
    world.shops.delete(OWNER, &DeleteParams::orphan()).await.unwrap();
    collector_has_finished(&world).await;
    world.start().await;
    world.owner_goes().await;
    assert_eq!(uids(&world).await, before);

    world.create_owner(spec()).await;
    world.pass().await;
    assert_eq!(uids(&world).await, before);
    world.shops.delete(OWNER, &DeleteParams::default()).await.unwrap();
    eventually("the children to go", || async { world.things().await.is_empty() }).await;
}

#[tokio::test]
async fn an_owner_whose_witness_was_removed_leaves_its_stamped_children_and_says_so() {
    let mut world = settled(Style::default()).await;
    world.patch_owner(json!({ "metadata": { "managedFields": [{}] } })).await;
    let owner = world.owner().await.unwrap();
    world.stop().await;
    // No child beside the owner is left to tell either.
    world.shops.delete(OWNER, &DeleteParams::foreground()).await.unwrap();
    collector_has_finished(&world).await;
    world.start().await;
    world.owner_goes().await;
    assert!(world.thing::<ConfigMap>("shop-far").await.is_some());
    eventually("an Event", || async {
        world.events_of(&owner).await.iter().any(|it| it.starts_with("ChildLeft"))
    })
    .await;
}

#[tokio::test]
async fn a_foreground_deletion_waits_for_a_child_with_a_finalizer() {
    for name in ["shop-0", "shop-far"] {
        let world = settled(Style::default()).await;
        let child = world.thing::<ConfigMap>(name).await.unwrap();
        world.patch(&child, json!({ "metadata": { "finalizers": ["example.com/held"] } })).await;
        world.shops.delete(OWNER, &DeleteParams::foreground()).await.unwrap();
        eventually("the child's deletion to begin, and the Job to go", || async {
            let has_begun =
                world.thing::<ConfigMap>(name).await.unwrap().object.metadata.deletion_timestamp.is_some();
            has_begun && world.thing::<Job>("shop-monday").await.is_none()
        })
        .await;
        assert!(world.owner().await.is_some());
        world.patch(&child, json!({ "metadata": { "finalizers": null } })).await;
        world.owner_goes().await;
        assert!(world.things().await.is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn owners_that_are_deleted_as_soon_as_they_are_made_leave_no_child() {
    let mut world = settled(Style::default()).await;
    let flash = async |number: u64| {
        let (name, spec) = (format!("flash{number}"), ShopSpec { maps: 0, ..spec() });
        world.shops.create(&PostParams::default(), &Shop::new(&name, spec)).await.unwrap();
        // The delay is the input. Nothing is waited for.
        tokio::time::sleep(Duration::from_millis(number % 20)).await;
        world.shops.delete(&name, &DeleteParams::default()).await.unwrap();
    };
    stream::iter(0..100).for_each(&flash).await;
    eventually("the owners to go", || async {
        world.shops.list(&Default::default()).await.unwrap().items.len() == 1
    })
    .await;
    world.pass().await;
    eventually("the children to go", || async {
        let mut left = world.things().await;
        left.retain(|thing| thing.object.name_any().starts_with("flash"));
        if left.is_empty() { Ok(()) } else { Err(format!("{left:?}")) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_deletion_of_a_namespace_is_no_failure() {
    let mut world = settled(Style::default()).await;
    for number in 0..10 {
        world
            .shops
            .create(&PostParams::default(), &Shop::new(&format!("till{number}"), spec()))
            .await
            .unwrap();
    }
    eventually("all Jobs", || async {
        world.things().await.iter().filter(|it| it.is::<Job>()).count() == 11
    })
    .await;
    world.pass().await;
    world.namespaces().delete(&world.home, &DeleteParams::default()).await.unwrap();
    // The namespace controller may take the owners first. This pass is sure to meet the deletion.
    eventually("admission to know of the deletion", || async {
        let mut probe = world.thing::<Secret>("shop-password").await.unwrap().exported();
        probe.object.metadata.name = Some(format!("probe-{}", fastrand::u32(..)));
        world.create(&probe).await.is_none()
    })
    .await;
    world.delete(&world.thing::<Secret>("shop-password").await.unwrap()).await;
    world.delete(&world.thing::<ConfigMap>("shop-0").await.unwrap()).await;

    eventually("the namespace to go", || async {
        world.namespaces().get_opt(&world.home).await.unwrap().is_none()
    })
    .await;
    assert!(world.things().await.is_empty());
    assert_eq!(world.keeper.findings.lock().failed_passes, 0);
    assert!(!world.proxy.requests().iter().any(|request| request.uri.path().contains("/events")));
}

#[tokio::test]
async fn a_password_that_is_deleted_is_not_replaced_until_someone_says_so() {
    let mut world = settled(Style::default()).await;
    world.stop().await;
    world.delete(&world.thing::<Secret>("shop-password").await.unwrap()).await;
    world.start().await;
    event(&world, "shop-password").await;
    assert!(world.thing::<Secret>("shop-password").await.is_none());

    // It is done as the error says.
    let error = world.keeper.findings.lock().last_pass.errors[0].clone();
    let (key, annotation) =
        error.split_once("remove the key ").unwrap().1.split_once(" from the owner's annotation ").unwrap();
    let mut record: serde_json::Value =
        world.owner().await.unwrap().annotations()[annotation].parse().unwrap();
    record["keys"].as_object_mut().unwrap().remove(key).unwrap();
    world.patch_owner(json!({ "metadata": { "annotations": { annotation: record.to_string() } } })).await;
    eventually("a new password", || world.thing::<Secret>("shop-password")).await;
}

#[tokio::test]
async fn a_job_runs_once_and_its_end_is_known_after_it_has_expired_unless_nobody_saw_it() {
    for (is_running, expected) in [(true, JobState::Succeeded), (false, JobState::Unseen)] {
        let mut world = settled(Style::default()).await;
        assert_eq!(world.keeper.findings.lock().last_pass.job, Some(JobState::Running));
        let job = world.thing::<Job>("shop-monday").await.unwrap();
        let held = world
            .proxy
            .inject(kube_testkit::Match::any().path_contains("/jobs"), kube_testkit::Fault::hold_events());
        if !is_running {
            world.stop().await;
        }
        // No pass can read the Job between its end and its expiry.
        world.complete(&job).await;
        world.delete(&job).await;
        held.remove();
        world.start().await;
        eventually("the end", || async { world.keeper.findings.lock().last_pass.job == Some(expected) })
            .await;
        world.pass().await;

        world.stop().await;
        world.start().await;
        world.pass().await;
        assert_eq!(world.pass().await, [""; 0]);
        assert_eq!(world.keeper.findings.lock().last_pass.job, Some(expected));
        assert!(world.thing::<Job>("shop-monday").await.is_none());
    }
}

#[tokio::test]
async fn a_copy_of_an_owner_gets_children_of_its_own() {
    let world = settled(Style::default()).await;
    let original = world.owner().await.unwrap();
    let mut copy = Shop::new("till", spec());
    (copy.metadata.annotations, copy.metadata.finalizers) =
        (original.metadata.annotations, original.metadata.finalizers);
    world.shops.create(&PostParams::default(), &copy).await.unwrap();
    eventually("its password", || world.thing::<Secret>("till-password")).await;
    eventually("its Job", || world.thing::<Job>("till-monday")).await;
}

#[tokio::test]
async fn an_operator_with_the_permissions_of_the_last_release_says_so_and_destroys_nothing() {
    let mut world = World::new(Style::default()).await;
    let manage = ["get", "list", "watch", "create", "patch", "delete"];
    let rules = [
        allow("actors.example.com", &["shops"], &["get", "list", "watch"]),
        allow("", &["configmaps", "secrets", "services", "pods"], &manage),
        allow("batch", &["jobs"], &manage),
        allow("events.k8s.io", &["events"], &["create", "patch"]),
    ];
    let user = server().await.user(rules).await.unwrap();
    world.start_with(user.client().await.unwrap());
    world.create_owner(ShopSpec { far: false, ..spec() }).await;
    event(&world, "PermissionMissing: the controller needs `update` on shops/finalizers").await;
    event(&world, "PermissionMissing: the controller needs `patch` on shops").await;

    world.patch_owner(json!({ "spec": { "text": "stew" } })).await;
    world.pass().await;
    assert_eq!(world.thing::<ConfigMap>("shop-0").await.unwrap().object.data["data"]["text"], "stew");
    assert_eq!(world.keeper.findings.lock().failed_passes, 0);
    // The process remembers what the owner cannot.
    world.delete(&world.thing::<Secret>("shop-password").await.unwrap()).await;
    event(&world, "was made once").await;
    assert!(world.thing::<Secret>("shop-password").await.is_none());
}

#[tokio::test]
async fn a_manager_refuses_two_controllers_that_would_prune_each_others_children() {
    let world = World::new(Style::default()).await;
    let client = world.proxy.client().await.unwrap();
    let controller = |name: &str, namespace: &str, selector: &str| {
        let config = watcher::Config::default().labels(selector);
        Controller::namespaced(client.clone(), world.keeper.clone(), namespace, config)
            .with_name(name)
            .manages::<Secret>()
    };
    let start =
        async |first, second| Manager::new("pair").add(first).add(second).shutdown_on(async {}).run().await;
    let home = &world.home;
    for selectors in [["", ""], ["tier=a", "team=b"], ["tier in (a,b)", "tier!=a"]] {
        let error = start(controller("one", home, selectors[0]), controller("two", home, selectors[1]))
            .await
            .unwrap_err();
        assert!(
            matches!(error, manager::Error::SharedFieldManager { .. })
                && error.to_string().contains("with_field_manager")
        );
    }
    assert!(world.proxy.requests().iter().all(|request| request.method == Method::GET));

    start(controller("one", home, ""), controller("two", home, "").with_field_manager("two")).await.unwrap();
    start(controller("one", home, ""), controller("two", &world.far, "")).await.unwrap();
    start(controller("one", home, "tier=a"), controller("two", home, "tier!=a")).await.unwrap();
    assert!(
        Api::<Secret>::namespaced(world.client.clone(), home)
            .list(&Default::default())
            .await
            .unwrap()
            .items
            .is_empty()
    );
}
