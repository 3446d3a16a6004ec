//! The migration of stored objects, checked in etcd. `KUBE_TEST_STORED_OBJECTS` sets how many there are.

use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_controller::storage::{Error, StorageMigration};
use k8s_openapi::{
    ByteString, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    Api, Client, Config,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    core::crd::breaking_changes,
};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, eventually};
use serde_json::{Value, json};

const CRD: &str = "jars.example.com";

fn kind(version: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", version, "Jar"))
}

/// Each version is a name, and whether it is served. The last is the storage version.
fn crd(versions: &[(&str, bool)]) -> CustomResourceDefinition {
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let version = |(index, (name, served))| json!({ "name": name, "served": served, "storage": index + 1 == versions.len(), "schema": schema });
    let versions: Vec<_> = versions.iter().copied().enumerate().map(version).collect();
    let spec = json!({ "group": "example.com", "scope": "Namespaced", "names": { "kind": "Jar", "plural": "jars" }, "versions": versions });
    serde_json::from_value(json!({ "metadata": { "name": CRD }, "spec": spec })).unwrap()
}

fn jar(version: &str, number: u64) -> DynamicObject {
    DynamicObject::new(&format!("jar-{number}"), &kind(version))
        .data(json!({ "spec": { "number": number, "lid": [1.5] } }))
}

async fn stored_in_etcd(server: &ControlPlane) -> Result<Vec<Value>> {
    let etcd = Client::try_from(Config::new(server.etcd_url().context("no etcd")?.parse()?))?;
    let key = |text: &str| ByteString(text.into());
    let (mut start, mut objects) = (key("/registry/example.com/jars/"), Vec::new());
    loop {
        let range = json!({ "key": start, "range_end": key("/registry/example.com/jars0"), "limit": 1000 });
        let page: Value =
            etcd.request(http::Request::post("/v3/kv/range").body(range.to_string().into())?).await?;
        let Some(pairs) = page["kvs"].as_array() else { return Ok(objects) };
        for pair in pairs {
            let [key, value]: [ByteString; 2] = serde_json::from_value(json!([pair["key"], pair["value"]]))?;
            objects.push(serde_json::from_slice(&value.0)?);
            start = ByteString([key.0, vec![0]].concat());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn objects_move_to_the_storage_version_through_crashes_refusals_and_edits() -> Result<()> {
    let count: u64 = std::env::var("KUBE_TEST_STORED_OBJECTS").map_or(Ok(200), |text| text.parse())?;
    let server = ControlPlane::start().await?;
    let (client, proxy) = (server.client().await?, FaultProxy::start(&server).await?);
    let jars = |version| Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind(version));
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let stored_versions = async || anyhow::Ok(json!(crds.get(CRD).await?)["status"]["storedVersions"].take());
    server.install_crd(&crd(&[("v1beta1", true)])).await?;
    let creates = stream::iter(0..count)
        .map(async |number| jars("v1beta1").apply("old", &jar("v1beta1", number)).await);
    creates.buffer_unordered(16).try_for_each(async |_| Ok(())).await?;

    let pace = NonZeroU32::new(400).unwrap();
    let migration = StorageMigration::to_kind(proxy.client().await?, kind("v1")).writes_per_second(pace);
    assert!(matches!(migration.run().await, Err(Error::OtherStorageVersion { .. })));
    server.install_crd(&crd(&[("v1beta1", false), ("v1", true)])).await?;
    eventually("v1 to be served", || async { jars("v1").get("jar-0").await }).await;

    // Each edit adds a key of its own, so none can hide the loss of another.
    let edits = AtomicU64::new(0);
    let editor = async {
        let mut rng = fastrand::Rng::with_seed(1);
        loop {
            let patch = Patch::Merge(
                json!({ "spec": { "edits": { edits.load(Ordering::SeqCst).to_string(): true } } }),
            );
            // The others are written by nobody but the migration.
            jars("v1")
                .patch(&format!("jar-{}", rng.u64(..count / 2)), &PatchParams::default(), &patch)
                .await
                .unwrap();
            edits.fetch_add(1, Ordering::SeqCst);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    let migrate = async {
        // It has a proxy of its own, or a write that is under way at the crash could use up the refusal below.
        let before_crash = FaultProxy::start(&server).await?;
        let crashing =
            StorageMigration::to_kind(before_crash.client().await?, kind("v1")).writes_per_second(pace);
        let writes =
            || before_crash.requests().iter().filter(|request| request.method == Method::PATCH).count();
        tokio::select! {
            ended = crashing.run() => panic!("it ended before the crash: {ended:?}"),
            () = eventually("some writes", || async { writes() > 20 }) => {}
        }
        assert_eq!(stored_versions().await?, json!(["v1beta1", "v1"]));

        proxy.inject(Match::any().method(Method::PATCH).times(1), Fault::status(403));
        let refused = migration.run().await;
        assert!(matches!(refused, Err(Error::Objects { count: 1, .. })), "{refused:?}");
        assert_eq!(stored_versions().await?, json!(["v1beta1", "v1"]));

        let start = Instant::now();
        assert_eq!(migration.run().await? as u64, count);
        assert!(start.elapsed().as_secs_f64() >= (count - 1) as f64 / f64::from(pace.get()));
        anyhow::Ok(())
    };
    tokio::select! {
        never = editor => never,
        migrated = migrate => migrated?,
    }
    assert_eq!(stored_versions().await?, json!(["v1"]));
    assert_eq!(migration.run().await?, 0);

    let stored = stored_in_etcd(&server).await?;
    assert_eq!(stored.len() as u64, count);
    for object in &stored {
        assert!(
            object["apiVersion"] == "example.com/v1" && !object.to_string().contains("v1beta1"),
            "{object}"
        );
        assert_eq!(object["metadata"]["name"], format!("jar-{}", object["spec"]["number"]));
        assert_eq!(object["spec"]["lid"], json!([1.5]));
    }
    let kept: usize =
        stored.iter().filter_map(|object| Some(object["spec"]["edits"].as_object()?.len())).sum();
    // The last edit may have been stored and not yet counted.
    assert!(
        (0..=1).contains(&(kept as i64 - edits.load(Ordering::SeqCst) as i64)) && kept > 0,
        "{kept} of {edits:?}"
    );

    server.install_crd(&crd(&[("v1", true)])).await?;
    jars("v1").apply("new", &jar("v1", count - 1)).await?;
    Ok(())
}

#[tokio::test]
async fn a_migration_that_would_drop_a_field_does_not_start() -> Result<()> {
    let server = ControlPlane::start().await?;
    let old = crd(&[("v1beta1", true)]);
    server.install_crd(&old).await?;
    let mut new = crd(&[("v1beta1", true), ("v1", true)]);
    new.spec.versions[1].schema = serde_json::from_value(json!({ "openAPIV3Schema": { "type": "object" } }))?;
    assert_eq!(
        breaking_changes(&old, &new)[0].description,
        "the storage version lacks it, and no webhook converts"
    );

    server.install_crd(&new).await?;
    let migrated = StorageMigration::to_kind(server.client().await?, kind("v1")).run().await;
    assert!(matches!(migrated, Err(Error::WouldLoseField { .. })), "{migrated:?}");
    Ok(())
}
