//! Whatever happens to them, a packed store and a decoded one answer alike.

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::core::{Expression, ObjectMeta, Selector};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{Thing, Writer, boilerplate};
use crate::{
    cache::reflector::{Index, ObjectRef, ReflectHandle, Store},
    clusters::owner::OwnerStamp,
    watch::watcher::Event,
};

type Object = Thing<Value>;

const NAMESPACES: [Option<&str>; 3] = [None, Some("a"), Some("b")];
const WORDS: [&str; 4] = ["", "x", "y", "ü\"\\"];
const NAMES: usize = 24;

fn word() -> impl Strategy<Value = String> {
    prop_oneof![20 => select(&WORDS[..]).prop_map(String::from), 1 => Just("x\0y".to_owned())]
}

fn spec() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        word().prop_map(Value::from),
    ];
    let depth = 0..3_usize;
    (leaf, depth).prop_map(|(leaf, depth)| (0..depth).fold(leaf, |inner, _| Value::Array(vec![inner])))
}

prop_compose! {
    fn object()(
        (name, namespace) in (0..NAMES, select(&NAMESPACES[..])),
        (uid, version) in (option::weighted(0.95, 0..2_u8), option::of(0..3_u8)),
        labels in option::of(vec((word(), word()), 0..3)),
        owners in option::of(vec(word(), 0..3)),
        stamp in option::of(word()),
        (prefix, generation) in (option::of(select(&["", "1", "12", "x-"][..])), option::of(Just(1))),
        spec in spec(),
    ) -> Object {
        let owner = |uid| OwnerReference { uid, ..OwnerReference::default() };
        let stamp = stamp.map(|uid| json!({ "cluster": "hub", "group": "", "kind": "Pod", "name": "p", "uid": uid }));
        let metadata = ObjectMeta {
            name: Some(name.to_string()),
            generate_name: prefix.map(String::from),
            generation,
            namespace: namespace.map(String::from),
            uid: uid.map(|uid| uid.to_string()),
            resource_version: version.map(|version| version.to_string()),
            labels: labels.map(BTreeMap::from_iter),
            owner_references: owners.map(|owners| owners.into_iter().map(owner).collect()),
            annotations: stamp.map(|stamp| [(OwnerStamp::ANNOTATION.into(), stamp.to_string())].into()),
            ..ObjectMeta::default()
        };
        Thing { metadata, spec }
    }
}

fn event() -> impl Strategy<Value = Event<Object>> {
    prop_oneof![
        60 => object().prop_map(Event::Apply),
        30 => object().prop_map(Event::InitApply),
        10 => object().prop_map(Event::Delete),
        1 => Just(Event::Init),
        1 => Just(Event::InitDone),
    ]
}

/// A store with everything that can observe it.
struct Side {
    store: Store<Object>,
    writer: Writer<Object>,
    subscriber: ReflectHandle<Object>,
}

impl Side {
    fn new(is_packed: bool) -> Self {
        let writer = Writer::new(is_packed);
        Self { store: writer.store(), subscriber: ReflectHandle::new(Arc::clone(writer.0.cache())), writer }
    }

    fn answers(&mut self, index: &Index<Object>) -> Vec<Vec<Arc<Object>>> {
        let store = &self.store;
        let mut answers = vec![store.state(), waiting(&mut self.subscriber)];
        for word in WORDS {
            answers.push(store.owned_by(word));
            answers.push(store.by_index(index, word));
            answers.push(store.select(&Expression::Exists(word.into()).into()));
            answers.push(store.select(&Selector::from_iter([("x", word)])));
        }
        for namespace in NAMESPACES {
            let key = |name: usize| ObjectRef {
                namespace: namespace.map(String::from),
                ..ObjectRef::new(&name.to_string())
            };
            answers.push((0..NAMES).filter_map(|name| store.get(&key(name))).collect());
        }
        answers
    }
}

fn waiting<S: Stream + Unpin>(stream: &mut S) -> Vec<S::Item> {
    std::iter::from_fn(|| stream.next().now_or_never()?).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Runs are long enough, and drift often enough, for dictionaries to be adopted and retired on the way.
    #[test]
    fn both_stores_answer_alike_after_any_events(runs in vec((0..4_u64, vec(event(), 0..150)), 1..8)) {
        let mut sides = [false, true].map(Side::new);
        let index = Index::new(|object: &Object| object.spec[0].as_str().map(String::from));
        for (era, events) in runs {
            for mut event in events {
                if let Event::Apply(object) | Event::InitApply(object) = &mut event {
                    object.spec = json!([object.spec.take(), boilerplate(era)]);
                }
                let [decoded, packed] = sides.each_mut().map(|side| {
                    side.writer.apply(&event);
                    (side.store.len(), side.store.is_ready())
                });
                prop_assert_eq!(decoded, packed);
            }
            let [decoded, packed] = sides.each_mut().map(|side| side.answers(&index));
            prop_assert_eq!(decoded, packed);
        }
    }
}
