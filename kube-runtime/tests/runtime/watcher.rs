use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{CustomResourceExt, Resource, ResourceExt, core::ObjectMeta};
use kube_runtime::{
    WatchStreamExt, metadata_watcher, reflector,
    watcher::{self, Error, Event, watch_object, watcher},
};
use kube_testkit::{ControlPlane, Fault, Match};
use serde::Deserialize;
use serde_json::json;

use crate::scene::{Gadget, Scene};

async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    tokio::time::timeout(Duration::from_secs(60), stream.next())
        .await
        .expect("nothing came")
        .expect("it ended")
}

/// The next items, in short. Faults of the connection are left out.
async fn take<K: Resource>(
    events: &mut (impl Stream<Item = watcher::Result<Event<K>>> + Unpin),
    count: usize,
) -> Vec<String> {
    let mut items = Vec::new();
    while items.len() < count {
        items.push(match next(events).await {
            Ok(Event::Init) => "init".to_owned(),
            Ok(Event::InitDone) => "done".to_owned(),
            Ok(Event::InitApply(object)) => object.name_any(),
            Ok(Event::Apply(object)) => format!("+{}", object.name_any()),
            Ok(Event::Delete(object)) => format!("-{}", object.name_any()),
            Err(Error::Undecodable(error)) => format!("?{}", error.metadata().name.as_ref().unwrap()),
            Err(_) => continue,
        });
    }
    items
}

/// Polls a stream in the background, as a gap needs.
fn in_background<T: Send + 'static>(
    stream: impl Stream<Item = T> + Send + 'static,
) -> impl Stream<Item = T> + Unpin {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(stream.map(move |item| sender.send(item)).for_each(|_| async {}));
    futures::stream::poll_fn(move |cx| receiver.poll_recv(cx))
}

#[tokio::test]
async fn metadata_of_a_custom_kind_comes_by_pages_as_protobuf_and_then_live() {
    let scene = Scene::new().await;
    scene.plane.install_crd(&Gadget::crd()).await.unwrap();
    for name in ["a", "b", "c"] {
        scene.put::<Gadget>(name, json!({ "spec": { "size": 1 } })).await;
    }
    let (reader, writer) = reflector::store();
    let config = scene.config().page_size(2).without_managed_fields();
    let mut events = metadata_watcher(scene.api::<Gadget>(), config).reflect(writer).boxed();
    assert_eq!(take(&mut events, 5).await, ["init", "a", "b", "c", "done"]);
    scene.put::<Gadget>("a", json!({ "spec": { "size": 2 } })).await;
    scene.delete::<Gadget>("b").await;
    assert_eq!(take(&mut events, 2).await, ["+a", "-b"]);

    let a = reader.get(&reflector::ObjectRef::new("a").within(&scene.namespace)).unwrap();
    assert_eq!((a.metadata.generation, &a.metadata.managed_fields, reader.len()), (Some(2), &None, 2));
    let served: Vec<_> =
        scene.proxy.requests().into_iter().filter(|it| it.status.is_some_and(|it| it == 200)).collect();
    assert_eq!(served.len(), 3);
    assert!(served.iter().all(|it| it.content_type.starts_with("application/vnd.kubernetes.protobuf")));
}

#[tokio::test]
async fn a_bare_watcher_keeps_managed_fields() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let object =
        next(&mut watcher(scene.api::<ConfigMap>(), scene.config()).applied_objects().boxed()).await.unwrap();
    assert_eq!(object.managed_fields()[0].manager.as_deref(), Some("test"));
}

#[tokio::test]
async fn watch_object_tells_absence_changes_and_deletion() {
    let scene = Scene::new().await;
    scene.put_state("other", "1").await;
    let mut states = watch_object(scene.api::<ConfigMap>(), "one").boxed();
    assert!(next(&mut states).await.unwrap().is_none());
    scene.put_state("one", "1").await;
    assert_eq!(next(&mut states).await.unwrap().unwrap().name_any(), "one");
    scene.delete::<ConfigMap>("one").await;
    assert!(next(&mut states).await.unwrap().is_none());

    let mut injected = watch_object(scene.api::<ConfigMap>(), "other,metadata.name=other").boxed();
    assert!(next(&mut injected).await.unwrap().is_none());
}

#[tokio::test]
async fn a_relist_announces_what_vanished_and_what_was_recreated() {
    let scene = Scene::new().await;
    scene.put_state("gone", "1").await;
    let first = scene.put_state("reborn", "1").await;
    let (reader, writer) = reflector::store();
    let mut events = in_background(watcher(scene.api::<ConfigMap>(), scene.config()).reflect(writer));
    assert_eq!(take(&mut events, 4).await, ["init", "gone", "reborn", "done"]);
    let changes = async {
        scene.delete::<ConfigMap>("gone").await;
        scene.delete::<ConfigMap>("reborn").await;
        scene.put_state("reborn", "2").await;
    };
    scene.during_gap("configmaps", changes).await;
    assert_eq!(take(&mut events, 1).await, ["init"]);
    assert!(matches!(next(&mut events).await, Ok(Event::Delete(old)) if old.uid() == first.uid()));
    assert_eq!(take(&mut events, 3).await, ["reborn", "-gone", "done"]);
    assert_eq!(reader.len(), 1);
}

