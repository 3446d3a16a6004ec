//! Helpers that edit and test objects in memory.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    core::{Duration, FinalizerExt, OwnerRefExt, duration::ParseError},
    runtime::wait::{Condition, conditions::is_pod_resized},
};
use serde_json::json;

use super::object;

#[test]
fn edits_finalizers_and_owners() {
    let mut child = ConfigMap::default();
    assert_eq!(
        [child.add_finalizer("a"), child.add_finalizer("a"), child.has_finalizer("a")],
        [true, false, true]
    );
    assert_eq!([child.remove_finalizer("a"), child.remove_finalizer("a")], [true, false]);

    let owner = |uid: &str| object::<Pod>(json!({ "metadata": { "name": uid, "uid": uid } }));
    assert!(child.set_owner_reference(&Pod::default(), &()).is_none());
    child.set_owner_reference(&owner("a"), &()).unwrap();
    child.set_controller_reference(&owner("a"), &()).unwrap();
    let refusal = child.set_controller_reference(&owner("b"), &()).unwrap_err();
    assert_eq!((refusal.existing_uid.as_str(), refusal.new_uid.as_str()), ("a", "b"));
    assert!(child.has_owner_reference("a") && child.metadata.owner_references.unwrap().len() == 1);
}

#[test]
fn reads_durations() {
    let parse = |text: &str| text.parse::<Duration>();
    assert_eq!(std::time::Duration::from(parse("1h0.5m").unwrap()).as_secs(), 3630);
    assert!(parse("-1s").unwrap().is_negative() && parse("-2s").unwrap() < parse("-1s").unwrap());
    assert_eq!([parse("1"), parse("1d")], [Err(ParseError::NoUnit), Err(ParseError::InvalidUnit)]);
    assert_eq!(json!(Duration::from(std::time::Duration::from_millis(1500))), "1.5s");
}

#[test]
fn sees_a_resize_take_effect() {
    let pod = |actual: &str| {
        let container = |cpu: &str| json!([{ "name": "a", "resources": { "limits": { "cpu": cpu } } }]);
        object::<Pod>(
            json!({ "spec": { "containers": container("2") }, "status": { "containerStatuses": container(actual) } }),
        )
    };
    assert_eq!(["1", "2"].map(|actual| is_pod_resized().matches_object(Some(&pod(actual)))), [false, true]);
}
