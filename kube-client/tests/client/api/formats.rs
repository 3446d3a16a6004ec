//! Whatever format the real server is made to answer in, the same metadata comes out.

use std::{fmt::Debug, sync::Arc};

use futures::TryStreamExt;
use http::{HeaderMap, HeaderValue, Request};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{
        DeleteParams, ListParams, ObjectList, ObjectMeta, Patch, PatchParams, PostParams, WatchEvent,
        WatchParams,
    },
    client::Body,
    core::NamespaceResourceScope,
};
use kube_testkit::workload;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{
    Gadget, Outcome, config_map, config_maps, from_the_start, gadget, next_change, refusal, sandbox,
};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const JSON: &str = "application/json";

type Rewrite = fn(&str) -> String;

/// How to rewrite `Accept`, and the format that the server then answers in.
const AS_ASKED: (Rewrite, &str) = (str::to_owned, PROTOBUF);
const JSON_METADATA: (Rewrite, &str) = (|accept| accept.replace(PROTOBUF, JSON), JSON);
const WHOLE_JSON: (Rewrite, &str) = (|_| JSON.to_owned(), JSON);
const WHOLE_PROTOBUF: (Rewrite, &str) = (|_| PROTOBUF.to_owned(), PROTOBUF);

/// A client that rewrites `Accept`, and the headers of each response that it got.
fn negotiating(client: &Client, rewrite: Rewrite) -> (Client, Arc<Mutex<Vec<HeaderMap>>>) {
    let responses = Arc::<Mutex<Vec<HeaderMap>>>::default();
    let state = (client.clone(), responses.clone());
    let service = tower::service_fn(move |mut request: Request<Body>| {
        let (client, responses) = state.clone();
        async move {
            let accept = rewrite(request.headers()["accept"].to_str()?);
            request.headers_mut().insert("accept", HeaderValue::try_from(accept)?);
            let response = client.send(request).await?;
            responses.lock().push(response.headers().clone());
            Ok::<_, tower::BoxError>(response)
        }
    });
    (Client::new(service, "default"), responses)
}

/// Gives an object every field of metadata that a client can cause.
async fn decorate<K>(api: &Api<K>, name: &str) -> Outcome {
    let owner = |uid, controller| json!({ "apiVersion": "v1", "kind": "Node", "name": "n", "uid": uid, "controller": controller });
    let metadata = json!({ "metadata": {
        "labels": { "empty": "" },
        "annotations": { "text": "\"{[\\ <é\u{1f980}>\n" },
        "finalizers": ["example.com/a", "example.com/b"],
        "ownerReferences": [owner("1", Some(false)), owner("2", None)],
    }});
    api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(metadata)).await?;
    api.metadata().delete(name, &DeleteParams::default()).await?;
    Ok(())
}

