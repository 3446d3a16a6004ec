#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};

use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{apply, patch};

/// `raw` after the patch for `edit`, and the number of operations in that patch.
fn patched<T: DeserializeOwned + Serialize>(raw: &Value, edit: impl FnOnce(&mut T)) -> (Value, usize) {
    let mut typed = T::deserialize(raw).unwrap();
    let before = json!(typed);
    edit(&mut typed);
    let after = json!(typed);
    (apply(raw, &before, &after), patch(raw, &before, &after).len())
}

type Unknown = BTreeMap<String, Value>;

/// The same types twice. With `rest` they keep every field, and so show what an edit should lead to.
macro_rules! pod_types {
    ($module:ident $(, $rest:ident)?) => {
        mod $module {
            use super::*;

            #[derive(Default, Deserialize, Serialize)]
            #[serde(default)]
            pub(super) struct Pod {
                containers: Vec<Container>,
                $(#[serde(flatten)] $rest: Unknown,)?
            }

            #[derive(Default, Deserialize, Serialize)]
            #[serde(default)]
            struct Container {
                name: String,
                #[serde(skip_serializing_if = "Option::is_none")]
                image: Option<String>,
                ports: Vec<Port>,
                $(#[serde(flatten)] $rest: Unknown,)?
            }

            /// It has no name.
            #[derive(Default, Deserialize, Serialize)]
            #[serde(default)]
            struct Port {
                number: u16,
                #[serde(skip_serializing_if = "Option::is_none")]
                protocol: Option<String>,
                $(#[serde(flatten)] $rest: Unknown,)?
            }

            pub(super) fn apply(pod: &mut Pod, edits: &[Edit]) {
                for (Edit { kind, container, other }, fresh) in edits.iter().zip(1000..) {
                    let all = &mut pod.containers;
                    let (count, name) = (all.len(), format!("new-{fresh}"));
                    if count == 0 || *kind == Kind::AddContainer {
                        let image = Some(name.clone());
                        all.insert(container.index(count + 1), Container { name, image, ..Default::default() });
                        continue;
                    }
                    let at = container.index(count);
                    let ports = &mut all[at].ports;
                    match kind {
                        Kind::RemoveContainer => drop(all.remove(at)),
                        Kind::SwapContainers => all.swap(at, other.index(count)),
                        Kind::SetImage => all[at].image = Some(name),
                        Kind::DefaultProtocols => {
                            ports.iter_mut().for_each(|port| _ = port.protocol.get_or_insert("TCP".into()));
                        }
                        Kind::ReversePorts => ports.reverse(),
                        Kind::AddPort | Kind::AddContainer => {
                            ports.insert(other.index(ports.len() + 1), Port { number: fresh, ..Default::default() });
                        }
                    }
                }
            }
        }
    };
}

pod_types!(partial);
pod_types!(complete, rest);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    AddContainer,
    RemoveContainer,
    SwapContainers,
    SetImage,
    AddPort,
    DefaultProtocols,
    ReversePorts,
}

#[derive(Clone, Debug)]
struct Edit {
    kind: Kind,
    container: Index,
    other: Index,
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    use Kind::*;
    let kinds = vec![
        AddContainer,
        RemoveContainer,
        SwapContainers,
        SetImage,
        AddPort,
        DefaultProtocols,
        ReversePorts,
    ];
    let edit = (proptest::sample::select(kinds), any::<Index>(), any::<Index>());
    vec(edit.prop_map(|(kind, container, other)| Edit { kind, container, other }), 0..6)
}

/// Pods with unknown fields at every level.
fn pods() -> impl Strategy<Value = Value> {
    let unknown = || {
        any::<u8>()
            .prop_map(|seed| [json!(seed), json!([{ "deep": seed }]), json!(null)][seed as usize % 3].clone())
    };
    let port = (any::<bool>(), unknown());
    (vec((vec(port, 0..4), unknown()), 0..5), unknown()).prop_map(|(containers, unknown)| {
        let port = |((is_udp, unknown), number): ((bool, Value), u16)| match is_udp {
            true => json!({ "number": number, "protocol": "UDP", "a/b~": unknown }),
            false => json!({ "number": number, "future": unknown }),
        };
        let container = |((ports, unknown), number): ((Vec<_>, Value), u16)| {
            let ports: Vec<_> = ports.into_iter().zip(1..).map(port).collect();
            json!({ "name": format!("old-{number}"), "image": "old", "ports": ports, "future": unknown })
        };
        json!({ "containers": containers.into_iter().zip(1..).map(container).collect::<Vec<_>>(), "future": unknown })
    })
}

fn values() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from), "[ab]".prop_map(Value::from)];
    scalar.prop_recursive(3, 24, 4, |inner| {
        let fields = vec((prop_oneof![Just("name"), Just("x"), Just("/")], inner.clone()), 0..3);
        prop_oneof![vec(inner, 0..5).prop_map(Value::from), fields.prop_map(Value::from_iter)]
    })
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_type_that_lacks_fields_edits_like_one_that_has_them_all(raw in pods(), edits in edits()) {
        let (result, _) = patched(&raw, |pod| partial::apply(pod, &edits));
        let mut expected = complete::Pod::deserialize(&raw).unwrap();
        complete::apply(&mut expected, &edits);
        prop_assert_eq!(result, json!(expected));
    }

    #[test]
    fn any_edit_of_a_type_that_knows_every_field_is_carried_over_exactly(raw in values(), after in values()) {
        let (result, _) = patched(&raw, |value: &mut Value| *value = after.clone());
        prop_assert_eq!(result, after);
    }

    #[test]
    fn the_patch_applies_whatever_the_type_has_made_of_the_json(raw in values(), before in values(), after in values()) {
        prop_assert!(json_patch::patch(&mut raw.clone(), &patch(&raw, &before, &after)).is_ok());
    }
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
struct Item {
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u32>,
}

