//! Subscribers that are slow, late or never polled, and predicates.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube_client::{Api, ResourceExt, core::ObjectMeta};
use kube_runtime::{
    Controller, Informer, Predicate, PredicateConfig, WatchStreamExt,
    controller::{Action, Error, ReconcileReason, RunnerError, trigger_others, trigger_owners},
    predicates,
    reflector::{self, ObjectRef},
    watcher::{self, Event},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    engine::{hold_thread, rest, within},
    model::{CONFIG_MAPS, SECRETS, Server},
};

pub(crate) fn object(name: &str, uid: &str, generation: i64) -> ConfigMap {
    let metadata = ObjectMeta {
        name: Some(name.into()),
        uid: Some(uid.into()),
        generation: Some(generation),
        ..Default::default()
    };
    ConfigMap { metadata, ..Default::default() }
}

/// The items that are there now.
fn available<S: Stream + Unpin>(stream: &mut S) -> Vec<S::Item> {
    std::iter::from_fn(|| tokio::task::unconstrained(stream.next()).now_or_never().flatten()).collect()
}

fn generations(objects: Vec<Arc<ConfigMap>>) -> BTreeMap<String, i64> {
    objects.iter().map(|it| (it.name_any(), it.metadata.generation.unwrap())).collect()
}

/// Lets the other tasks run until they are idle.
pub(crate) async fn settle() {
    sleep(Duration::from_secs(1)).await;
}

#[test]
fn nobody_waits_for_a_subscriber_and_its_backlog_is_bounded() {
    let (reader, mut writer) = reflector::store_shared(1);
    let mut idle = writer.subscribe().unwrap();
    for generation in 0..5000 {
        writer.apply_watcher_event(&Event::Apply(object(
            &format!("kept-{}", generation % 10),
            "u",
            generation,
        )));
        let fleeting = object(&format!("fleeting-{generation}"), "u", 0);
        writer.apply_watcher_event(&Event::Apply(fleeting.clone()));
        writer.apply_watcher_event(&Event::Delete(fleeting));
    }
    let mut backlog = available(&mut idle);
    assert!(backlog.len() < 600, "{} objects waited", backlog.len());
    backlog.retain(|object| object.name_any().starts_with("kept"));
    assert_eq!(generations(backlog), generations(reader.state()));
}

#[test]
fn a_late_subscriber_gets_what_is_cached_and_then_changes() {
    let (_, mut writer) = reflector::store();
    writer.apply_watcher_event(&Event::Apply(object("a", "u", 1)));
    let mut late = writer.subscribe().unwrap();
    writer.apply_watcher_event(&Event::Apply(object("b", "u", 1)));
    drop(writer);
    let names = late.by_ref().map(|object| object.name_any()).collect::<Vec<_>>().now_or_never();
    assert_eq!(names.unwrap(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_hears_of_a_child_that_came_and_went_while_the_controller_was_not_polled() {
    let server = Server::default();
    server.state().put(CONFIG_MAPS, "owner", json!({}));
    let mut runs = Controller::new(Api::<ConfigMap>::all(server.client()), watcher::Config::default())
        .owns(Api::<Secret>::all(server.client()), watcher::Config::default())
        .run_requests(|_, _| async { Ok::<_, std::io::Error>(Action::await_change()) }, Arc::new(()));
    runs.next().await.unwrap().unwrap();

    let owner = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "u" }]);
    server.state().put(SECRETS, "child", json!({ "metadata": { "ownerReferences": owner } }));
    server.state().delete(SECRETS, "child");
    for other in (0..1000).map(|number| format!("other-{number}")) {
        server.state().put(SECRETS, &other, json!({}));
        server.state().delete(SECRETS, &other);
    }
    settle().await;
    let run = tokio::time::timeout(Duration::from_secs(5), runs.next()).await.unwrap();
    assert_eq!(run.unwrap().unwrap().0.name, "owner");
}

#[tokio::test(start_paused = true)]
async fn an_informers_predicate_sees_both_states_and_lets_deletes_pass() {
    let server = Server::default();
    let labelled = |value| json!({ "metadata": { "labels": { "tier": value } } });
    server.state().put(CONFIG_MAPS, "a", labelled("edge"));
    let informer = Informer::new(Api::<ConfigMap>::all(server.client()), watcher::Config::default());
    informer.wait_until_ready().await.unwrap();
    let mut changes = informer.when_changed(predicates::labels).subscribe();

    server.state().put(CONFIG_MAPS, "a", labelled("edge"));
    server.state().put(CONFIG_MAPS, "a", labelled("core"));
    server.state().delete(CONFIG_MAPS, "a");
    settle().await;
    let tier =
        |object: Option<Arc<ConfigMap>>| object.map_or("-".to_owned(), |it| it.labels()["tier"].clone());
    let seen: Vec<_> =
        available(&mut changes).iter().map(|it| tier(it.before()) + ">" + &tier(it.after())).collect();
    assert_eq!(seen, ["->edge", "edge>core", "core>-"]);
}

