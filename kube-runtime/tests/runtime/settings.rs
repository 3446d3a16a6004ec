//! Settings from a real API server, and from the sources that need none.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    events::v1::Event,
    rbac::v1::PolicyRule,
};
use kube_client::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use kube_runtime::{
    Controller,
    controller::Action,
    events::Recorder,
    settings::{Builder, FixedSource, Invalid, ManualSource, Settings, Source, StartError, Values},
};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, allow, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

fn replicas(source: impl Source) -> Builder<u32> {
    Settings::watch(source, "tuning", |values| values.require("replicas"))
}

async fn becomes(settings: &Settings<u32>, expected: u32) {
    eventually("the new value", || async { *settings.get() == expected }).await;
}

async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    timeout(Duration::from_secs(60), stream.next()).await.unwrap().unwrap()
}

struct Fixture {
    cluster: ControlPlane,
    namespace: String,
    maps: Api<ConfigMap>,
}

impl Fixture {
    async fn new() -> Result<Self> {
        let cluster = ControlPlane::shared().await?;
        let namespace = cluster.namespace().await?;
        Ok(Self { maps: Api::namespaced(cluster.client().await?, &namespace), cluster, namespace })
    }

    fn through(&self, client: Client) -> Api<ConfigMap> {
        Api::namespaced(client, &self.namespace)
    }

    async fn write(&self, data: Value) -> Result<()> {
        let metadata = json!({"name": "tuning"});
        let patch = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
        Ok(self.maps.patch("tuning", &PatchParams::apply("test"), &patch).await.map(drop)?)
    }

    async fn delete(&self) -> Result<()> {
        Ok(self.maps.delete("tuning", &DeleteParams::default()).await.map(drop)?)
    }
}

#[tokio::test]
async fn start_never_settles_for_the_default_while_the_real_value_is_on_its_way() -> Result<()> {
    let it = Fixture::new().await?;
    it.write(json!({"replicas": "3"})).await?;
    let proxy = FaultProxy::start(&it.cluster).await?;
    let outage = proxy.inject(Match::any(), Fault::status(503));
    let starting =
        tokio::spawn(replicas(it.through(proxy.client().await?)).or(1).timeout(Duration::MAX).start());
    eventually("failed lists", || async { outage.hits() >= 2 }).await;

    let hasty = replicas(it.through(proxy.client().await?)).or(1).timeout(Duration::from_millis(200));
    let error = hasty.start().await.unwrap_err();
    assert!(
        matches!(error, StartError::Unreadable { .. }) && error.to_string().contains("/tuning"),
        "{error}"
    );

    assert!(!starting.is_finished());
    proxy.heal();
    assert_eq!(*starting.await??.get(), 3);
    Ok(())
}

#[tokio::test]
async fn a_missing_config_map_gives_the_default_or_an_error_that_names_it() -> Result<()> {
    let it = Fixture::new().await?;
    let error = replicas(it.maps.clone()).start().await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("ConfigMap {}/tuning does not exist", it.namespace)), "{error}");

    let with_default = replicas(it.maps.clone()).or(1).start().await?;
    assert_eq!((*with_default.get(), with_default.status().exists), (1, false));
    it.write(json!({"replicas": "3\n"})).await?;
    becomes(&with_default, 3).await;

    let without = replicas(it.maps.clone()).start().await?;
    it.delete().await?;
    becomes(&with_default, 1).await;
    eventually("the deletion", || async { !without.status().exists }).await;
    assert_eq!(*without.get(), 3);
    Ok(())
}

#[tokio::test]
async fn an_invalid_first_value_names_the_config_map_the_key_and_the_cause() -> Result<()> {
    let it = Fixture::new().await?;
    it.write(json!({"replicas": "1,000"})).await?;
    let error = replicas(it.maps.clone()).or_default().start().await.unwrap_err().to_string();
    let expected =
        format!(r#"ConfigMap {}/tuning is invalid: key replicas: "1,000" is ambiguous"#, it.namespace);
    assert!(error.starts_with(&expected), "{error}");
    Ok(())
}

#[tokio::test]
async fn values_as_helm_and_people_write_them_are_read() -> Result<()> {
    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default)]
    struct Tuning {
        bytes: u64,
        replicas: u32,
        hosts: Vec<String>,
        peers: Vec<String>,
        sidecar: Sidecar,
    }
    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default)]
    struct Sidecar {
        image: String,
        args: Vec<String>,
    }

    let it = Fixture::new().await?;
    it.write(json!({
        "bytes": "1.048576e+06",
        "replicas": "",
        "hosts": "a.example # main\n\"b.example\",\"c.example\"\n",
        "peers": "[::1]:80, [::2]:80",
        "sidecar": "image:\nargs: null\n",
    }))
    .await?;
    let settings = Settings::watch(it.maps.clone(), "tuning", Values::deserialize::<Tuning>).start().await?;
    let expected = Tuning {
        bytes: 1_048_576,
        hosts: vec!["a.example".into(), "b.example".into(), "c.example".into()],
        peers: vec!["[::1]:80".into(), "[::2]:80".into()],
        ..Tuning::default()
    };
    assert_eq!(*settings.get(), expected);
    Ok(())
}

