use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Pod, Secret, Service},
};
use kube_core::{DeserializeGuard, DynamicObject, WatchEvent};

use super::{codec, watch_of, wrapped};
use crate::{
    Error,
    decode::{
        DecodeError, Format, Kind,
        tests::{
            Sent,
            wire::{Message, protobuf_event},
        },
    },
    error::ResponseError,
};

fn message() -> Message {
    Message::default()
}

fn named(name: &str) -> Message {
    message().with(1, message().with(1, name))
}

/// The error of decoding, which must also be that of the check before a cache keeps the object.
fn refusal<K: k8s_openapi::Resource + serde::de::DeserializeOwned>(object: Message) -> Box<DecodeError> {
    let frame = || watch_of::<K>(&[&object.0]).first_frame(codec::<K>());
    let (decoded, checked) = (frame().decode().err().unwrap(), frame().check().err().unwrap());
    assert_eq!(decoded.to_string(), checked.to_string());
    decoded
}

#[test]
fn only_the_types_of_k8s_openapi_are_read_from_protobuf() {
    assert!(Kind::of::<Pod>("v1", "Pod").is_some());
    assert!(Kind::of::<DynamicObject>("v1", "Pod").is_none());
    assert!(Kind::of::<DeserializeGuard<Pod>>("v1", "Pod").is_none());
}

#[test]
fn an_error_names_the_object_and_the_field() {
    let ports = message().with(6, "").with(6, message().int(3, Some(1_i64 << 40)));
    let error = refusal::<Pod>(named("a").with(2, message().with(2, ports)));
    assert_eq!(
        error.to_string(),
        "cannot decode a: field spec.containers[0].ports[1].containerPort: its protobuf is damaged"
    );
}

#[test]
fn a_time_that_the_type_insists_on_cannot_be_unset() {
    for condition in [message().with(1, "Ready"), message().with(1, "Ready").with(4, "")] {
        let error = refusal::<Service>(named("a").with(3, message().with(2, condition)));
        assert_eq!(error.path(), "status.conditions[0]");
        assert!(error.to_string().contains("lastTransitionTime"), "{error}");
    }
}

#[test]
fn a_field_that_comes_twice_is_refused_and_not_half_lost() {
    let entry = |key| message().with(1, key).with(2, "value");
    let error =
        refusal::<ConfigMap>(named("a").with(2, entry("first")).int(4, Some(1)).with(2, entry("second")));
    assert_eq!(error.metadata().name.as_deref(), Some("a"));
}

#[test]
fn fields_may_come_in_any_order_and_unknown_ones_are_skipped() {
    let object = message().int(4, Some(0)).with(9999, "new").with(1, message().with(1, "a"));
    let decoded =
        Sent::new(Format::Protobuf, wrapped::<ConfigMap>(&object.0)).object(codec::<ConfigMap>()).unwrap();
    assert_eq!((decoded.metadata.name.as_deref(), decoded.immutable), (Some("a"), Some(false)));
}

#[test]
fn embedded_json_is_held_to_the_limit_on_nesting_and_is_never_quoted() {
    let revision = |json: &str| named("a").with(2, message().with(1, json));
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let at_the_limit = watch_of::<ControllerRevision>(&[&revision(&nested(100)).0]);
    assert!(at_the_limit.first_frame(codec::<ControllerRevision>()).decode().is_ok());
    for depth in [101, 1_000_000] {
        let error = refusal::<ControllerRevision>(revision(&nested(depth)));
        assert!(error.to_string().contains("field data: it is nested more than 100 levels"), "{error}");
    }
    let objects = format!("{}{{}}{}", r#"{"a":"#.repeat(100), "}".repeat(100));
    assert!(refusal::<ControllerRevision>(revision(&objects)).to_string().contains("more than 100 levels"));
    for json in ["hunter2", r#"["hunter2",1e999]"#, r#""hunter2\ud800""#, "{}hunter2"] {
        assert!(!refusal::<ControllerRevision>(revision(json)).to_string().contains("hunter2"));
    }
}

#[test]
fn an_object_of_another_kind_or_in_a_damaged_envelope_costs_only_itself() {
    let objects =
        [wrapped::<Secret>(&named("a").0), b"k8s\0\xff".to_vec(), wrapped::<ConfigMap>(&named("c").0)];
    let body = objects.map(|object| protobuf_event("ADDED", object)).concat();
    let events = Sent::new(Format::Protobuf, body).events(codec::<ConfigMap>());
    let [Err(other), Err(Error::SerdeError(_)), Ok(WatchEvent::Added(_))] = &events[..] else {
        panic!("{events:?}");
    };
    let other = other.decode_error().unwrap();
    assert_eq!(other.to_string(), "cannot decode a: it is of another kind");
}

#[test]
fn a_list_of_another_kind_is_refused() {
    for (kind, is_accepted) in [("ConfigMapList", true), ("SecretList", false)] {
        let list = message().with(1, "").with(2, named("a")).wrapped_as("v1", kind);
        let parts = Sent::new(Format::Protobuf, list).list(codec::<ConfigMap>());
        assert_eq!(parts.iter().all(Result::is_ok), is_accepted, "{parts:?}");
    }
}

#[test]
fn an_object_past_the_frame_limit_is_refused() {
    let large = named("a").with(2, message().with(1, "key").with(2, [b'x'; 2000]));
    let events = watch_of::<ConfigMap>(&[&large.0]).limited(1000).events(codec::<ConfigMap>());
    assert!(matches!(events[..], [Err(Error::Response(ResponseError::FrameTooLarge { limit: 1000 }))]));
}
