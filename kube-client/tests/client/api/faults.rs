//! Bad names, and replies that no real server would give.

use std::{
    convert::Infallible,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube_client::{
    Api, Client, Error,
    api::{
        ApiResource, DeleteParams, DeserializeGuard, DynamicObject, EvictParams, ListParams, LogParams,
        ObjectMeta, Patch, PatchParams, PostParams, Selector, WatchParams,
    },
    error::ResponseError,
};
use serde::Deserialize;
use serde_json::json;

use super::{Outcome, config_map, config_maps, from_json, from_the_start, next_change, refusal, sandbox};

const LIMIT: usize = 256 << 10;

/// Answers with `start`, and then with `filler` for ever unless that is empty. Counts the bytes that were read.
fn answering(
    code: u16,
    headers: &[(&'static str, &'static str)],
    start: &[u8],
    filler: &[u8],
) -> (Api<Pod>, Arc<AtomicUsize>) {
    let read = Arc::new(AtomicUsize::new(0));
    let state =
        (headers.to_vec(), Bytes::copy_from_slice(start), Bytes::copy_from_slice(filler), read.clone());
    let service = tower::service_fn(move |_| {
        let (headers, start, filler, read) = state.clone();
        let chunks =
            std::iter::once(start).chain(std::iter::repeat(filler).take_while(|filler| !filler.is_empty()));
        let body = StreamBody::new(stream::iter(chunks.map(move |chunk| {
            read.fetch_add(chunk.len(), Ordering::Relaxed);
            Ok::<_, Infallible>(Frame::data(chunk))
        })));
        let head =
            headers.into_iter().fold(Response::builder(), |head, (name, value)| head.header(name, value));
        std::future::ready(head.status(code).body(body))
    });
    let client = Client::new(service, "default");
    let mut limits = client.limits();
    (limits.max_frame_bytes, limits.max_list_bytes) = (LIMIT, 4 * LIMIT);
    (Api::default_namespaced(client.with_limits(limits)), read)
}

fn gzip(bytes: &[u8]) -> Outcome<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

#[track_caller]
fn assert_too_large<T>(result: Option<kube_client::Result<T>>) {
    let error = result.and_then(Result::err);
    assert!(
        matches!(error, Some(Error::Response(ResponseError::FrameTooLarge { limit: LIMIT }))),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_bad_name_is_refused_before_any_request() {
    let (pods, read) = answering(200, &[], b"{}", b"");
    let (post, patch) = (PostParams::default(), Patch::Merge(json!({})));
    for bad in ["", ".", "..", "a/b", "../secrets", "a%2Fb", "%"] {
        let elsewhere = Api::<Pod>::namespaced(pods.client().clone(), bad);
        let errors = [
            pods.get_opt(bad).await.err(),
            pods.get_metadata(bad).await.err(),
            pods.delete(bad, &DeleteParams::default()).await.err(),
            pods.replace(bad, &post, &Pod::default()).await.err(),
            pods.patch(bad, &PatchParams::default(), &patch).await.err(),
            pods.get_status(bad).await.err(),
            pods.get_subresource("status", bad).await.err(),
            pods.evict(bad, &EvictParams::default()).await.err(),
            pods.logs(bad, &LogParams::default()).await.err(),
            elsewhere.list(&ListParams::default()).await.err(),
            elsewhere.watch(&WatchParams::default(), "0").await.err(),
            elsewhere.delete_collection(&DeleteParams::default(), &ListParams::default()).await.err(),
        ];
        assert!(
            errors.iter().all(|error| matches!(error, Some(Error::BuildRequest(_)))),
            "{bad:?}: {errors:?}"
        );
    }
    let widened = ListParams::default().labels_from(&Selector::from_iter([("owner", "me,tier")]));
    assert!(matches!(pods.list(&widened).await, Err(Error::BuildRequest(_))));
    assert_eq!(read.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn an_empty_name_does_not_delete_the_collection() -> Outcome {
    let maps = config_maps().await?;
    maps.create(&PostParams::default(), &config_map("a")).await?;
    let error = maps.delete("", &DeleteParams::default()).await.err().ok_or("the delete must fail")?;
    assert_eq!(error.to_string(), r#"invalid request: the name "" is empty"#);
    maps.get("a").await?;
    Ok(())
}

#[tokio::test]
async fn a_frame_that_never_ends_fails_at_the_limit() -> Outcome {
    let (lp, wp) = (ListParams::default(), WatchParams::default());
    for (opening, filler) in [("{\"a\":\"", b'x'), ("", b'['), ("", b' ')] {
        for gzipped in [false, true] {
            let encoding = [("content-encoding", if gzipped { "gzip" } else { "identity" })];
            let encode = |bytes: &[u8]| if gzipped { gzip(bytes) } else { Ok(bytes.to_vec()) };
            let endless = |start: &str| -> Outcome<_> {
                Ok(answering(
                    200,
                    &encoding,
                    &encode(format!("{start}{opening}").as_bytes())?,
                    &encode(&[filler; 8192])?,
                ))
            };
            let (object, list, watch) = (endless("")?, endless("{\"items\":[")?, endless("{\"object\":")?);
            assert_too_large(Some(object.0.get("a").await));
            assert_too_large(Some(list.0.list(&lp).await));
            let mut events = watch.0.watch(&wp, "0").await?;
            assert_too_large(events.next().await);
            assert!(events.next().await.is_none());
            assert!([object, list, watch].iter().all(|(_, read)| read.load(Ordering::Relaxed) < 2 * LIMIT));
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_list_that_never_ends_fails_at_the_limit_unless_it_is_streamed() -> Outcome {
    let params = ListParams::default();
    let large = json!({ "metadata": { "name": "x".repeat(10_000) } }).to_string();
    for (item, most_read) in [("{}", 4096), (&large, 5 * LIMIT)] {
        let (pods, read) = answering(200, &[], b"{\"items\":[", format!("{item},").as_bytes());
        let deleted = pods.delete_collection(&DeleteParams::default(), &params).await;
        read.store(0, Ordering::Relaxed);
        for error in [pods.list(&params).await.err(), deleted.err()] {
            let expected = ResponseError::ListTooLarge { limit: 4 * LIMIT };
            assert!(matches!(&error, Some(Error::Response(error)) if *error == expected), "{error:?}");
        }
        assert!(read.load(Ordering::Relaxed) < most_read);
        let streamed = pods.list_stream(&params).take(2000).filter(|pod| std::future::ready(pod.is_ok()));
        assert_eq!(streamed.count().await, 2000);
    }
    Ok(())
}

#[tokio::test]
async fn a_protobuf_frame_is_refused_by_its_length_alone() -> Outcome {
    let protobuf = [("content-type", "application/vnd.kubernetes.protobuf")];
    let (pods, read) = answering(200, &protobuf, b"\xff\xff\xff\xff", &[0; 8192]);
    assert_too_large(pods.watch_metadata(&WatchParams::default(), "0").await?.next().await);
    assert_eq!(read.load(Ordering::Relaxed), 4);

    let (pods, _) = answering(200, &protobuf, b"k8s\0\x12\xff\xff\xff\xff\x7f\x12\xff\xff\xff\x7f", b"");
    assert_too_large(Some(pods.list_metadata(&ListParams::default()).await));
    Ok(())
}

#[tokio::test]
async fn an_error_that_is_no_status_keeps_its_code_and_a_bounded_text() {
    let (pods, read) = answering(502, &[("retry-after", "7")], b"<html>upstream is down", &[b'.'; 8192]);
    let status = refusal(pods.get("a").await);
    assert_eq!((status.code, &*status.reason), (502, "BadGateway"));
    assert!(status.message.starts_with("<html>upstream is down") && status.message.len() <= 1024);
    assert_eq!(status.details.map(|details| details.retry_after_seconds), Some(7));
    assert!(read.load(Ordering::Relaxed) < 2 * LIMIT);
}

#[tokio::test]
async fn a_status_in_place_of_an_answer_is_no_object_and_no_empty_list() -> Outcome {
    let (pods, _) =
        answering(200, &[], br#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Success"}"#, b"");
    assert!(pods.get_metadata("a").await.is_err());
    assert!(pods.list(&ListParams::default()).await.is_err());
    assert!(pods.delete_collection(&DeleteParams::default(), &ListParams::default()).await?.is_right());
    Ok(())
}

#[tokio::test]
async fn a_page_that_leads_to_itself_ends_the_stream() {
    let (pods, _) = answering(200, &[], br#"{"metadata":{"continue":"again"},"items":[]}"#, b"");
    let items: Vec<_> = pods.list_stream(&ListParams::default()).collect().await;
    assert!(matches!(items[..], [Err(Error::Response(ResponseError::Malformed(_)))]), "{items:?}");
}

#[tokio::test]
async fn a_secret_that_does_not_decode_is_named_but_not_quoted() -> Outcome {
    #[derive(Clone, Debug, Deserialize, kube_core::Resource)]
    #[resource(inherit = Secret)]
    struct Pins {
        metadata: ObjectMeta,
        #[serde(rename = "data")]
        _data: std::collections::BTreeMap<String, u32>,
    }
    let (client, namespace) = sandbox().await?;
    let secret = json!({ "metadata": { "name": "vault", "annotations": { "copy": "aHVudGVy" } }, "data": { "pin": "aHVudGVy" } });
    Api::<Secret>::namespaced(client.clone(), &namespace)
        .create(&PostParams::default(), &from_json(secret))
        .await?;

    let pins = Api::<Pins>::namespaced(client.clone(), &namespace);
    let errors = [
        pins.get("vault").await.err(),
        pins.list(&ListParams::default()).await.err(),
        next_change(&mut pins.watch(&from_the_start(), "0").await?).await.err(),
    ];
    let cause = "field data.pin: invalid type: string, expected u32";
    for error in errors {
        let error = error.ok_or("the secret must not decode")?;
        assert_eq!(error.to_string(), format!("cannot decode {namespace}/vault: {cause}"));
        assert!(!format!("{error:?}").contains("aHVudGVy"), "{error:?}");
    }
    let guarded = Api::<DeserializeGuard<Pins>>::namespaced(client, &namespace).get("vault").await?;
    assert!(!format!("{guarded:?}").contains("aHVudGVy"), "{guarded:?}");
    assert_eq!(guarded.0.err().map(|invalid| invalid.error).as_deref(), Some(cause));
    Ok(())
}

#[tokio::test]
async fn dynamic_objects_get_their_kind_from_a_list_whose_keys_are_sorted() -> Outcome {
    let body = br#"{"apiVersion":"v1","items":[{"metadata":{"name":"a"}}],"kind":"PodList","metadata":{}}"#;
    let client = answering(200, &[], body, b"").0.into_client();
    let pods = Api::<DynamicObject>::all_with(client, &ApiResource::erase::<Pod>(&()));
    let types = pods.list(&Default::default()).await?.items.remove(0).types.unwrap();
    assert_eq!((&*types.api_version, &*types.kind), ("v1", "Pod"));
    Ok(())
}
