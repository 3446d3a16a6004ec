use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube_core::{
    ApiResource, DeserializeGuard, DynamicObject, GroupVersion, GroupVersionKind, NotUsed, Object,
    ObjectList, ObjectMeta, PartialObjectMeta, PartialObjectMetaExt, Resource, ResourceExt, Selector, Status,
    TypeMeta, Version, WatchEvent,
};
use serde::Deserialize;
use serde_json::{from_value, json};

#[test]
fn selectors_survive_text_and_label_selectors() {
    for (text, canonical) in [
        (" ", ""),
        ("a = b , c==d,e != f,g=", "a=b,c=d,e!=f,g="),
        ("example.com/a in ( c, b ),d notin(e)", "example.com/a in (b,c),d notin (e)"),
        ("in,! notin", "in,!notin"),
    ] {
        assert_eq!(text.parse::<Selector>().unwrap().to_string(), canonical);
    }
    for malformed in
        ["a,", ",", "=b", "a=b=c", "a in b", "a in (b", "a b", "!", "!a=b", "a>1", "a=\"b\"", "a=é"]
    {
        assert!(malformed.parse::<Selector>().is_err(), "{malformed}");
    }

    let spec = LabelSelector::from("a=1,a=2,b!=3,!c".parse::<Selector>().unwrap());
    assert_eq!(Selector::try_from(spec).unwrap().to_string(), "a=1,a in (2),b notin (3),!c");
    for requirement in [json!({ "key": "a", "operator": "In" }), json!({ "key": "a", "operator": "Near" })] {
        let spec: LabelSelector = from_value(json!({ "matchExpressions": [requirement] })).unwrap();
        assert!(Selector::try_from(spec).is_err());
    }
}

#[test]
fn versions_sort_by_priority_or_by_age() {
    let mut versions = ["v1", "foo10", "v11alpha2", "v2", "v3beta1", "v10", "foo1", "v10beta3", "v3beta2"];
    versions.sort_by_key(|version| std::cmp::Reverse(Version::parse(version).priority()));
    assert_eq!(versions, ["v10", "v2", "v1", "v10beta3", "v3beta2", "v3beta1", "v11alpha2", "foo1", "foo10"]);
    versions.sort_by_key(|version| std::cmp::Reverse(Version::parse(version).generation()));
    assert_eq!(versions, ["v11alpha2", "v10", "v10beta3", "v3beta2", "v3beta1", "v2", "v1", "foo1", "foo10"]);
}

#[test]
fn kinds_are_named_from_their_parts() {
    for (kind, plural) in [
        ("Pod", "pods"),
        ("Ingress", "ingresses"),
        ("Policy", "policies"),
        ("Gateway", "gateways"),
        ("Endpoints", "endpoints"),
    ] {
        assert_eq!(ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind)).plural, plural);
    }
    assert_eq!(
        GroupVersionKind::try_from(TypeMeta::resource::<Pod>()).unwrap(),
        GroupVersionKind::gvk("", "v1", "Pod")
    );
    assert_eq!("apps/v1".parse::<GroupVersion>().unwrap(), GroupVersion::gv("apps", "v1"));
    assert!(["", "apps/", "a/b/c"].iter().all(|text| text.parse::<GroupVersion>().is_err()));
}

#[test]
fn partial_metadata_refers_to_the_real_kind() {
    let metadata = ObjectMeta { name: Some("a".into()), uid: Some("u".into()), ..Default::default() };
    let reply = metadata.clone().into_response_partial::<Pod>();
    let owner = reply.controller_owner_ref(&()).unwrap();
    assert_eq!((&*owner.api_version, &*owner.kind, owner.controller), ("v1", "Pod", Some(true)));
    assert_eq!(from_value::<PartialObjectMeta<Pod>>(json!(reply)).unwrap(), reply);
    assert_eq!(
        json!(metadata.into_request_partial::<Pod>()),
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a", "uid": "u" } })
    );
    assert_eq!(PartialObjectMeta::<Pod>::default().owner_ref(&()), None);
}

#[test]
fn dynamic_objects_lose_nothing() {
    let typed =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a" }, "spec": { "x": [1, null] } });
    let half_typed = json!({ "kind": "Pod", "metadata": {}, "spec": {} });
    for value in [&typed, &half_typed] {
        assert_eq!(&json!(from_value::<DynamicObject>(value.clone()).unwrap()), value);
    }
    let object: DynamicObject = from_value(typed.clone()).unwrap();
    assert_eq!(object.data, json!({ "spec": typed["spec"] }));
    assert!(object.try_parse::<ConfigMap>().is_err());
    assert_eq!(from_value::<Object<NotUsed, NotUsed>>(typed).unwrap().name_any(), "a");
}

#[test]
fn replies_decode_as_go_writes_them() {
    let list: ObjectList<Pod> = from_value(json!({ "metadata": {}, "items": null })).unwrap();
    assert_eq!((list.iter().count(), &*list.types.kind), (0, "List"));

    let status = json!({ "kind": "Status", "status": "Failure", "message": "too old", "reason": "Expired", "code": 410 });
    let event: WatchEvent<Pod> = from_value(json!({ "type": "ERROR", "object": status })).unwrap();
    let expected = Status::failure("too old", "Expired").with_code(410);
    assert_eq!(expected.to_string(), "too old (410 Expired)");
    assert_eq!(event, WatchEvent::Error(expected.boxed()));
}

#[test]
fn no_kind_of_mismatch_quotes_the_value() {
    #[derive(Debug, Deserialize)]
    enum Mode {
        On,
    }
    #[derive(Debug, Deserialize)]
    #[allow(dead_code)]
    struct Fields {
        number: Option<u8>,
        mode: Option<Mode>,
        time: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::Time>,
        bytes: Option<k8s_openapi::ByteString>,
    }
    for (object, error) in [
        (json!({ "number": "hunter, expected 2" }), "field number: invalid type: string, expected u8"),
        (json!({ "number": 4711 }), "field number: invalid value: integer, expected u8"),
        (json!({ "mode": "hunter" }), "field mode: unknown variant, expected `On`"),
        (json!({ "time": "hunter" }), "field time: the value is not valid for its type"),
        (json!({ "bytes": "hunter!" }), "field bytes: the value is not valid for its type"),
    ] {
        assert_eq!(from_value::<DeserializeGuard<Fields>>(object).unwrap().0.unwrap_err().error, error);
    }
}

#[test]
fn an_admission_patch_that_is_set_by_hand_gets_its_type() {
    let mut response = kube_core::admission::AdmissionResponse::invalid("any");
    response.patch = Some(b"[]".to_vec());
    assert_eq!(serde_json::json!(response.into_review())["response"]["patchType"], "JSONPatch");
}