#[tokio::test]
async fn an_expired_page_token_and_an_http_410_lead_to_fresh_lists_and_no_error() {
    let scene = Scene::new().await;
    for name in ["a", "b"] {
        scene.put_state(name, "1").await;
    }
    scene.proxy.inject(Match::any().when(|it| it.query("continue").is_some()).times(1), Fault::status(410));
    scene.proxy.inject(Match::any().watches().times(1), Fault::status(410));
    let mut events = watcher(scene.api::<ConfigMap>(), scene.config().page_size(1))
        .inspect(|item| assert!(item.is_ok(), "{item:?}"))
        .boxed();
    assert_eq!(
        take(&mut events, 10).await,
        ["init", "a", "init", "a", "b", "done", "init", "a", "b", "done"]
    );
}

/// A ConfigMap whose key `mode` must be `on` or `off`.
#[derive(kube_core::Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ConfigMap)]
struct Switch {
    metadata: ObjectMeta,
    data: SwitchData,
}

#[derive(Clone, Debug, Deserialize)]
struct SwitchData {
    mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    On,
    Off,
}

#[tokio::test]
async fn an_object_that_does_not_decode_holds_up_no_other() {
    let scene = Scene::new().await;
    let set =
        async |name, mode| drop(scene.put::<ConfigMap>(name, json!({ "data": { "mode": mode } })).await);
    for (name, mode) in [("a", "on"), ("b", "broken"), ("c", "on")] {
        set(name, mode).await;
    }
    let (reader, writer) = reflector::store();
    let mut events =
        in_background(watcher(scene.api::<Switch>(), scene.config()).default_backoff().reflect(writer));
    assert_eq!(take(&mut events, 5).await, ["init", "a", "?b", "c", "done"]);
    set("a", "broken").await;
    set("c", "off").await;
    assert_eq!(take(&mut events, 2).await, ["?a", "+c"]);

    scene.during_gap("configmaps", async {}).await;
    assert_eq!(take(&mut events, 5).await, ["init", "?a", "?b", "c", "done"]);
    assert_eq!(reader.find(|it| it.name_any() == "a").unwrap().data.mode, Mode::On);
    scene.delete::<ConfigMap>("a").await;
    assert_eq!(take(&mut events, 2).await, ["-a", "?a"]);
    assert_eq!(reader.len(), 1);
}

/// Watches with streaming lists, and returns whether a paged list was needed.
async fn falls_back_from_streaming(plane: ControlPlane) -> bool {
    let scene = Scene::on(plane).await;
    scene.put_state("a", "1").await;
    let mut events = metadata_watcher(scene.api::<ConfigMap>(), scene.config().streaming_lists())
        .inspect(|item| assert!(item.is_ok(), "{item:?}"))
        .skip_while(|item| std::future::ready(matches!(item, Ok(Event::Init))))
        .boxed();
    assert_eq!(take(&mut events, 2).await, ["a", "done"]);
    scene.put_state("b", "1").await;
    assert_eq!(take(&mut events, 1).await, ["+b"]);
    let requests = scene.proxy.requests();
    assert_eq!(requests[0].query("sendInitialEvents").as_deref(), Some("true"));
    requests.iter().any(|request| !request.is_watch())
}

#[tokio::test]
async fn a_streaming_list_is_used_where_it_is_served_and_replaced_where_it_is_refused() {
    let streaming = || ControlPlane::builder().apiserver_arg("--feature-gates=WatchList=true");
    let with = async |flag| streaming().apiserver_arg(flag).start().await.unwrap();
    // Without its watch cache, the server streams on any etcd.
    assert!(!falls_back_from_streaming(with("--watch-cache=false").await).await);
    assert!(falls_back_from_streaming(with("--feature-gates=WatchList=false").await).await);

    // With it, an old etcd makes the server refuse inside the stream.
    let usual = streaming().kubernetes_at_least("1.31").start().await.unwrap();
    let is_served = usual.etcd_version().unwrap().supports_streaming_lists();
    assert_eq!(falls_back_from_streaming(usual).await, !is_served);
}

#[tokio::test]
async fn metadata_is_asked_for_in_pages_of_500_as_the_server_reads_whole_objects_to_answer() {
    let scene = Scene::new().await;
    let mut events = metadata_watcher(scene.api::<ConfigMap>(), scene.config()).boxed();
    assert_eq!(take(&mut events, 2).await, ["init", "done"]);
    assert_eq!(scene.proxy.requests()[0].query("limit").as_deref(), Some("500"));
}
