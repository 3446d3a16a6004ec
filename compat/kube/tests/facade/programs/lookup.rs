//! A library that stays generic over `Lookup`. With that trait in scope, kube-rs's `#[derive(Resource)]` is ambiguous.

use std::hash::Hash;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{
    reflector::{self, Lookup, ObjectRef, Store},
    watcher::Event,
};
use serde_json::json;

use super::object;

fn describe<K>(store: &Store<K>, name: &str) -> Option<String>
where
    K: Lookup + Clone + 'static,
    K::DynamicType: Clone + Default + Eq + Hash,
{
    let kind = <K as Lookup>::DynamicType::default();
    let found = store.get(&ObjectRef::new(name))?;
    let count = store.state_filter(|other| other.name() == found.name()).len();
    Some(format!("{count} {} of {}", <K as Lookup>::kind(&kind), <K as Lookup>::api_version(&kind)))
}

#[test]
fn is_generic_over_lookup() {
    let (store, mut writer) = reflector::store::<ConfigMap>();
    for name in ["menu", "prices"] {
        writer.apply_watcher_event(&Event::Apply(object(json!({ "metadata": { "name": name } }))));
    }
    assert_eq!(describe(&store, "menu").unwrap(), "1 ConfigMap of v1");
}
