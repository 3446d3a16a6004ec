//! Every object comes back as it went in.

use std::fmt::Debug;

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Pod, Secret},
};
use kube_client::{
    Resource,
    core::{ObjectMeta, PartialObjectMetaExt},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{Thing, packed_cache, thing};
use crate::{cache::Stored, watch::watcher::Event};

/// Also checks that it comes back the same.
#[track_caller]
fn is_packed<K>(object: K) -> bool
where
    K: Resource<DynamicType = ()> + Clone + Debug + PartialEq + Serialize + DeserializeOwned + 'static,
{
    let (store, mut writer) = packed_cache();
    writer.apply(&Event::Apply(object.clone()));
    assert_eq!(*store.state()[0], object);
    matches!(store.stored(|_| true)[0], Stored::Packed(_))
}

#[test]
fn ordinary_objects_are_packed() {
    for sample in kube_testkit::workload::pods(3).take(40) {
        let mut json = sample.pod().clone();
        json["status"] = sample.status().clone();
        let pod = Pod::deserialize(&json).unwrap();
        let metadata = pod.metadata.clone().into_response_partial::<Pod>();
        assert!(is_packed(pod));
        assert!(is_packed(metadata));
    }
    let binary = ByteString((0..=255).cycle().take(1 << 20).collect());
    assert!(is_packed(Secret { data: Some([("key".into(), binary)].into()), ..Secret::default() }));
    assert!(is_packed(thing("a", (u64::MAX, i64::MIN, 0.25, None::<u8>))));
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
fn an_object_whose_name_no_record_can_hold_is_kept_decoded() {
    assert!(!is_packed(thing("n".repeat(70_000), 1)));
}