#[tokio::test]
async fn an_invalid_edit_keeps_the_last_good_value_and_is_visible() -> Result<()> {
    let it = Fixture::new().await?;
    it.write(json!({"replicas": "3"})).await?;
    let recorder = Recorder::new(it.maps.client().clone(), "tester".into());
    let settings = replicas(it.maps.clone()).or(1).publish_rejections(recorder).start().await?;
    let mut changes = settings.changes();

    it.write(json!({"replicas": "many"})).await?;
    let status =
        eventually("a rejection", || async { Some(settings.status()).filter(|it| it.rejected) }).await;
    assert_eq!(status.last_rejection.unwrap().key(), Some("replicas"));
    assert_eq!((*settings.get(), changes.next().now_or_never()), (3, None));

    let events = Api::<Event>::namespaced(it.maps.client().clone(), &it.namespace);
    let event =
        eventually("an Event", || async { events.list(&ListParams::default()).await.ok()?.items.pop() })
            .await;
    assert_eq!((event.type_.as_deref(), event.reason.as_deref()), (Some("Warning"), Some("InvalidSettings")));
    assert_eq!(event.regarding.unwrap().uid, it.maps.get("tuning").await?.metadata.uid);
    assert!(event.note.unwrap().contains(r#"key replicas: "many""#));

    let label = Patch::Merge(json!({"metadata": {"labels": {"touched": "yes"}}}));
    it.maps.patch("tuning", &PatchParams::default(), &label).await?;
    it.write(json!({"replicas": "4", "replcias": "5"})).await?;
    next(&mut changes).await;
    let status = settings.status();
    assert_eq!((*settings.get(), status.rejected, status.rejections), (4, false, 1));
    assert_eq!(status.unknown_keys, ["replcias"]);
    Ok(())
}

#[tokio::test]
async fn an_edit_or_a_deletion_during_a_watch_gap_is_picked_up() -> Result<()> {
    let it = Fixture::new().await?;
    it.write(json!({"replicas": "3"})).await?;
    let proxy = FaultProxy::start(&it.cluster).await?;
    let settings = replicas(it.through(proxy.client().await?)).or(1).start().await?;
    let open_gap = || async {
        proxy.refuse();
        eventually("the outage to show", || async { settings.status().watch_error }).await;
    };
    let close_gap_with_relist = || {
        proxy.heal();
        proxy.inject(Match::any().watches().times(1), Fault::status(410));
    };

    open_gap().await;
    proxy.heal();
    eventually("a quiet recovery", || async { settings.status().watch_error.is_none() }).await;

    open_gap().await;
    it.write(json!({"replicas": "4"})).await?;
    close_gap_with_relist();
    becomes(&settings, 4).await;

    open_gap().await;
    it.delete().await?;
    close_gap_with_relist();
    becomes(&settings, 1).await;
    Ok(())
}

#[tokio::test]
async fn many_listeners_share_one_watch_under_a_role_for_that_name_alone() -> Result<()> {
    let it = Fixture::new().await?;
    it.write(json!({"replicas": "3"})).await?;
    let rule = allow("", &["configmaps"], &["list", "watch"]);
    let rule = PolicyRule { resource_names: Some(vec!["tuning".into()]), ..rule };
    let proxy = FaultProxy::start(&it.cluster).await?;
    let client = proxy.client_for(&it.cluster.user_in(&it.namespace, [rule]).await?).await?;
    assert!(it.through(client.clone()).list(&ListParams::default()).await.is_err());

    let mut listeners = Vec::new();
    for _ in 0..10 {
        listeners.push(replicas(it.through(client.clone())).start().await?);
    }
    let (sender, mut versions) = mpsc::unbounded_channel();
    let subscription = it.through(client.clone()).on_change("tuning", move |version| {
        sender.send(version.unwrap().data.as_ref().unwrap()["replicas"].clone()).unwrap();
    });
    assert_eq!(versions.recv().await.unwrap(), "3");
    it.write(json!({"replicas": "4"})).await?;
    assert_eq!(versions.recv().await.unwrap(), "4");
    for settings in &listeners {
        becomes(settings, 4).await;
    }
    let open_watches =
        || proxy.requests().iter().filter(|request| request.is_watch() && request.open).count();
    assert_eq!(open_watches(), 1);

    drop((listeners, subscription));
    eventually("the watch to end", || async { open_watches() == 0 }).await;
    Ok(())
}

#[tokio::test]
async fn one_edit_reconciles_every_object_with_the_new_value() -> Result<()> {
    let (it, objects) = (Fixture::new().await?, ["a", "b", "c"]);
    let secrets = Api::<Secret>::namespaced(it.maps.client().clone(), &it.namespace);
    for name in objects {
        secrets
            .create(&Default::default(), &serde_json::from_value(json!({"metadata": {"name": name}}))?)
            .await?;
    }
    let settings = replicas(it.maps.clone()).or(1).start().await?;
    let applied = Arc::new(Mutex::new(BTreeMap::new()));
    let controller = Controller::new(secrets, Default::default()).reconcile_all_on(settings.changes());
    let reconcile = move |secret: Arc<Secret>, applied: Arc<Mutex<BTreeMap<_, _>>>| {
        applied.lock().insert(secret.name_any(), *settings.get());
        std::future::ready(Ok::<_, Invalid>(Action::await_change()))
    };
    let passes = controller.run(reconcile, |_, _, _| Action::await_change(), applied.clone());
    let _running = AbortOnDropHandle::new(tokio::spawn(passes.count()));
    let all_at = |value| *applied.lock() == objects.map(|name| (name.to_owned(), value)).into();

    eventually("the default to be applied", || async { all_at(1) }).await;
    it.write(json!({"replicas": "2"})).await?;
    eventually("the edit to be rolled out", || async { all_at(2) }).await;
    Ok(())
}

#[tokio::test]
async fn changes_fire_once_for_a_burst_and_only_for_a_different_value() -> Result<()> {
    let source = ManualSource::new();
    let settings = replicas(source.clone()).or(1).start().await?;
    let mut changes = settings.changes();
    source.set("tuning", [("replicas", " 1\n"), ("marker", "")]);
    eventually("the edit", || async { settings.status().unknown_keys == ["marker"] }).await;
    assert_eq!(changes.next().now_or_never(), None);

    for count in 2..=1000 {
        source.set("tuning", [("replicas", count.to_string())]);
    }
    source.set("other", [("replicas", "7")]);
    becomes(&settings, 1000).await;
    assert_eq!((changes.next().now_or_never(), changes.next().now_or_never()), (Some(Some(())), None));

    source.set("tuning", [("replicas", "5")]);
    source.set("tuning", [("replicas", "bad")]);
    next(&mut changes).await;
    assert_eq!(*settings.get(), 5, "a good edit just before a bad one counts");
    Ok(())
}

#[tokio::test]
async fn a_slow_or_panicking_listener_affects_no_other() -> Result<()> {
    let source = ManualSource::new();
    let (_hold, blocked) = std::sync::mpsc::channel::<()>();
    let _slow = source.on_change("tuning", move |_| blocked.recv().unwrap_or_default());
    let (sender, mut calls) = mpsc::unbounded_channel();
    let _panicking = source.on_change("tuning", move |version| {
        sender.send(version.is_some()).unwrap();
        panic!("this listener always panics");
    });
    let fragile = |values: &Values| -> Result<u32, Invalid> { Ok(100 / values.require::<u32>("replicas")?) };
    let share = Settings::watch(source.clone(), "tuning", fragile).or(100).start().await?;
    let settings = replicas(source.clone()).or(1).start().await?;

    source.set("tuning", [("replicas", "0")]);
    source.set("tuning", [("replicas", "4")]);
    becomes(&settings, 4).await;
    becomes(&share, 25).await;
    assert!(share.status().last_rejection.unwrap().to_string().contains("divide by zero"));
    assert_eq!([calls.recv().await, calls.recv().await, calls.recv().await], [false, true, true].map(Some));
    Ok(())
}

#[tokio::test]
async fn a_fixed_source_stands_in_for_the_api() -> Result<()> {
    let source: Arc<dyn Source> = Arc::new(FixedSource::new().with("tuning", [("replicas", "3")]));
    let settings = replicas(source).start().await?;
    assert_eq!((*settings.get(), settings.changes().next().now_or_never()), (3, None));
    assert!(matches!(replicas(FixedSource::new()).start().await, Err(StartError::Missing { .. })));
    Ok(())
}
