//! Work stays in proportion to what has changed. These tests count runs and calls, and time nothing.

use std::{
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, ResourceExt, core::ObjectMeta};
use kube_runtime::{
    Clusters, Controller, Informer,
    clusters::{ManualProvider, Member},
    controller::{Action, Request},
    predicates,
    reflector::{self, Index},
    watcher::Event,
};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::{
    engine::{rest, server_with, within},
    model::{CONFIG_MAPS, SECRETS},
    subscribers::{object, settle},
};

#[tokio::test(start_paused = true)]
async fn a_rotation_runs_only_the_objects_of_its_own_cluster() {
    let (provider, server) = (ManualProvider::new(), server_with(0..20));
    for name in (0..20).map(|number| number.to_string()) {
        let owner = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": "u" }]);
        server.state().put(SECRETS, &name, json!({ "metadata": { "ownerReferences": owner } }));
    }
    let connect = |number: usize| provider.add(Member::new(number.to_string(), server.client()));
    (0..200).for_each(connect);
    let fleet = Clusters::new("spokes", provider.clone());
    let mut runs = Controller::for_informer(&fleet.informer(Default::default()))
        .owns_informer(&fleet.informer::<Secret>(Default::default()))
        .run_requests(rest, Arc::new(()));
    assert_eq!(within(5, &mut runs).await.len(), 200 * 20);

    (0..3).for_each(connect);
    assert_eq!(within(5, &mut runs).await.len(), 3 * 20);
}

#[tokio::test(start_paused = true)]
async fn updates_that_a_predicate_drops_run_nothing_however_many_come_at_once() {
    let server = server_with(0..10_000);
    let objects = Informer::new(Api::<ConfigMap>::all(server.client()), Default::default());
    let mut runs =
        Controller::for_informer(&objects.when_changed(predicates::labels)).run_requests(rest, Arc::new(()));
    assert_eq!(within(5, &mut runs).await.len(), 10_000);

    for number in 0..5000 {
        server.state().put(CONFIG_MAPS, &number.to_string(), json!({ "data": { "key": "changed" } }));
    }
    server.state().put(CONFIG_MAPS, "9999", json!({ "metadata": { "labels": { "tier": "edge" } } }));
    // The controller is not polled meanwhile, so its backlog is merged.
    settle().await;
    assert_eq!(within(5, &mut runs).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_cluster_gets_a_slot_however_many_hung_ones_joined_before_it() {
    let provider = ManualProvider::new();
    let objects = Clusters::new("spokes", provider.clone()).informer::<ConfigMap>(Default::default());
    let reconcile = |request: Request<ConfigMap>, _| async move {
        if request.cluster.name() != "spokes/healthy" {
            pending::<()>().await;
        }
        Ok::<_, io::Error>(Action::await_change())
    };
    let mut runs = Controller::for_informer(&objects).run_requests(reconcile, Arc::new(()));
    for hung in 0..100 {
        provider.add(Member::new(format!("hung-{hung}"), server_with(0..70).client()));
        within(2, &mut runs).await;
        if [1, 9, 99].contains(&hung) {
            provider.add(Member::new("healthy", server_with(0..50).client()));
            assert_eq!(within(5, &mut runs).await.len(), 50, "beside {} hung clusters", hung + 1);
            provider.remove("healthy");
        }
    }
}

#[test]
fn readers_and_the_writer_go_on_while_an_index_is_built() {
    let (reader, mut writer) = reflector::store();
    for name in ["a", "b"] {
        writer.apply_watcher_event(&Event::Apply(object(name, "u", 1)));
    }
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let first_call = Mutex::new(Some((arrive, released)));
    let by_generation = Index::new(move |object: &ConfigMap| {
        let pause = first_call.lock().take();
        if let Some((arrive, released)) = pause {
            arrive.send(()).unwrap();
            let _ = released.recv();
        }
        object.metadata.generation.map(|generation| generation.to_string())
    });

    let mut found = std::thread::scope(|scope| {
        let lookup = scope.spawn(|| reader.by_index(&by_generation, "1"));
        arrived.recv().unwrap();
        writer.apply_watcher_event(&Event::Apply(object("b", "u", 2)));
        writer.apply_watcher_event(&Event::Apply(object("c", "u", 1)));
        assert_eq!(reader.len(), 3);
        drop(release);
        lookup.join().unwrap().iter().map(|object| object.name_any()).collect::<Vec<_>>()
    });
    found.sort();
    assert_eq!(found, ["a", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_declared_index_is_filled_as_objects_arrive() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let by_name = Index::new(move |object: &ConfigMap| {
        counter.fetch_add(1, SeqCst);
        Some(object.name_any())
    });
    let hub = Clusters::new("hub", server_with(0..1000).client());
    let store = Informer::builder(&hub).packed().index(&by_name).start().wait_until_ready().await.unwrap();
    assert_eq!(calls.load(SeqCst), 1000);
    assert_eq!(store.by_index(&by_name, "7").len(), 1);
    assert_eq!(calls.load(SeqCst), 1000);
}

static DECODES: AtomicUsize = AtomicUsize::new(0);

#[derive(kube_core::Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ConfigMap)]
struct Counted {
    #[serde(deserialize_with = "count_decode")]
    metadata: ObjectMeta,
}

fn count_decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    DECODES.fetch_add(1, SeqCst);
    ObjectMeta::deserialize(deserializer)
}

#[tokio::test(start_paused = true)]
async fn a_relist_decodes_only_what_has_changed() {
    let server = server_with(0..1200);
    let informer = Informer::<Counted>::builder(&Clusters::new("hub", server.client())).decoded().start();
    let mut changes = informer.subscribe();
    assert_eq!(within(5, &mut changes).await.len(), 1200);
    {
        let mut state = server.state();
        state.end_watches();
        state.put(CONFIG_MAPS, "7", json!({}));
        state.compact();
    }
    assert_eq!(changes.next().await.unwrap().name(), "7");
    settle().await;
    assert_eq!((informer.health()[0].lists, DECODES.load(SeqCst)), (2, 1200 + 1));
}
