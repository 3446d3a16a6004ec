//! Code in the shapes that programs written for kube-rs have. It only has to compile.

#![allow(dead_code)]

use std::{collections::BTreeMap, fmt::Debug};

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::Deployment, authentication::v1::TokenRequest, core::v1::Pod};
use kube_client::{
    Api, Client, Discovery, Error, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, EvictParams, GetParams, GroupVersionKind, ListParams,
        LogParams, NotUsed, Object, ObjectList, ObjectMeta, PartialObjectMeta, PartialObjectMetaExt, Patch,
        PatchParams, PostParams, Preconditions, PropagationPolicy, TypeMeta, ValidationDirective,
        VersionMatch, WatchEvent, WatchParams,
        entry::{CommitError, Entry},
    },
    core::{
        DeserializeGuard, Expression, GroupVersion, NamespaceResourceScope, Request, Selector, SelectorExt,
        Status, Version, error_boundary::InvalidObject, response::StatusSummary,
    },
    discovery::{self, ApiCapabilities, ApiGroup, Scope, verbs},
};
use serde::{Serialize, de::DeserializeOwned};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

fn spawnable<K>(client: Client, object: K) -> impl Future<Output = Outcome> + Send + 'static
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned,
    K: Send + Sync + 'static,
{
    let api = Api::<K>::namespaced(client, "shop");
    async move {
        let post = PostParams { dry_run: false, field_manager: None };
        let patch = PatchParams {
            dry_run: false,
            force: true,
            field_manager: None,
            field_validation: Some(ValidationDirective::Warn),
        };
        let _: K = api.create(&post, &object).await?;
        let _: K = api.replace_status("a", &post, &object).await?;
        let _: K = api.replace_subresource("status", "a", &post, &object).await?;
        let _: K = api.patch_status("a", &patch, &Patch::Apply(&object)).await?;
        let _: K = api.get_with("a", &GetParams::any()).await?;
        let _: Option<PartialObjectMeta<K>> = api.get_metadata_opt("a").await?;
        let _: PartialObjectMeta<K> = api
            .patch_metadata("a", &patch, &Patch::Merge(ObjectMeta::default().into_request_partial::<K>()))
            .await?;
        let _: ObjectList<K> = api.list(&ListParams::default().at("1").matching(VersionMatch::Exact)).await?;
        api.delete("a", &DeleteParams::foreground())
            .await?
            .map_left(|kept| kept.name_any())
            .map_right(|status| status.code);
        api.delete_collection(&Default::default(), &Default::default())
            .await?
            .map_left(|list| list.items.len());
        api.watch(&WatchParams::default().timeout(9), "0").await?.boxed().try_next().await?;
        let mut events = api.watch_metadata(&WatchParams::streaming_lists(), "0").await?.boxed();
        match events.try_next().await? {
            Some(WatchEvent::Added(seen) | WatchEvent::Modified(seen) | WatchEvent::Deleted(seen)) => {
                drop(seen.metadata)
            }
            Some(WatchEvent::Bookmark(mark)) => drop((mark.types.kind, mark.metadata.resource_version)),
            Some(WatchEvent::Error(status)) => return Err(Error::Api(status).into()),
            None => {}
        }
        let _ = matches!(api.entry("a").await?, Entry::Vacant(_));
        let mut entry = api.entry("a").await?.and_modify(|_| {}).or_insert(|| object).and_modify(|_| {});
        let _: Result<(), CommitError> = entry.commit(&post).await;
        Ok(())
    }
}

async fn reads_without_being_a_resource<K: Clone + Debug + DeserializeOwned>(api: Api<K>) -> Outcome {
    let _: (K, ObjectList<K>) = (api.get("a").await?, api.list(&Default::default()).await?);
    Ok(())
}

async fn subresources(pods: Api<Pod>, deployments: Api<Deployment>, pod: Pod) -> Outcome {
    let post = PostParams::default();
    let scale = deployments.get_scale("a").await?;
    deployments.replace_scale("a", &post, &scale).await?;
    pods.replace_resize("a", &post, &pod).await?;
    let _: TokenRequest =
        pods.create_subresource::<TokenRequest, _>("token", "a", &post, &TokenRequest::default()).await?;
    let _: Status = pods.evict("a", &EvictParams { delete_options: None, post_options: post }).await?;
    let params = LogParams {
        since_time: Some(jiff::Timestamp::UNIX_EPOCH),
        tail_lines: Some(1_i64),
        ..Default::default()
    };
    let _: Option<String> = pods.log_stream("a", &params).await?.lines().try_next().await?;
    let _: String = pods.logs("a", &params).await?;
    Ok(())
}

async fn dynamic(client: Client, types: TypeMeta) -> Outcome {
    let found =
        Discovery::new(client.clone()).filter(&[ApiGroup::CORE_GROUP]).exclude(&["apps"]).run().await?;
    let gvk = GroupVersionKind::try_from(&types)?;
    let _: Option<(ApiResource, ApiCapabilities)> = found.resolve_gvk(&gvk);
    let _: Option<&str> = discovery::group(&client, "apps").await?.preferred_version();
    let _: ApiGroup = discovery::pinned_group(&client, &"apps/v1".parse::<GroupVersion>()?).await?;
    let (resource, capabilities) = discovery::pinned_kind(&client, &gvk).await?;
    let _ = capabilities.scope == Scope::Cluster && capabilities.supports_operation(verbs::LIST);
    let api: Api<DynamicObject> = Api::namespaced_with(client.clone(), "shop", &resource);
    let _: Pod = api.get("a").await?.try_parse()?;
    let _: Api<Object<NotUsed, NotUsed>> = Api::all_with(client.clone(), &ApiResource::erase::<Pod>(&()));
    let guarded = Api::<DeserializeGuard<Pod>>::all(client.clone()).get("a").await?;
    let _ = guarded.0.map_err(|InvalidObject { error, metadata }| (error, metadata.name));

    let request = || Request::new(Pod::url_path(&(), None)).get("a", &GetParams::default());
    let _: Pod = client.request::<Pod>(request().map_err(Error::BuildRequest)?).await?;
    client.request_status::<Pod>(request()?).await?.left();
    client.request_events::<Pod>(request()?).await?.into_stream().boxed().next().await;
    let _: String = client.request_text(request()?).await? + &client.apiserver_version().await?.git_version;
    Ok(())
}

fn literals(labels: BTreeMap<String, String>, error: serde_json::Error) -> Error {
    let mut selector = Selector::from_iter([("a", "b")]);
    selector.extend(Expression::Exists("c".into())).extend(Selector::from_iter(labels.clone()));
    let _ =
        (SelectorExt::matches(&selector, &labels), ListParams::default().labels_from(&selector).match_any());
    let _ = Version::parse("v1").priority() > Version::Beta(1, Some(2)).priority();
    let _ = PartialObjectMeta::<Pod> {
        types: None,
        metadata: ObjectMeta::default(),
        _phantom: std::marker::PhantomData,
    };
    let _ =
        ObjectList::<Pod> { types: TypeMeta::list::<Pod>(), metadata: Default::default(), items: Vec::new() };
    let _ = DynamicObject { types: None, metadata: ObjectMeta::default(), data: serde_json::Value::Null };
    let _ = DeleteParams {
        dry_run: false,
        grace_period_seconds: Some(0_u32),
        propagation_policy: Some(PropagationPolicy::Orphan),
        preconditions: Some(Preconditions { resource_version: None, uid: None }),
    };
    let _ =
        Status { status: Some(StatusSummary::Failure), ..Status::failure("gone", "NotFound").with_code(404) }
            .boxed();
    Error::SerdeError(error)
}
