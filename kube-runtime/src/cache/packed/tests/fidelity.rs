//! Every object comes back as it went in: packed where that is safe, and else decoded.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Debug,
};

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, Pod, Secret},
    },
    apimachinery::pkg::{apis::meta::v1::Time, runtime::RawExtension},
    jiff::Timestamp,
};
use kube_client::{
    Resource,
    core::{ApiResource, DeserializeGuard, DynamicObject, ObjectMeta, PartialObjectMetaExt},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Thing, thing};
use crate::{cache::Stored, reflector::packed_store, watcher::Event};

/// The object as a reader gets it, and whether the store packed it.
fn through_store<K: Resource + Clone + Serialize + DeserializeOwned>(object: &K) -> (K, bool) {
    let (store, mut writer) = packed_store();
    writer.apply_watcher_event(&Event::Apply(object.clone()));
    (K::clone(&store.state()[0]), matches!(store.stored(|_| true)[0], Stored::Packed(_)))
}

/// Also checks that it comes back the same.
#[track_caller]
fn is_packed<K: Resource + Clone + Debug + PartialEq + Serialize + DeserializeOwned>(object: K) -> bool {
    let (read, packed) = through_store(&object);
    assert_eq!(read, object);
    packed
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]))
}

fn dynamic(data: Value) -> DynamicObject {
    DynamicObject::new("a", &ApiResource::erase::<Pod>(&())).data(data)
}

fn revision(data: Value) -> ControllerRevision {
    ControllerRevision { data: Some(RawExtension(data)), ..ControllerRevision::default() }
}

#[test]
fn ordinary_objects_are_packed() {
    for sample in kube_testkit::workload::pods(3).take(40) {
        let mut json = sample.pod().clone();
        json["status"] = sample.status().clone();
        let pod = Pod::deserialize(&json).unwrap();
        assert!(is_packed(pod.metadata.clone().into_response_partial::<Pod>()));
        assert!(is_packed(DynamicObject::deserialize(&json).unwrap()));
        assert!(is_packed(pod));
    }
    let binary = ByteString((0..=255).cycle().take(1 << 20).collect());
    assert!(is_packed(Secret { data: Some([("key".into(), binary)].into()), ..Secret::default() }));
    assert!(is_packed(thing("a", (u64::MAX, i64::MIN, u128::MAX, i128::MIN, 0.25, None::<u8>))));
    assert!(is_packed(dynamic(json!({ "big": u64::MAX, "nothing": null, "ratio": 0.1 }))));
}

#[test]
fn absent_and_empty_metadata_stay_apart() {
    let empty = json!({ "name": "", "generateName": "", "namespace": "", "uid": "", "resourceVersion": "", "labels": {}, "ownerReferences": [] });
    let nameless = json!({ "generateName": "a-", "namespace": "n", "labels": { "": "" } });
    let born = |year| json!({ "creationTimestamp": format!("{year}-01-01T00:00:00Z") });
    let generated = json!({ "name": "ü-1", "generateName": "ü-" });
    for metadata in
        [json!({}), empty, nameless, generated].into_iter().chain([1969, 1970, 2026, 2107].map(born))
    {
        assert!(is_packed(Thing { metadata: ObjectMeta::deserialize(&metadata).unwrap(), spec: 1 }));
        assert!(is_packed(ConfigMap::deserialize(json!({ "metadata": metadata })).unwrap()));
    }
}

#[test]
fn a_type_of_the_users_own_is_deserialized_from_all_its_metadata() {
    #[derive(Clone, Debug, PartialEq, Serialize)]
    struct Named(ObjectMeta);

    impl<'de> Deserialize<'de> for Named {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let metadata = ObjectMeta::deserialize(deserializer)?;
            assert!(metadata.name.is_some());
            Ok(Self(metadata))
        }
    }

    impl k8s_openapi::Resource for Named {
        type Scope = k8s_openapi::ClusterResourceScope;

        const API_VERSION: &str = "v1";
        const GROUP: &str = "";
        const KIND: &str = "Named";
        const URL_PATH_SEGMENT: &str = "nameds";
        const VERSION: &str = "v1";
    }

    impl k8s_openapi::Metadata for Named {
        type Ty = ObjectMeta;

        fn metadata(&self) -> &ObjectMeta {
            &self.0
        }

        fn metadata_mut(&mut self) -> &mut ObjectMeta {
            &mut self.0
        }
    }

    assert!(is_packed(Named(thing("a", ()).metadata)));
}

