//! Finalizers, and waiting for objects, against a real API server.

use std::{io, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{
    StreamExt,
    future::{join_all, ready},
};
use k8s_openapi::api::{core::v1::ConfigMap, networking::v1::NetworkPolicy};
use kube_client::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use kube_runtime::{
    Controller, WatchStreamExt,
    controller::Action,
    finalizer::{self, Error, Event},
    predicates, reflector,
    wait::{self, Condition, await_condition, conditions::is_deleted, delete::delete_and_finalize},
    watcher,
};
use kube_testkit::{ControlPlane, FaultProxy, LoggedRequest, allow, eventually};
use serde_json::json;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

const MINE: &str = "example.com/mine";
const THEIRS: &str = "example.com/theirs";

async fn setup() -> Result<(ControlPlane, Api<ConfigMap>)> {
    let cluster = ControlPlane::shared().await?;
    let api = Api::namespaced(cluster.client().await?, &cluster.namespace().await?);
    Ok((cluster, api))
}

async fn create(api: &Api<ConfigMap>, finalizers: &[&str]) -> Result<Arc<ConfigMap>> {
    let finalizers = Some(finalizers.iter().map(ToString::to_string).collect());
    let metadata = ObjectMeta { name: Some("it".into()), finalizers, ..ObjectMeta::default() };
    Ok(Arc::new(api.create(&PostParams::default(), &ConfigMap { metadata, ..ConfigMap::default() }).await?))
}

/// Which branch ran, and the finalizers of the object that it was given.
async fn pass<K>(api: &Api<K>, name: &str, object: Arc<K>) -> Option<(&'static str, Vec<String>)>
where
    K: Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let mut ran = None;
    let reconcile = |event: Event<K>| {
        ran = Some(match event {
            Event::Apply(object) => ("apply", object.finalizers().to_vec()),
            Event::Cleanup(object) => ("cleanup", object.finalizers().to_vec()),
        });
        ready(Ok::<_, io::Error>(Action::await_change()))
    };
    kube_runtime::finalizer(api, name, object, reconcile).await.unwrap();
    ran
}

/// Adds [`MINE`], and gives the object that `Apply` ran on, if it did.
async fn add(
    api: &Api<ConfigMap>,
    object: Arc<ConfigMap>,
) -> Result<Option<Arc<ConfigMap>>, Error<io::Error>> {
    let mut applied = None;
    let reconcile = |event| {
        if let Event::Apply(object) = event {
            applied = Some(object);
        }
        ready(Ok(Action::await_change()))
    };
    kube_runtime::finalizer(api, MINE, object, reconcile).await?;
    Ok(applied)
}

#[tokio::test]
async fn a_cleanup_that_asks_for_a_requeue_keeps_its_finalizer() -> Result<()> {
    let (_cluster, api) = setup().await?;
    create(&api, &[MINE]).await?;
    api.delete("it", &DeleteParams::default()).await?;
    for (action, stays) in [(Action::requeue(Duration::from_secs(60)), true), (Action::await_change(), false)]
    {
        let cleanup = |_| ready(Ok::<_, io::Error>(action.clone()));
        assert_eq!(
            kube_runtime::finalizer(&api, MINE, Arc::new(api.get("it").await?), cleanup).await?,
            action
        );
        assert_eq!(api.get_opt("it").await?.is_some(), stays);
    }
    Ok(())
}

#[tokio::test]
async fn finalizers_added_at_once_are_each_added_once_and_apply_runs_in_that_pass() -> Result<()> {
    let (_cluster, api) = setup().await?;
    let stale = create(&api, &[]).await?;
    let names = ["example.com/a", "example.com/a", "example.com/b", "example.com/c"];
    let passes = join_all(names.map(|name| pass(&api, name, stale.clone()))).await;
    for (name, pass) in names.into_iter().zip(passes) {
        let (branch, seen) = pass.unwrap();
        assert!(branch == "apply" && seen.contains(&name.into()), "{name}: {branch} saw {seen:?}");
    }
    let mut stored = api.get("it").await?.finalizers().to_vec();
    stored.sort();
    assert_eq!(stored, names[1..]);

    api.delete("it", &DeleteParams::default()).await?;
    let deleting = Arc::new(api.get("it").await?);
    let passes = join_all(names.map(|name| pass(&api, name, deleting.clone()))).await;
    assert!(passes.iter().all(|pass| matches!(pass, Some(("cleanup", _)))));
    assert_eq!(api.get_opt("it").await?, None);
    Ok(())
}

#[tokio::test]
async fn two_controllers_behind_a_generation_predicate_both_apply_and_clean_up() -> Result<()> {
    let (_cluster, maps) = setup().await?;
    let policies = Api::<NetworkPolicy>::namespaced(maps.client().clone(), maps.namespace().unwrap());
    let (log, mut lines) = mpsc::unbounded_channel();
    let _controllers = [MINE, THEIRS].map(|name| {
        let (reader, writer) = reflector::store();
        let changes = watcher(policies.clone(), watcher::Config::default())
            .reflect(writer)
            .applied_objects()
            .predicate_filter(predicates::generation, Default::default());
        let (log, errors) = (log.clone(), log.clone());
        let reconcile = move |policy, api: Arc<Api<NetworkPolicy>>| {
            let log = log.clone();
            let note = move |event| {
                let branch = if matches!(event, Event::Apply(_)) { "apply" } else { "cleanup" };
                ready(log.send(format!("{branch} {name}")).map(|()| Action::await_change()))
            };
            async move { kube_runtime::finalizer(&api, name, policy, note).await }
        };
        let on_error = move |_, error: &Error<_>, _| {
            errors.send(error.to_string()).unwrap();
            Action::await_change()
        };
        let passes =
            Controller::for_stream(changes, reader).run(reconcile, on_error, Arc::new(policies.clone()));
        AbortOnDropHandle::new(tokio::spawn(passes.count()))
    });
    let mut both = async |branch: &str| {
        let mut seen = Vec::new();
        timeout(Duration::from_secs(60), async { seen.extend([lines.recv().await, lines.recv().await]) })
            .await
            .unwrap();
        seen.sort();
        assert_eq!(seen, [MINE, THEIRS].map(|name| Some(format!("{branch} {name}"))));
    };

    let policy = serde_json::from_value(json!({"metadata": {"name": "it"}, "spec": {"podSelector": {}}}))?;
    policies.create(&PostParams::default(), &policy).await?;
    both("apply").await;
    let stored = policies.get("it").await?;
    assert_eq!((stored.finalizers().len(), stored.metadata.generation), (2, Some(1)));
    timeout(Duration::from_secs(60), delete_and_finalize(policies, "it", &DeleteParams::default())).await??;
    both("cleanup").await;
    Ok(())
}

#[tokio::test]
async fn a_failed_cleanup_keeps_the_finalizer_and_metadata_is_enough_to_remove_it() -> Result<()> {
    let (_cluster, api) = setup().await?;
    let metadata = api.metadata();
    create(&api, &[THEIRS]).await?;
    let live = Arc::new(metadata.get("it").await?);
    assert_eq!(pass(&metadata, MINE, live).await, Some(("apply", vec![THEIRS.into(), MINE.into()])));

    api.delete("it", &DeleteParams::default()).await?;
    let deleting = Arc::new(metadata.get("it").await?);
    let fail = |_| ready(Err(io::Error::other("busy")));
    let failed = kube_runtime::finalizer(&metadata, MINE, deleting.clone(), fail).await;
    assert!(matches!(failed, Err(Error::CleanupFailed(_))));
    assert_eq!(api.get("it").await?.finalizers(), [THEIRS, MINE]);

    assert_eq!(pass(&metadata, MINE, deleting).await.unwrap().0, "cleanup");
    assert_eq!(api.get("it").await?.finalizers(), [THEIRS]);
    Ok(())
}

#[tokio::test]
async fn a_stale_object_never_recreates_or_touches_its_successor() -> Result<()> {
    let (_cluster, api) = setup().await?;
    let without = create(&api, &[]).await?;
    let with = add(&api, without.clone()).await?.unwrap();
    finalizer::remove(&api, MINE, with.clone()).await?;
    api.delete("it", &DeleteParams::default()).await?;
    assert_eq!(pass(&api, MINE, without.clone()).await, None);
    finalizer::remove(&api, MINE, with.clone()).await?;
    assert_eq!(api.get_opt("it").await?, None);

    let successor = create(&api, &[MINE]).await?;
    assert_eq!(pass(&api, THEIRS, without).await, None);
    finalizer::remove(&api, MINE, with).await?;
    assert_eq!(api.get("it").await?, *successor);
    Ok(())
}

#[tokio::test]
async fn nothing_is_added_to_an_object_whose_deletion_has_begun_meanwhile() -> Result<()> {
    let (_cluster, api) = setup().await?;
    let stale = create(&api, &[THEIRS]).await?;
    api.delete("it", &DeleteParams::default()).await?;
    assert_eq!(pass(&api, MINE, stale.clone()).await, None);
    assert!(add(&api, stale).await?.is_none());
    assert_eq!(api.get("it").await?.finalizers(), [THEIRS]);
    Ok(())
}

#[tokio::test]
async fn an_api_of_the_wrong_namespace_is_an_error_and_not_a_vanished_object() -> Result<()> {
    let (_cluster, api) = setup().await?;
    let object = create(&api, &[]).await?;
    let elsewhere = Api::namespaced(api.into_client(), "default");
    assert!(add(&elsewhere, object).await.is_err());
    Ok(())
}

#[tokio::test]
async fn deleting_waits_for_the_last_finalizer() -> Result<()> {
    let (_cluster, api) = setup().await?;
    let object = create(&api, &[MINE]).await?;
    let deleter = api.clone();
    let deletion =
        tokio::spawn(async move { delete_and_finalize(deleter, "it", &DeleteParams::default()).await });
    let uid = object.uid().unwrap();
    let marked = |map: Option<&ConfigMap>| map.is_some_and(|map| map.metadata.deletion_timestamp.is_some());
    let deleting = await_condition(api.clone(), "it", marked.or(is_deleted(&uid))).await?.unwrap();
    assert!(!deletion.is_finished());
    finalizer::remove(&api, MINE, Arc::new(deleting)).await?;
    deletion.await??;

    let successor = create(&api, &[]).await?;
    assert_eq!(await_condition(api, "it", is_deleted(&uid)).await?.as_ref(), Some(&*successor));
    Ok(())
}

#[tokio::test]
async fn a_wait_rides_out_an_outage_but_not_a_refusal() -> Result<()> {
    let (cluster, api) = setup().await?;
    let (namespace, proxy) = (api.namespace().unwrap(), FaultProxy::start(&cluster).await?);
    create(&api, &[]).await?;
    let has_data = |map: Option<&ConfigMap>| map.is_some_and(|map| map.data.is_some());
    let waiting =
        tokio::spawn(await_condition(Api::namespaced(proxy.client().await?, namespace), "it", has_data));
    eventually("a watch", || async { proxy.requests().iter().any(LoggedRequest::is_watch) }).await;
    proxy.refuse();
    let edited = api.patch("it", &PatchParams::default(), &Patch::Merge(json!({"data": {"a": "b"}}))).await?;
    proxy.heal();
    assert_eq!(waiting.await??, Some(edited));

    let user = cluster.user_in(namespace, [allow("", &["configmaps"], &["get"])]).await?;
    let refused = await_condition(Api::namespaced(user.client().await?, namespace), "it", has_data).await;
    assert!(
        matches!(refused, Err(wait::Error::ProbeFailed(error)) if error.to_string().contains("forbidden"))
    );
    Ok(())
}

#[tokio::test]
async fn an_edit_that_admission_reverts_is_an_error_with_backoff() -> Result<()> {
    let cluster = crate::admission::server_that_reverts_finalizers().await;
    let proxy = FaultProxy::start(&cluster).await?;
    let writes = || proxy.requests().iter().filter(|request| request.method == "PATCH").count();
    let never_runs = |_| ready(Err(io::Error::other("the reconciler ran")));
    let succeeds = |_| ready(Ok::<_, io::Error>(Action::await_change()));
    let exempt = Patch::Merge(json!({ "data": { "exempt": "yes" } }));

    let api = Api::<ConfigMap>::namespaced(proxy.client().await?, &cluster.namespace().await?);
    let latest = async || Arc::new(api.get("it").await.unwrap());
    let error = add(&api, create(&api, &[]).await?).await.unwrap_err();
    assert!(error.to_string().contains("webhook or policy strips the finalizer example.com/mine"), "{error}");

    // Far more calls than the backoff allows writes, however slow the machine is.
    let (stripped, started) = (latest().await, std::time::Instant::now());
    for _ in 0..100 {
        let error = kube_runtime::finalizer(&api, MINE, stripped.clone(), never_runs).await.unwrap_err();
        assert!(matches!(error, Error::AddFinalizer(_)) && error.to_string().contains("strips"), "{error}");
    }
    assert!(writes() as u64 <= 5 + started.elapsed().as_secs(), "{} writes", writes());

    api.patch("it", &PatchParams::default(), &exempt).await?;
    eventually("the finalizer to stay", || async { add(&api, latest().await).await }).await;
    assert_eq!(latest().await.finalizers(), [MINE]);

    let api = Api::<ConfigMap>::namespaced(proxy.client().await?, &cluster.namespace().await?);
    let latest = async || Arc::new(api.get("it").await.unwrap());
    create(&api, &[MINE]).await?;
    api.delete("it", &DeleteParams::default()).await?;
    let error = kube_runtime::finalizer(&api, MINE, latest().await, succeeds).await.unwrap_err();
    assert!(matches!(error, Error::RemoveFinalizer(_)), "{error}");
    assert!(error.to_string().contains("puts the finalizer example.com/mine back"), "{error}");
    assert!(finalizer::remove(&api, MINE, latest().await).await.is_err());

    api.patch("it", &PatchParams::default(), &exempt).await?;
    eventually("the removal", || async { finalizer::remove(&api, MINE, latest().await).await }).await;
    assert_eq!(api.get_opt("it").await?, None);
    Ok(())
}

#[tokio::test]
async fn an_object_without_a_version_is_guarded_by_its_finalizers_and_its_uid() -> Result<()> {
    let (_cluster, api) = setup().await?;
    let stored = create(&api, &[THEIRS]).await?;
    let by_hand = |uid: Option<String>, finalizers: &[&str]| {
        let finalizers = Some(finalizers.iter().map(ToString::to_string).collect());
        let metadata =
            ObjectMeta { name: stored.meta().name.clone(), uid, finalizers, ..ObjectMeta::default() };
        Arc::new(ConfigMap { metadata, ..ConfigMap::default() })
    };
    assert!(add(&api, by_hand(Some("an earlier one".into()), &[THEIRS])).await?.is_none());
    assert_eq!(api.get("it").await?.finalizers(), [THEIRS]);
    assert_eq!(add(&api, by_hand(stored.uid(), &[])).await?.unwrap().finalizers(), [THEIRS, MINE]);
    Ok(())
}
