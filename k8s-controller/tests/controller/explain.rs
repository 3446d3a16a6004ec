//! The pages under `/debug/objects`.

use std::time::Duration;

use futures::channel::mpsc;
use k8s_controller::{Controller, LeaderElection, Manager};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_client::{
    Api, Resource,
    api::{ObjectMeta, Patch, PatchParams},
};
use kube_runtime::{
    Clusters, Config, Informer,
    clusters::{ManualProvider, Member},
    controller::{ReconcileReason, ReconcileRequest},
    predicates,
    reflector::ObjectRef,
    watcher,
};
use kube_testkit::{Fault, FaultProxy, Match, eventually};
use serde_json::{Value, json};

use crate::scene::{FINALIZER, Running, Scene, Script, own_maps};

fn manager() -> Manager {
    Manager::new("bakery").explain(true)
}

fn path(scene: &Scene, controller: &str, name: &str) -> String {
    format!("/debug/objects/{controller}/{}/{name}", scene.namespace)
}

/// The JSON of an object in its one cluster, once it waits for this.
async fn once_waiting_for(running: &Running, path: &str, what: &str) -> Value {
    let page = running.shows(&format!("{path}?format=json"), 200, &format!(r#""waitsFor": "{what}""#)).await;
    serde_json::from_str::<Value>(&page).unwrap()["clusters"][0].take()
}

fn assert_in_order(page: &str, texts: &[&str]) {
    texts
        .iter()
        .fold(page, |rest, text| rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in\n{page}")).1);
}

#[tokio::test]
async fn it_is_off_by_default_and_needs_an_address() {
    let scene = Scene::new().await;
    let running = Running::start(Manager::new("bakery").add(scene.controller::<false>(&scene.client))).await;
    for path in ["/debug/objects".to_owned(), path(&scene, "ConfigMap", "cake")] {
        assert_eq!(running.get(&path).await, (404, "this page needs `Manager::explain`\n".to_owned()));
    }
    assert!(manager().run().await.unwrap_err().to_string().contains("call `serve`"));
}

#[tokio::test]
async fn an_objects_page_shows_its_triggers_writes_steps_passes_and_next_run_and_none_of_its_data() {
    let scene = Scene::new().await;
    let running = Running::start(manager().add(scene.controller::<true>(&scene.client))).await;
    let metadata = json!({ "name": "cake", "annotations": { "apply": "wait", "note": "s3cret" } });
    let cake =
        serde_json::from_value(json!({ "metadata": metadata, "data": { "recipe": "s3cret" } })).unwrap();
    scene.maps.create(&Default::default(), &cake).await.unwrap();

    // The controller's name holds a slash.
    let cake = path(&scene, FINALIZER, "cake");
    running.shows(&cake, 200, "dropped  object changed: it was the controller's own write").await;
    let object = once_waiting_for(&running, &cake, "requeue").await;
    assert!((3500.0..=3600.0).contains(&object["nextRunInSeconds"].as_f64().unwrap()), "{object}");
    assert_eq!((&object["passes"], &object["history"][0]["type"]), (&json!(2), &json!("trigger")));

    let page = running.get(&cake).await.1;
    let write = format!("write    write configmaps {}/cake: now at resourceVersion", scene.namespace);
    let history = ["trigger  object changed", &write, "pass     init completed", "step     work completed"];
    assert_in_order(&page, &["for its requeue", "next run: in 3", "passes:   2"]);
    assert_in_order(&page, &[&history[..], &["pass     apply waiting"]].concat());
    assert!(!page.contains("s3cret") && !object.to_string().contains("s3cret"), "{page}");

    let encoded = path(&scene, &FINALIZER.replace('/', "%2F"), "cake");
    let as_json =
        running.send(&format!("GET {encoded} HTTP/1.1\r\nAccept: application/json\r\n\r\n")).await.1;
    assert_eq!(serde_json::from_str::<Value>(&as_json).unwrap()["name"], "cake");

    scene.delete("cake").await;
    let page = running.shows(&cake, 200, "the object is gone").await;
    assert!(page.contains("cache does not hold it"), "{page}");
}

#[tokio::test]
async fn the_overview_lists_what_fails_waits_and_runs_most() {
    let scene = Scene::new().await;
    let controller = scene.controller::<false>(&scene.client);
    let controller = controller.with_concurrency(1);
    let running = Running::start(manager().add(controller)).await;
    let of = |name| path(&scene, "ConfigMap", name);
    scene.put("burnt", "fail", "").await;
    scene.put("rising", "wait", "").await;
    running.shows(&of("burnt"), 200, "of which the last 3 failed").await;
    let page = running.shows(&of("burnt"), 200, "step     work abandoned").await;
    assert!(!page.contains("oven"), "an error may quote an object's data: {page}");
    once_waiting_for(&running, &of("burnt"), "retry").await;
    once_waiting_for(&running, &of("rising"), "requeue").await;
    scene.put("slow", "hold", "").await;
    once_waiting_for(&running, &of("slow"), "run").await;
    scene.put("next", "rest", "").await;
    once_waiting_for(&running, &of("next"), "slot").await;

    let page = running.get("/debug/objects").await.1;
    let failing = ["Failing", "/burnt in cluster default: failed passes in a row: 3"];
    let waiting =
        ["Waiting", "/next in cluster default: it waits for a slot", "/rising", "requeues in a row: 1"];
    assert_in_order(
        &page,
        &[&failing[..], &waiting, &["Running most", "/burnt", "passes: 3", "/rising"]].concat(),
    );
    let page: Value = serde_json::from_str(&running.get("/debug/objects/?format=json").await.1).unwrap();
    let first_names = ["failing", "waiting", "runningMost"].map(|list| page[list][0]["name"].clone());
    assert_eq!(first_names, ["burnt", "next", "burnt"]);

    scene.log.gate.cancel();
    once_waiting_for(&running, &of("next"), "trigger").await;
}

#[tokio::test]
async fn an_object_that_does_not_run_says_what_it_waits_for() {
    let scene = Scene::new().await;
    let (cake, proxy) = (path(&scene, "ConfigMap", "cake"), FaultProxy::start(&scene.cluster).await.unwrap());
    let client = proxy.client().await.unwrap();
    scene.put("cake", "rest", "").await;
    let elected = |identity| {
        manager().leader_election(LeaderElection::new(
            scene.client.clone(),
            &scene.namespace,
            "lead",
            identity,
        ))
    };

    let no_secrets = proxy.inject(Match::any().path_contains("/secrets"), Fault::status(403));
    let secrets = Api::<Secret>::namespaced(client.clone(), &scene.namespace);
    let unsynced = scene.controller::<false>(&client).owns(secrets, Default::default());
    once_waiting_for(&Running::start(manager().add(unsynced)).await, &cake, "sync").await;
    no_secrets.remove();

    let patient = Config::default().debounce(Duration::from_secs(600));
    let debounced = scene.controller::<false>(&client).with_config(patient);
    once_waiting_for(&Running::start(manager().add(debounced)).await, &cake, "debounce").await;

    let leader = Running::start(elected("a").add(scene.controller::<false>(&scene.client))).await;
    once_waiting_for(&leader, &cake, "trigger").await;
    let standby = Running::start(elected("b").add(scene.controller::<false>(&client))).await;
    once_waiting_for(&standby, &cake, "lease").await;
    standby.shows("/readyz", 200, "ok").await;
    proxy.inject(Match::any().path_contains("/configmaps"), Fault::hang());
    leader.stop.cancel();
    once_waiting_for(&standby, &cake, "takeover").await;
}

#[tokio::test]
async fn an_object_whose_write_is_late_says_so() {
    let scene = Scene::new().await;
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    let (poke, pokes) = mpsc::unbounded();
    let key = ObjectRef::from_obj(&scene.put("cake", "rest", "").await);
    proxy.inject(Match::any().watches(), Fault::hold_events());
    // Only the first list is answered, or a later one would show the write.
    let lists = std::sync::atomic::AtomicUsize::new(0);
    let later_lists =
        Match::any().path_contains("/configmaps").method(http::Method::GET).when(move |request| {
            !request.is_watch() && lists.fetch_add(1, std::sync::atomic::Ordering::SeqCst) > 0
        });
    proxy.inject(later_lists, Fault::hang());
    let controller = scene.controller::<true>(&proxy.client().await.unwrap());
    let running =
        Running::start(manager().add(controller.with_controller(|it| it.reconcile_on(pokes)))).await;
    scene.log.pass("cake apply completed").await;
    poke.unbounded_send(key).unwrap();
    once_waiting_for(&running, &path(&scene, FINALIZER, "cake"), "writes").await;
}

#[tokio::test]
async fn dropped_triggers_are_shown_with_their_cause_and_texts_stay_text() {
    let scene = Scene::new().await;
    let maps = Informer::new(scene.maps.clone(), own_maps()).when_changed(predicates::labels);
    let secrets = Api::<Secret>::namespaced(scene.client.clone(), &scene.namespace);
    let children = Informer::new(secrets.clone(), Default::default()).when_changed(predicates::labels);
    let (trigger, triggers) = mpsc::unbounded();
    let controller = Controller::for_informer(&maps, Script::<false>::new(&scene.log))
        .with_controller(|it| it.owns_informer(&children).triggered_by(triggers));
    let running = Running::start(manager().add(controller)).await;
    let of = |name| path(&scene, "ConfigMap", name);

    let owner_references = scene.put("cake", "rest", "").await.owner_ref(&()).map(|owner| vec![owner]);
    running.shows(&of("cake"), 200, "pass     apply completed").await;
    scene.put("cake", "rest", "edited").await;
    running.shows(&of("cake"), 200, "dropped  object changed: a predicate filtered it out").await;

    let metadata = ObjectMeta { name: Some("icing".into()), owner_references, ..Default::default() };
    secrets.create(&Default::default(), &Secret { metadata, ..Default::default() }).await.unwrap();
    running.shows(&of("cake"), 200, "trigger  Secret").await;
    let edit = Patch::Merge(json!({ "stringData": { "a": "b" } }));
    secrets.patch("icing", &PatchParams::default(), &edit).await.unwrap();
    running.shows(&of("cake"), 200, "dropped  Secret").await;

    trigger.unbounded_send(Ok(ObjectRef::new("cake").into())).unwrap();
    running.shows(&of("cake"), 200, "dropped  triggered: it names no namespace").await;

    let reason = ReconcileReason::Custom { reason: "<b>\n\u{1b}[2J\"".into() };
    let obj_ref = ObjectRef::<ConfigMap>::new("pie").within(&scene.namespace);
    trigger.unbounded_send(Ok(ReconcileRequest { obj_ref, reason })).unwrap();
    running
        .shows(&of("pie"), 200, r#"dropped  <b>\n\u{1b}[2J": the controller's cache holds no such object"#)
        .await;
    let pie = once_waiting_for(&running, &of("pie"), "object").await;
    assert_eq!(pie["history"][0]["text"], "<b>\n\u{1b}[2J\"");

    for (path, advice) in [
        (of("tart%0A"), "has no object"),
        (path(&scene, "Pod", "cake"), "the controllers are ConfigMap"),
        ("/debug/objects/ConfigMap/cake".to_owned(), "CONTROLLER/NAMESPACE/NAME"),
    ] {
        let (status, page) = running.get(&path).await;
        assert!(status == 404 && page.contains(advice) && page.lines().count() == 1, "{page}");
    }
}

#[tokio::test]
async fn an_object_is_shown_in_each_cluster_until_that_leaves() {
    let (scene, provider) = (Scene::new().await, ManualProvider::new());
    for name in ["east", "west"] {
        provider.add(Member::new(name, scene.cluster.client().await.unwrap()));
    }
    let fleet = Clusters::new("fleet", provider.clone());
    let maps =
        Informer::<ConfigMap>::builder(&fleet).config(own_maps()).namespaces([&scene.namespace]).start();
    let running =
        Running::start(manager().add(Controller::for_informer(&maps, Script::<false>::new(&scene.log))))
            .await;
    scene.put("burnt", "fail", "").await;
    for cluster in ["fleet/east", "fleet/west"] {
        running
            .shows("/debug/objects", 200, &format!("in cluster {cluster}: failed passes in a row: 3"))
            .await;
        running
            .shows(&path(&scene, "ConfigMap", "burnt"), 200, &format!("burnt in cluster {cluster}\n"))
            .await;
    }
    provider.remove("east");
    eventually("it to leave the lists", || async { !running.get("/debug/objects").await.1.contains("east") })
        .await;
}

#[tokio::test]
async fn a_cluster_scoped_object_has_a_dash_for_its_namespace() {
    let scene = Scene::new().await;
    let only = watcher::Config::default().fields(&format!("metadata.name={}", scene.namespace));
    let controller =
        Controller::cluster(scene.client.clone(), Script::<false, Namespace>::new(&scene.log), only);
    let running = Running::start(manager().add(controller)).await;
    running.shows(&format!("/debug/objects/Namespace/-/{}", scene.namespace), 200, "apply completed").await;
}
