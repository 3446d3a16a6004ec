//! No body makes the JSON or the protobuf decoder panic, and a cache's check of an object agrees with decoding it.
//!
//! An input is one byte of choices and then the body, or one object around which a watch event is made.

#![no_main]

use std::{convert::Infallible, fmt::Debug};

use futures::StreamExt;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Pod};
use kube_client::{
    Api, Client, Resource,
    api::{Frame, Lifted, PartialObjectMeta, WatchEvent},
    client::Body,
};
use serde::de::DeserializeOwned;

struct Choices {
    protobuf: bool,
    managed_fields: bool,
    /// Whether the input is one object. Mutations seldom keep the lengths of a whole body right.
    is_object: bool,
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((bits, input)) = input.split_first() else { return };
    let choices =
        Choices { protobuf: bits & 1 != 0, managed_fields: bits & 2 != 0, is_object: bits & 4 != 0 };
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime starts");
    match bits >> 3 & 3 {
        0 => runtime.block_on(read::<PartialObjectMeta<Pod>>(&choices, input)),
        1 => runtime.block_on(read::<ControllerRevision>(&choices, input)),
        _ => runtime.block_on(read::<Pod>(&choices, input)),
    }
});

async fn read<K: Resource<DynamicType = ()> + DeserializeOwned + Debug>(choices: &Choices, input: &[u8]) {
    let body = if choices.is_object { event::<K>(choices.protobuf, input) } else { input.to_vec() };
    let mut api = Api::<K>::all(serving(choices.protobuf, body));
    if !choices.managed_fields {
        api = api.without_managed_fields();
    }
    if !choices.is_object {
        drop(api.get("a").await);
        drop(api.list(&Default::default()).await);
    }
    for (mut checked, decoded) in frames(&api).await.into_iter().zip(frames(&api).await) {
        assert_eq!(checked.identity().name, decoded.identity().name);
        let (check, decoded) = (checked.check(), decoded.decode());
        assert_eq!(check.is_ok(), decoded.is_ok(), "{decoded:?}");
        if check.is_ok() {
            let mut kept = Vec::new();
            checked.keep(Lifted { generate_name: true, creation_timestamp: true }, &mut kept);
            assert!(api.kept_decoder().decode(&kept).is_some(), "{decoded:?}");
        }
    }
}

async fn frames<K>(api: &Api<K>) -> Vec<Frame<K>> {
    let events = api.watch_frames(&Default::default(), "1").await.expect("the mock answers");
    let frames = events.filter_map(async |event| match event {
        Ok(WatchEvent::Added(frame) | WatchEvent::Modified(frame) | WatchEvent::Deleted(frame)) => {
            Some(frame)
        }
        _ => None,
    });
    frames.collect().await
}

/// A client that gets this body for every request.
fn serving(protobuf: bool, body: Vec<u8>) -> Client {
    let content_type = if protobuf { "application/vnd.kubernetes.protobuf" } else { "application/json" };
    let answer = move |_| {
        let response =
            http::Response::builder().header("content-type", content_type).body(Body::from(body.clone()));
        std::future::ready(Ok::<_, Infallible>(response.expect("the response is valid")))
    };
    Client::new(tower::service_fn(answer), "default")
}

fn event<K: Resource<DynamicType = ()>>(protobuf: bool, object: &[u8]) -> Vec<u8> {
    if !protobuf {
        return [br#"{"type":"ADDED","object":"#, object, b"}"].concat();
    }
    let types = [field(1, K::api_version(&()).as_bytes()), field(2, K::kind(&()).as_bytes())].concat();
    let wrapped = [b"k8s\0".to_vec(), field(1, &types), field(2, object)].concat();
    let event = [field(1, b"ADDED"), field(2, &field(1, &wrapped))].concat();
    [&(event.len() as u32).to_be_bytes(), &event[..]].concat()
}

/// A length-delimited field. Its length takes four bytes, which protobuf allows even for a small one.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let seven_bits = |group: u32| (bytes.len() >> (7 * group)) as u8 & 0x7f;
    let header =
        [number << 3 | 2, seven_bits(0) | 0x80, seven_bits(1) | 0x80, seven_bits(2) | 0x80, seven_bits(3)];
    [&header, bytes].concat()
}