#[tokio::test]
async fn a_stream_predicate_passes_deletes_and_new_uids() {
    let events = [
        Event::Apply(object("a", "first", 1)),
        Event::Apply(object("a", "first", 1)),
        Event::Apply(object("a", "first", 2)),
        Event::Apply(object("a", "second", 2)),
        Event::Delete(object("a", "second", 2)),
    ];
    let describe = |item: watcher::Result<ConfigMap>| {
        item.map(|it| (it.uid().unwrap(), it.metadata.generation.unwrap()))
    };
    let passed = stream::iter(events.map(Ok))
        .touched_objects()
        .predicate_filter(predicates::generation.combine(predicates::labels), PredicateConfig::default())
        .map(|item| describe(item).unwrap());
    let expected =
        [("first", 1), ("first", 2), ("second", 2), ("second", 2)].map(|(uid, at)| (uid.to_owned(), at));
    assert_eq!(passed.collect::<Vec<_>>().await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_stream_predicate_forgets_after_its_ttl() {
    let objects = stream::iter([0, 5, 11]).then(|pause| async move {
        sleep(Duration::from_secs(pause)).await;
        Ok(object("a", "u", 1))
    });
    let config = PredicateConfig::default().ttl(Duration::from_secs(10));
    assert_eq!(objects.predicate_filter(predicates::generation, config).count().await, 2);
}

#[tokio::test]
async fn a_trigger_names_the_child_and_reaches_its_former_owner() {
    let child = |owner: &str| {
        let owners = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": "u" }]);
        serde_json::from_value::<Secret>(
            json!({ "metadata": { "name": "child", "ownerReferences": owners } }),
        )
    };
    let triggers = trigger_owners::<ConfigMap, _>(stream::iter([child("old"), child("new")]), (), ());
    let triggers: Vec<_> = triggers.map(Result::unwrap).collect().await;
    assert_eq!(triggers.iter().map(|it| &it.obj_ref.name).collect::<Vec<_>>(), ["old", "new", "old"]);
    assert!(matches!(
        &triggers[0].reason,
        ReconcileReason::RelatedObjectUpdated { obj_ref } if obj_ref.name == "child" && obj_ref.dyntype.kind == "Secret"
    ));
}

#[tokio::test(start_paused = true)]
async fn a_predicate_passes_a_restored_object_whose_generation_is_the_same() {
    let server = Server::default();
    let write = |generation: i64, spec: &str| {
        let fields = json!({ "metadata": { "generation": generation }, "data": { "spec": spec } });
        server.state().put(CONFIG_MAPS, "a", fields);
    };
    write(1, "first");
    let backup = server.state().backup();
    write(2, "lost");
    let informer = Informer::new(Api::<ConfigMap>::all(server.client()), watcher::Config::default());
    let mut runs = Controller::for_informer(&informer.when_changed(predicates::generation))
        .run_requests(rest, Arc::new(()));
    assert_eq!(within(5, &mut runs).await.len(), 1);

    server.state().restore_from(backup);
    write(2, "present");
    assert_eq!(within(20, &mut runs).await.len(), 1);
}

#[test]
fn a_shared_stream_that_is_far_behind_still_names_every_owner() {
    let (_, mut writer) = reflector::store_shared(1);
    let mut idle = writer.subscribe().unwrap();
    for number in 0..3000 {
        let mut child = object(&format!("child-{number}"), "u", 0);
        child.owner_references_mut().push(OwnerReference { name: number.to_string(), ..Default::default() });
        writer.apply_watcher_event(&Event::Apply(child.clone()));
        writer.apply_watcher_event(&Event::Delete(child));
    }
    let owners: BTreeSet<_> =
        available(&mut idle).iter().map(|child| child.owner_references()[0].name.clone()).collect();
    assert_eq!(owners.len(), 3000);
}

#[tokio::test(start_paused = true)]
async fn a_controller_of_a_shared_stream_reports_an_object_that_does_not_decode() {
    let server = Server::default();
    server.state().put(CONFIG_MAPS, "a", json!({ "data": "no map" }));
    let (reader, writer) = reflector::store_shared::<ConfigMap>(1);
    let handle = writer.subscribe().unwrap();
    let events = watcher::watcher(Api::all(server.client()), watcher::Config::default());
    tokio::spawn(events.reflect_shared(writer).count());
    let mut runs = Controller::for_shared_stream(handle, reader).run_requests(rest, Arc::new(()));
    let reports = within(5, &mut runs).await;
    assert!(
        matches!(reports.last(), Some(Err(Error::RunnerError(RunnerError::Undecodable { .. })))),
        "{reports:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn adapters_give_up_the_thread_while_a_slow_function_drops_every_item() {
    let calls = Cell::new(0);
    let work = || {
        calls.set(calls.get() + 1);
        hold_thread(Duration::from_millis(10));
    };
    let events = || stream::repeat_with(|| Ok(Event::Apply(object("a", "u", 1)))).take(100);
    let predicate = |_: &ConfigMap| {
        work();
        Some(0)
    };
    let mapper = |_| {
        work();
        None::<ObjectRef<ConfigMap>>
    };
    let config = PredicateConfig::default;
    let adapters = [
        events().applied_objects().predicate_filter(predicate, config()).count().boxed_local(),
        events().applied_objects().fuse().predicate_filter(predicate, config()).count().boxed_local(),
        trigger_others(events().applied_objects(), mapper, ()).count().boxed_local(),
    ];
    for adapter in adapters {
        calls.set(0);
        assert_eq!(adapter.now_or_never(), None);
        assert!(calls.get() <= 2, "{} calls in one poll", calls.get());
    }
}
