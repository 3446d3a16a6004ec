use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps,
};
use kube_core::{ObjectMeta, WatchEvent};
use serde_json::{Value, json};

use super::{
    Body, Codec, Format, ListPart, Reply, Sent, items, metadata_codec,
    wire::{Message, Style, gzip, protobuf_event, protobuf_object},
};
use crate::{
    Error,
    decode::{
        buffer::{Buffer, STEP},
        cutter::{Cutter, Progress},
    },
    error::ResponseError,
};

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

#[test]
fn managed_fields_is_removed_wherever_it_stands() {
    let codec = Codec::<Value> { from_metadata: None, managed_fields: false, ..Codec::default() };
    for (metadata, rest) in [
        (r#"{"managedFields":[]}"#, json!({})),
        (r#"{"managedFields":null,"a":1}"#, json!({ "a": 1 })),
        (r#"{ "a" : [1, 2] , "managedFields" : [{"a":1,"b":2}] }"#, json!({ "a": [1, 2] })),
        (r#"{"a":1,"managedFields":[{}],"b":"managedFields"}"#, json!({ "a": 1, "b": "managedFields" })),
        (r#"{"labels":{"managedFields":"x"}}"#, json!({ "labels": { "managedFields": "x" } })),
    ] {
        let object = Sent::new(Format::Json, format!(r#"{{"metadata":{metadata}}}"#)).object(codec).unwrap();
        assert_eq!(object, json!({ "metadata": rest }), "{metadata}");
    }
}

#[test]
fn only_a_list_passes_for_a_list() {
    for (body, is_list) in [
        (r#"{"kind":"PartialObjectMetadataList","metadata":{},"items":null}"#, true),
        (r#"{"items":[]}"#, true),
        (r#"{"kind":"ThingList"}"#, true),
        (r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure"}"#, false),
        (r#"{"kind":"Pod","metadata":{}}"#, false),
        (r#"{"items":7}"#, false),
        (r#"{"items":[]}{"items":[]}"#, false),
        ("{}", false),
        ("<html>Please log in</html>", false),
        ("", false),
    ] {
        let parts = Sent::new(Format::Json, body).list(metadata_codec(true));
        assert_eq!(parts.iter().all(Result::is_ok), is_list, "{body}: {parts:?}");
    }
}

#[test]
fn the_last_page_has_no_token_in_any_format() {
    for style in [Style::Protobuf, Style::Json] {
        let metadata = style.list(&[]).list(metadata_codec(true)).into_iter().find_map(|part| match part {
            Ok(ListPart::Metadata(metadata)) => Some((metadata.resource_version, metadata.continue_)),
            _ => None,
        });
        assert_eq!(metadata, Some((Some("7".into()), None)));
    }
}

#[test]
fn an_object_that_does_not_decode_costs_only_itself() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let body = format!(
        r#"{{"type":"DELETED","object":{{"data":{{"k":7}},"metadata":{{"name":"a","uid":"u","resourceVersion":"3"}}}}}}
        {{"type":"ADDED","object":{{"metadata":{{"name":"b","managedFields":[{{"fieldsV1":{deep}}}]}}}}}}
        {{"type":"ADDED","object":{{"metadata":{{"name":"c"}}}}}}"#
    );
    let events = Sent::new(Format::Json, body).events(Codec::<ConfigMap>::default());
    let [Err(a), Err(b), Ok(WatchEvent::Added(c))] = &events[..] else {
        panic!("{events:?}");
    };
    let a = a.decode_error().unwrap();
    let b = b.decode_error().unwrap();
    assert_eq!(
        a.metadata(),
        &ObjectMeta { uid: Some("u".into()), resource_version: Some("3".into()), ..named("a") }
    );
    assert_eq!((a.path(), a.is_deletion()), ("data.k", true));
    assert_eq!((b.metadata(), b.is_deletion()), (&named("b"), false));
    assert!(b.to_string().contains("more than 100 levels"), "{b}");
    assert_eq!(c.metadata, named("c"));
}

#[test]
fn a_type_that_panics_on_an_object_loses_only_that_one() {
    #[derive(Debug, serde::Deserialize)]
    #[serde(from = "ConfigMap")]
    struct Picky;

    impl From<ConfigMap> for Picky {
        fn from(map: ConfigMap) -> Self {
            assert!(map.data.is_none(), "a secret");
            Self
        }
    }

    let body = r#"{"type":"ADDED","object":{"metadata":{"name":"a"},"data":{}}}{"type":"ADDED","object":{}}"#;
    let events = Sent::new(Format::Json, body).events(Codec::<Picky>::default());
    let [Err(error), Ok(WatchEvent::Added(Picky))] = &events[..] else { panic!("{events:?}") };
    let error = error.decode_error().unwrap();
    assert_eq!(error.metadata(), &named("a"));
    assert!(error.to_string().contains("panicked") && !error.to_string().contains("secret"), "{error}");
}

#[test]
fn damaged_protobuf_metadata_costs_only_its_object() {
    let damaged = Message::default().with(1, Message::default().with(1, "a").int(11, Some(1)));
    let body =
        [damaged, protobuf_object(&named("b"))].map(|object| protobuf_event("ADDED", object.wrapped("Pod")));
    let events = Sent::new(Format::Protobuf, body.concat()).events(metadata_codec(true));
    let [Err(a), Ok(WatchEvent::Added(b))] = &events[..] else { panic!("{events:?}") };
    let a = a.decode_error().unwrap();
    assert_eq!((a.metadata(), b), (&named("a"), &named("b")));
}

#[test]
fn bytes_that_are_not_utf8_are_replaced_as_in_json() {
    let object = Message::default().with(1, Message::default().with(1, b"a\xe2\x82b"));
    let decoded = Sent::new(Format::Protobuf, object.wrapped("Pod")).object(metadata_codec(true));
    assert_eq!(decoded.unwrap(), named("a\u{fffd}\u{fffd}b"));
}

#[test]
fn a_bookmark_need_not_be_a_valid_object() {
    let body =
        r#"{"type":"BOOKMARK","object":{"data":7,"metadata":{"resourceVersion":"9","annotations":null}}}"#;
    let events = Sent::new(Format::Json, body).events(Codec::<ConfigMap>::default());
    assert!(matches!(&events[..], [Ok(WatchEvent::Bookmark(mark))] if mark.metadata.resource_version == "9"));
}

#[test]
fn a_watch_that_ends_inside_an_event_says_so() {
    for style in [Style::Protobuf, Style::Json] {
        let mut sent = style.watch(&[named("a"), named("b")]);
        sent.bytes.truncate(sent.bytes.len() - 3);
        let events = sent.events(metadata_codec(true));
        assert!(matches!(events[..], [Ok(_), Err(Error::Response(ResponseError::Truncated))]), "{events:?}");
    }
}

#[test]
fn the_limit_applies_to_each_frame_and_not_to_the_list() {
    for style in [Style::Protobuf, Style::Json] {
        let sent = Sent { limit: 400, ..style.list(&vec![named("a"); 100]) };
        assert_eq!(items(sent.list(metadata_codec(true))).len(), 100);
    }
}

#[test]
fn memory_follows_the_frame_and_an_idle_watch_holds_none() {
    let mut cutter = Cutter::new(Buffer::new(true), Format::Json.watch_framer(usize::MAX), usize::MAX);
    assert_eq!(cutter.buffer.footprint(), (0, false));
    let mut objects = vec![named("small"); 2000];
    objects[0] = named(&"x".repeat(2 << 20));
    cutter.buffer.push(gzip(&Style::Json.watch(&objects).bytes).into());
    let mut capacities = Vec::new();
    loop {
        match cutter.step().unwrap() {
            Progress::Frame(..) => capacities.push(cutter.buffer.footprint().0),
            Progress::Again => {}
            Progress::Starved => break,
        }
    }
    assert_eq!(capacities.len(), objects.len());
    assert!(
        capacities[0] > 2 << 20 && capacities[1999] <= 4 * STEP,
        "{} {}",
        capacities[0],
        capacities[1999]
    );
    cutter.buffer.rest();
    assert_eq!(cutter.buffer.footprint(), (0, false));
}

#[tokio::test]
async fn a_long_run_of_ready_frames_lets_other_tasks_run() {
    let reply = Style::Protobuf.watch(&vec![named("a"); 1000]).gzipped(usize::MAX).reply();
    let other = tokio::spawn(async {});
    let mut events = reply.events(metadata_codec(true));
    let mut before = 0;
    while !other.is_finished() {
        events.next().await.expect("the watch ended before the other task ran").unwrap();
        before += 1;
    }
    assert_eq!(events.count().map(|after| before + after).await, 1000);
}

#[tokio::test]
async fn polling_an_idle_watch_uses_none_of_its_tasks_budget() {
    let silent = StreamBody::new(stream::pending::<Result<Frame<Bytes>, Error>>());
    let reply =
        Reply::accept(http::Response::new(Body::wrap(silent)), 1024, crate::secret_data::Secrecy::None)
            .await
            .unwrap();
    let mut events = reply.events(metadata_codec(true));
    for _ in 0..1000 {
        assert!(futures::poll!(events.next()).is_pending());
    }
    assert!(tokio::task::coop::has_budget_remaining());
}

#[test]
fn a_recursive_type_meets_the_nesting_limit_before_the_stack_ends() {
    let nested = |depth: usize, innermost| {
        let body = format!("{}{innermost}{}", r#"{"not":"#.repeat(depth - 1), "}".repeat(depth - 1));
        let sent = Sent::new(Format::Json, body).gzipped(usize::MAX);
        sent.object(Codec::<JSONSchemaProps>::default()).map_err(|error| error.to_string())
    };
    assert!(nested(100, "{}").is_ok());
    assert!(nested(101, "{}").unwrap_err().contains("more than 100 levels"));
    for depth in [64, 100] {
        assert!(nested(depth, r#"{"type":7}"#).unwrap_err().contains("invalid type"));
    }
}