/// Compares get, list and watch in each format with what serde alone makes of the plain JSON.
async fn assert_formats_agree<K>(api: Api<K>, formats: &[(Rewrite, &str)]) -> Outcome
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Debug + DeserializeOwned,
{
    let all = ListParams::default();
    let plain = api.client().request_text(Request::get(api.resource_url()).body(Vec::new())?).await?;
    let plain: ObjectList<K> = serde_json::from_str(&plain)?;
    let mut expected: Vec<ObjectMeta> = plain.iter().map(|object| object.meta().clone()).collect();
    assert!(expected.iter().all(|meta| meta.managed_fields.is_some()));
    assert!(expected.iter().any(|meta| meta.deletion_timestamp.is_some()));

    for lean in [false, true] {
        let tuned = |api: Api<K>| if lean { api.without_managed_fields() } else { api };
        expected.iter_mut().for_each(|meta| drop(meta.managed_fields.take_if(|_| lean)));
        let whole = tuned(api.clone()).list(&all).await?;
        assert_eq!(whole.iter().map(|object| object.meta().clone()).collect::<Vec<_>>(), expected);

        for (rewrite, format) in formats {
            let (client, responses) = negotiating(api.client(), *rewrite);
            let api = tuned(Api::namespaced(client, api.namespace().unwrap_or_default())).metadata();
            let list = api.list(&all).await?;
            assert_eq!(ObjectList::<ObjectMeta>::from(list.clone()).items, expected);
            assert_eq!((&*list.types.kind, &list.metadata.continue_), ("PartialObjectMetadataList", &None));
            assert_eq!(api.get(&list.items[0].name_any()).await?, list.items[0]);

            // The server's cache may lag, so older states can come first.
            let mut events = api.watch(&from_the_start(), "0").await?;
            let mut awaited = list.items;
            while !awaited.is_empty() {
                let event = next_change(&mut events).await?;
                let (WatchEvent::Added(seen) | WatchEvent::Modified(seen)) = event else {
                    panic!("{event:?}")
                };
                for listed in
                    awaited.extract_if(.., |listed| listed.resource_version() == seen.resource_version())
                {
                    assert_eq!(seen, listed);
                }
            }
            assert!(api.list(&all.clone().labels("absent")).await?.items.is_empty());
            assert!(
                responses
                    .lock()
                    .iter()
                    .all(|headers| headers["content-type"].as_bytes().starts_with(format.as_bytes()))
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn pods_have_the_same_metadata_in_every_format() -> Outcome {
    let (client, namespace) = super::bare_sandbox().await?;
    let samples: Vec<_> = workload::pods(1).take(5).map(|pod| pod.within(&namespace)).collect();
    let name = samples[0].name().to_owned();
    workload::load(&client, samples, |_| {}).await?;
    let pods = Api::<Pod>::namespaced(client, &namespace);
    decorate(&pods, &name).await?;
    assert_formats_agree(pods, &[AS_ASKED, JSON_METADATA, WHOLE_JSON, WHOLE_PROTOBUF]).await
}

#[tokio::test]
async fn custom_objects_have_the_same_metadata_in_every_format() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let gadgets = Api::<Gadget>::namespaced(client, &namespace);
    for name in ["a", "b"] {
        gadgets.create(&PostParams::default(), &gadget(name)).await?;
    }
    decorate(&gadgets, "a").await?;
    assert_formats_agree(gadgets, &[AS_ASKED, JSON_METADATA, WHOLE_JSON]).await
}

#[tokio::test]
async fn a_large_list_comes_gzipped() -> Outcome {
    let maps = config_maps().await?;
    let mut large = config_map("a");
    large.annotations_mut().insert("filler".into(), "0123456789".repeat(20_000));
    let large = maps.create(&PostParams::default(), &large).await?;

    let (client, responses) = negotiating(maps.client(), AS_ASKED.0);
    let maps = Api::<ConfigMap>::in_scope(client.clone(), maps.namespace(), &());
    assert_eq!(maps.list_metadata(&ListParams::default()).await?.items[0].metadata, large.metadata);
    assert_eq!(responses.lock()[0]["content-encoding"], "gzip");
    Ok(())
}

#[tokio::test]
async fn bookmarks_and_errors_decode_in_every_format() -> Outcome {
    let cluster =
        kube_testkit::ControlPlane::builder().apiserver_arg("--feature-gates=WatchList=true").start().await?;
    let events = Api::<Event>::namespaced(cluster.client().await?, &cluster.namespace().await?);
    let check = async |(rewrite, _): (Rewrite, &str)| -> Outcome<_> {
        // A streaming list is the one sure way to a bookmark, and Events have those on any etcd.
        let api = Api::<Event>::in_scope(negotiating(events.client(), rewrite).0, events.namespace(), &())
            .metadata();
        let event = api.watch(&WatchParams::streaming_lists().timeout(60), "").await?.try_next().await?;
        let Some(WatchEvent::Bookmark(bookmark)) = event else { panic!("{event:?}") };
        assert!(bookmark.metadata.resource_version.parse::<u64>()? > 0);
        assert_eq!(bookmark.metadata.annotations["k8s.io/initial-events-end"], "true");
        Ok(refusal(api.get("absent").await))
    };
    let refusals =
        futures::future::try_join_all([AS_ASKED, JSON_METADATA, WHOLE_JSON, WHOLE_PROTOBUF].map(check))
            .await?;
    assert!(
        refusals
            .iter()
            .all(|status| status.is_not_found() && status.details.is_some() && *status == refusals[0]),
        "{refusals:?}"
    );
    Ok(())
}

#[tokio::test]
async fn an_expired_version_is_an_error_event_in_every_format() -> Outcome {
    let (client, namespace) = sandbox().await?;
    for (rewrite, _) in [AS_ASKED, JSON_METADATA, WHOLE_JSON] {
        // The server's history of a custom kind begins when the kind is installed.
        let gadgets = Api::<Gadget>::namespaced(negotiating(&client, rewrite).0, &namespace);
        let event = next_change(&mut gadgets.watch_metadata(&WatchParams::default(), "1").await?).await?;
        assert!(
            matches!(&event, WatchEvent::Error(status) if status.code == 410 && status.reason == "Expired"),
            "{event:?}"
        );
    }
    Ok(())
}
