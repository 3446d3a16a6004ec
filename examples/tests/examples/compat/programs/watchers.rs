//! A monitor: watchers, predicates and caches, with no controller.

use std::{fmt::Debug, hash::Hash, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_testkit::eventually;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::task::JoinHandle;

use super::{config_map, connect, kube, own_objects, soon, value};
use kube::{
    Api, Resource, ResourceExt,
    api::{PartialObjectMeta, Patch},
    runtime::{
        Predicate, PredicateConfig, WatchStreamExt, predicates,
        reflector::{self, ObjectRef, Store, store::Writer},
        utils::Backoff,
        watcher::{self, Event, watch_object},
    },
};

struct Cache<K: Resource + 'static>
where
    K::DynamicType: Eq + Hash,
{
    store: Store<K>,
    task: JoinHandle<()>,
}

fn cache<K>(api: Api<K>) -> Cache<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    K::DynamicType: Default + Clone + Eq + Hash + Send + Sync,
{
    let (store, writer) = reflector::store();
    let events = watcher::watcher(api, own_objects().any_semantic())
        .default_backoff()
        .modify(|object| object.managed_fields_mut().clear())
        .reflect(writer);
    Cache { store, task: tokio::spawn(events.touched_objects().for_each(|_| async {})) }
}

fn cached_version<K: reflector::Lookup<DynamicType = ()> + Clone>(
    store: &Store<K>,
    object: &K,
) -> Option<String> {
    Some(store.get(&object.to_object_ref(()))?.resource_version()?.into_owned())
}

fn describe<K: Resource>(event: Event<K>) -> String {
    match event {
        Event::Init => "init".into(),
        Event::InitApply(object) => format!("found {}", object.name_any()),
        Event::InitDone => "ready".into(),
        Event::Apply(object) => format!("apply {}", object.name_any()),
        Event::Delete(object) => format!("delete {}", object.name_any()),
    }
}

async fn take<T>(
    count: usize,
    stream: impl Stream<Item = watcher::Result<T>>,
) -> Result<Vec<T>, watcher::Error> {
    soon(stream.take(count).try_collect()).await
}

struct Steady;

impl Iterator for Steady {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }
}

impl Backoff for Steady {
    fn reset(&mut self) {}
}

#[tokio::test]
async fn reports_events() -> Result<()> {
    let maps: Api<ConfigMap> = Api::default_namespaced(connect().await?);
    maps.create(&Default::default(), &config_map("a", "1")).await?;
    maps.create(&Default::default(), &config_map("b", "1")).await?;
    let config = watcher::Config::default().labels("app=shop").timeout(100).page_size(1);
    let mut events: BoxStream<'static, _> =
        kube::runtime::watcher(maps.clone(), config).backoff(Steady).map_ok(describe).boxed();
    assert_eq!(take(4, &mut events).await?, ["init", "found a", "found b", "ready"]);

    let config = watcher::Config { field_selector: Some("metadata.name=b".into()), ..Default::default() };
    #[allow(deprecated)]
    let metadata = watcher::metadata_watcher(maps.clone(), config).applied_objects();
    let found: Vec<PartialObjectMeta<ConfigMap>> = take(1, metadata).await?;
    assert_eq!(found[0].name_any(), "b");
    let streaming = watcher::Config::default().streaming_lists();
    assert_eq!(streaming.initial_list_strategy, watcher::InitialListStrategy::StreamingList);

    let mut one = pin!(watch_object(maps.clone(), "a"));
    assert_eq!(take(1, &mut one).await?[0].as_ref().map(value), Some("1"));
    maps.delete("a", &Default::default()).await?;
    maps.create(&Default::default(), &config_map("c", "1")).await?;
    assert_eq!(take(1, &mut one).await?, [None]);
    assert_eq!(take(2, &mut events).await?, ["delete a", "apply c"]);

    let refused = watcher::watcher(maps, watcher::Config::default().fields("no.such=field"));
    match take(2, refused).await {
        Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) => assert_eq!(status.code, 400),
        other => panic!("expected a failed list, got {other:?}"),
    }
    Ok(())
}

#[tokio::test]
async fn skips_changes_that_do_not_matter() -> Result<()> {
    let maps: Api<ConfigMap> = Api::default_namespaced(connect().await?);
    maps.create(&Default::default(), &config_map("a", "0")).await?;
    let writer = Writer::<ConfigMap>::default();
    let store = writer.as_reader();
    let events = kube::runtime::reflector(writer, watcher::watcher(maps.clone(), own_objects()));
    let metadata = predicates::labels.combine(predicates::annotations).combine(predicates::finalizers);
    let mut relabelled =
        pin!(events.applied_objects().predicate_filter(metadata, PredicateConfig::default()));
    let any = predicates::generation.fallback(predicates::resource_version);
    let events = watcher::watcher(maps.clone(), own_objects());
    let mut changed = events.applied_objects().predicate_filter(any, Default::default()).boxed();
    assert_eq!(take(1, &mut relabelled).await?, take(1, &mut changed).await?);

    let label = json!({ "metadata": { "labels": { "tier": "web" } }, "data": { "value": "2" } });
    for patch in [json!({ "data": { "value": "1" } }), label] {
        maps.patch("a", &Default::default(), &Patch::Merge(patch)).await?;
    }
    assert_eq!(take(2, changed).await?.iter().map(value).collect::<Vec<_>>(), ["1", "2"]);
    assert_eq!(value(&take(1, relabelled).await?[0]), "2");
    assert_eq!(value(&store.state()[0]), "2");
    Ok(())
}

#[tokio::test]
async fn answers_from_a_cache() -> Result<()> {
    let client = connect().await?;
    let maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let created = maps.create(&Default::default(), &config_map("a", "1")).await?;
    let Cache { store, task } = cache(maps.clone());
    soon(store.wait_until_ready()).await?;

    let key = ObjectRef::new("a").within(client.default_namespace());
    assert_eq!(key, ObjectRef::from_obj(&created));
    let cached: Arc<ConfigMap> = eventually("the cache to hold it", || async { store.get(&key) }).await;
    assert_eq!(cached_version(&store, &created), created.resource_version());
    assert!(cached.managed_fields().is_empty());
    assert_eq!((store.len(), store.find(|map| value(map) == "1")), (1, Some(cached)));
    maps.delete("a", &Default::default()).await?;
    eventually("the cache to empty", || async { store.is_empty() }).await;
    task.abort();

    // As unit tests fill a store.
    let (store, mut writer) = reflector::store();
    writer.apply_watcher_event(&Event::Apply(created));
    assert!(store.get(&key).is_some());
    Ok(())
}
