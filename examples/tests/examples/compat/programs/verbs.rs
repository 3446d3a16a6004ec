//! A deployment script: every verb on a typed `Api`, whole and as metadata.

use std::{fmt::Debug, pin::pin};

use anyhow::{Result, bail};
use either::Either;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{OWN_OBJECTS, config_map, connect, kube, soon, value};
use kube::{
    Api, Client, Error, Resource, ResourceExt,
    api::{
        DeleteParams, GetParams, ListParams, ObjectList, ObjectMeta, PartialObjectMeta, PartialObjectMetaExt,
        Patch, PatchParams, PostParams, Preconditions, WatchEvent, WatchParams,
    },
    core::{NamespaceResourceScope, Selector, Status},
};

async fn apply<K>(client: Client, object: &K) -> kube::Result<K>
where
    K: Resource<Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned,
    K::DynamicType: Default,
{
    let api: Api<K> = Api::default_namespaced(client);
    api.patch(&object.name_any(), &PatchParams::apply("deployer").force(), &Patch::Apply(object)).await
}

async fn names<K>(api: &Api<K>, params: ListParams) -> kube::Result<Vec<String>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let mut params = params.limit(2);
    let mut names = Vec::new();
    loop {
        let page: ObjectList<K> = api.list(&params).await?;
        names.extend(page.iter().map(ResourceExt::name_unchecked));
        match page.metadata.continue_.as_deref() {
            None | Some("") => return Ok(names),
            Some(token) => params = params.continue_token(token),
        }
    }
}