#[test]
fn hash_maps_and_sets_are_packed_whatever_their_order() {
    let map: HashMap<_, _> = (0..50).map(|n| (n, n.to_string())).collect();
    assert!(is_packed(thing("a", (map, (0..50).collect::<HashSet<u8>>()))));
}

#[test]
fn floats_keep_every_bit() {
    let mut dice = fastrand::Rng::with_seed(1);
    let edges = [f64::NAN, f64::INFINITY, -0.0, f64::MIN_POSITIVE, f64::MAX, 5e-324];
    for float in std::iter::repeat_with(|| f64::from_bits(dice.u64(..))).take(300).chain(edges) {
        let (read, _) = through_store(&thing("a", Some(float)));
        assert_eq!(read.spec.map(f64::to_bits), Some(float.to_bits()));
        is_packed(dynamic(json!({ "spec": float })));
        is_packed(revision(json!(float)));
    }
}

#[test]
fn nesting_past_the_parsers_limit_is_kept_decoded() {
    for (depth, packed) in [(90, true), (120, true), (128, false), (300, false)] {
        assert_eq!(is_packed(thing("a", nested(depth))), packed);
        assert_eq!(is_packed(revision(nested(depth))), packed);
        assert_eq!(is_packed(dynamic(json!({ "spec": nested(depth) }))), packed);
    }
}

#[test]
fn only_the_objects_that_a_type_cannot_read_back_are_kept_decoded() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Spec {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        lacks_a_default: Vec<u8>,
        #[serde(skip_deserializing)]
        never_read: u8,
        twice_optional: Option<Option<u8>>,
    }
    let sound = Spec { lacks_a_default: vec![1], never_read: 0, twice_optional: None };
    assert!(is_packed(thing("a", sound.clone())));
    assert!(!is_packed(thing("a", Spec { lacks_a_default: Vec::new(), ..sound.clone() })));
    assert!(!is_packed(thing("a", Spec { never_read: 1, ..sound.clone() })));
    assert!(!is_packed(thing("a", Spec { twice_optional: Some(None), ..sound })));
    assert!(!is_packed(thing("a", BTreeMap::from([((1, 2), "a key that JSON has no form for".to_owned())]))));
}

#[test]
fn an_object_that_its_type_panics_on_is_kept_decoded() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(from = "u8")]
    struct Positive(u8);

    impl From<u8> for Positive {
        fn from(number: u8) -> Self {
            assert!(number > 0);
            Self(number)
        }
    }

    assert!(is_packed(thing("a", Positive(1))));
    assert!(!is_packed(thing("a", Positive(0))));
}

#[test]
fn objects_that_no_server_sends_are_kept_decoded() {
    assert!(!is_packed(thing("n".repeat(70_000), 1)));
    assert!(!is_packed(dynamic(Value::Null)));
    assert!(!is_packed(dynamic(json!({ "metadata": {} }))));
    assert!(!is_packed(dynamic(json!({ "kind": "Other" }))));
    assert!(!is_packed(revision(Value::Null)));
    let mut pod = Pod::default();
    pod.metadata.deletion_timestamp = Some(Time(Timestamp::from_millisecond(1500).unwrap()));
    assert!(!is_packed(pod));
}

#[test]
fn a_guard_keeps_its_object_or_its_error() {
    let guard =
        |data| DeserializeGuard::<ConfigMap>::deserialize(json!({ "metadata": {}, "data": data })).unwrap();
    for (object, packed) in [(guard(json!({ "a": "b" })), true), (guard(json!(7)), false)] {
        assert_eq!(format!("{:?}", through_store(&object)), format!("{:?}", (object, packed)));
    }
}