fn item(name: &str, size: Option<u32>) -> Item {
    Item { name: name.to_owned(), size }
}

#[test]
fn unknown_fields_stay_with_their_item() {
    type Change = fn(&mut Vec<Item>);
    let cases: [(Value, Change, Value); 8] = [
        (
            json!([{ "size": 1, "u": 1 }]),
            |items| *items = vec![item("", Some(2)), item("", Some(3))],
            json!([{ "size": 2, "u": 1 }, { "size": 3 }]),
        ),
        (
            json!([{ "name": "a", "u": 1 }]),
            |items| *items = vec![item("b", None), item("c", None)],
            json!([{ "name": "b", "u": 1 }, { "name": "c" }]),
        ),
        (
            json!([{ "name": "a", "u": 1 }]),
            |items| items[0].name = "b".into(),
            json!([{ "name": "b", "u": 1 }]),
        ),
        (
            json!([{ "name": "a", "size": 1, "u": 1 }]),
            |items| items[0] = item("b", Some(2)),
            json!([{ "name": "b", "size": 2 }]),
        ),
        (json!([{ "size": 1, "u": 1 }]), |items| items[0].size = Some(2), json!([{ "size": 2, "u": 1 }])),
        (
            json!([{ "u": 1 }, { "size": 8, "u": 2 }]),
            |items| items[0].size = Some(8),
            json!([{ "size": 8, "u": 1 }, { "size": 8, "u": 2 }]),
        ),
        (
            json!([{ "u": 1 }, { "u": 2 }]),
            |items| items.insert(0, item("new", None)),
            json!([{ "name": "new" }, { "u": 1 }, { "u": 2 }]),
        ),
        (
            json!([{ "name": "a", "size": 1, "u": 1 }, { "name": "a", "size": 2, "u": 2 }]),
            |items| drop(items.remove(0)),
            json!([{ "name": "a", "size": 2, "u": 2 }]),
        ),
    ];
    for (raw, change, expected) in cases {
        assert_eq!(patched(&raw, change).0, expected);
    }
}

#[test]
fn a_condition_is_known_by_its_type() {
    let raw = json!([{ "type": "A", "status": "True", "u": 1 }, { "type": "B", "status": "False", "u": 2 }]);
    let before = json!([{ "type": "A", "status": "True" }, { "type": "B", "status": "False" }]);
    let after = json!([{ "type": "C", "status": "True" }, { "type": "B", "status": "True" }]);
    let expected = json!([{ "type": "C", "status": "True" }, { "type": "B", "status": "True", "u": 2 }]);
    assert_eq!(apply(&raw, &before, &after), expected);
}

#[test]
fn a_set_that_reorders_its_items_keeps_their_unknown_fields() {
    let raw = json!([{ "size": 9, "u": 9 }, { "size": 1, "u": 1 }]);
    let (result, _) = patched(&raw, |items: &mut BTreeSet<Item>| _ = items.insert(item("", Some(5))));
    assert_eq!(result, json!([{ "size": 1, "u": 1 }, { "size": 5 }, { "size": 9, "u": 9 }]));
}

#[test]
fn what_serde_adds_or_rewrites_is_no_part_of_the_patch() {
    use k8s_openapi::api::apps::v1::Deployment;

    // The type adds `selector: {}`, drops the null and writes the time in another form.
    let metadata = json!({ "creationTimestamp": "2026-01-01T01:00:00+01:00", "labels": null });
    let raw = json!({ "metadata": metadata, "spec": { "template": { "spec": { "containers": [{ "name": "a" }] } } } });
    assert_eq!(patched(&raw, |_: &mut Deployment| {}).1, 0);
    let (result, operations) = patched(&raw, |deployment: &mut Deployment| {
        let pod = deployment.spec.as_mut().unwrap().template.spec.as_mut().unwrap();
        pod.containers.insert(0, serde_json::from_value(json!({ "name": "sidecar" })).unwrap());
    });
    let mut expected = raw;
    expected["spec"]["template"]["spec"]["containers"] = json!([{ "name": "sidecar" }, { "name": "a" }]);
    assert_eq!((result, operations), (expected, 1));
}

#[test]
fn each_item_of_a_long_list_can_be_edited() {
    let list = |offset| {
        Value::from_iter((0..3000).map(|number| json!({ "size": 2 * number + offset, "u": number })))
    };
    let grow =
        |items: &mut Vec<Item>| items.iter_mut().for_each(|item| item.size = item.size.map(|size| size + 1));
    assert_eq!(patched(&list(0), grow), (list(1), 3000));
}