fn refusal<T: Debug>(result: kube::Result<T>) -> Box<Status> {
    match result {
        Err(Error::Api(status)) => status,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[tokio::test]
async fn writes_reads_and_deletes() -> Result<()> {
    let client = connect().await?;
    let maps: Api<ConfigMap> = Api::namespaced(client.clone(), client.default_namespace());
    let post = PostParams { field_manager: Some("deployer".into()), ..Default::default() };
    let mut first = maps.create(&post, &config_map("a", "1")).await?;
    assert_eq!(first.namespace().as_deref(), Some(client.default_namespace()));
    assert!(first.creation_timestamp().is_some_and(|time| time.0.as_second() > 0));
    assert_eq!(first.managed_fields()[0].manager.as_deref(), Some("deployer"));
    assert!(refusal(maps.create(&post, &config_map("a", "1")).await).is_already_exists());

    first.labels_mut().insert("tier".into(), "web".into());
    first.annotations_mut().insert("note".into(), "kept".into());
    first.finalizers_mut().push("example.com/hold".into());
    first.managed_fields_mut().clear();
    let replaced = maps.replace("a", &post, &first).await?;
    assert_ne!(replaced.resource_version(), first.resource_version());
    assert_eq!((&*replaced.labels()["tier"], &*replaced.annotations()["note"]), ("web", "kept"));
    assert!(refusal(maps.replace("a", &post, &first).await).is_conflict());

    let missing = refusal(maps.get("z").await);
    assert!(missing.is_not_found() && missing.is_failure() && !missing.is_forbidden());
    let Status { code, reason, message, status, details, metadata } = *missing;
    assert_eq!((code, reason.as_str(), details.unwrap().name.as_str()), (404_u16, "NotFound", "z"));
    assert!(message.contains("not found") && status.is_some());
    assert_eq!(metadata.and_then(|list| list.continue_), None);
    assert!(maps.get_opt("z").await?.is_none());

    let patch = PatchParams { field_manager: Some("patcher".into()), ..Default::default() };
    let set = |value: &str| json!({ "data": { "value": value } });
    assert_eq!(value(&maps.patch("a", &patch, &Patch::Merge(set("2"))).await?), "2");
    assert_eq!(value(&maps.patch("a", &patch, &Patch::Strategic(&set("3"))).await?), "3");
    let steps = serde_json::from_value(json!([{ "op": "replace", "path": "/data/value", "value": "4" }]))?;
    maps.patch("a", &patch, &Patch::Json::<()>(steps)).await?;
    assert_eq!(value(&maps.get_with("a", &GetParams { resource_version: None }).await?), "4");

    let spawned = client.clone();
    tokio::spawn(async move { apply(spawned, &config_map("b", "1")).await }).await??;
    let mut entry = maps.entry("c").await?.or_insert(|| config_map("c", "1")).and_modify(|map| {
        map.meta_mut().labels = None;
    });
    entry.commit(&post).await?;
    assert_eq!(names(&maps, ListParams::default().fields(OWN_OBJECTS)).await?, ["a", "b", "c"]);
    #[allow(deprecated)]
    let by_name = ListParams::default().fields("metadata.name=b").timeout(20);
    assert_eq!(names(&maps, by_name).await?, ["b"]);
    let web: Selector = [("tier", "web")].into_iter().collect();
    assert_eq!(names(&maps, ListParams::default().labels_from(&web)).await?, ["a"]);

    let preconditions = Some(Preconditions { uid: first.uid(), resource_version: None });
    match maps.delete("a", &DeleteParams { preconditions, ..DeleteParams::background() }).await? {
        Either::Left(held) => assert_eq!(held.finalizers(), ["example.com/hold"]),
        Either::Right(status) => bail!("deleted despite its finalizer: {status:?}"),
    }
    assert!(maps.delete("c", &DeleteParams::default()).await?.right().is_some_and(|gone| gone.is_success()));
    let rest = ListParams { label_selector: Some("!tier".into()), ..Default::default() };
    let deleted =
        maps.delete_collection(&DeleteParams::foreground(), &rest.fields(OWN_OBJECTS)).await?.unwrap_left();
    assert_eq!(deleted.into_iter().map(|map| map.name_any()).collect::<Vec<_>>(), ["b"]);
    Ok(())
}

#[tokio::test]
async fn follows_objects_and_their_metadata() -> Result<()> {
    let client = connect().await?;
    let maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let version = maps.list_metadata(&ListParams::default()).await?.metadata.resource_version.unwrap();
    let params = WatchParams::default().labels("app=shop").fields("metadata.name=a").timeout(100);
    let mut whole = maps.watch(&params, &version).await?.boxed();
    let params = WatchParams { bookmarks: false, ..Default::default() };
    let mut partial = pin!(maps.watch_metadata(&params.fields(OWN_OBJECTS), &version).await?);

    apply(client.clone(), &config_map("a", "1")).await?;
    let note = ObjectMeta { annotations: Some([("seen".into(), "yes".into())].into()), ..Default::default() };
    let patch = Patch::Apply(note.into_request_partial::<ConfigMap>());
    let noted = maps.patch_metadata("a", &PatchParams::apply("auditor"), &patch).await?;
    assert_eq!(maps.get_metadata("a").await?.metadata, noted.metadata);
    assert!(maps.get_metadata_opt("z").await?.is_none());

    assert!(PartialObjectMeta::<ConfigMap>::metadata_api() && !ConfigMap::metadata_api());
    let metadata: Api<PartialObjectMeta<ConfigMap>> = Api::default_namespaced(client);
    assert_eq!(metadata.get("a").await?.types.unwrap().kind, "PartialObjectMetadata");
    assert_eq!(names(&metadata, ListParams::default().labels("app=shop")).await?, ["a"]);
    maps.delete("a", &DeleteParams::default()).await?;

    let mut seen = Vec::new();
    while seen.len() < 3 {
        match soon(whole.try_next()).await?.unwrap() {
            WatchEvent::Added(map) => seen.push(format!("added {}", value(&map))),
            WatchEvent::Modified(map) => seen.push(format!("modified {}", map.annotations()["seen"])),
            WatchEvent::Deleted(map) => seen.push(format!("deleted {}", map.name_any())),
            WatchEvent::Bookmark(mark) => assert!(!mark.metadata.resource_version.is_empty()),
            WatchEvent::Error(status) => return Err(Error::Api(status).into()),
        }
    }
    assert_eq!(seen, ["added 1", "modified yes", "deleted a"]);
    assert!(
        matches!(soon(partial.try_next()).await?, Some(WatchEvent::Added(map)) if map.uid() == noted.uid())
    );
    Ok(())
}
