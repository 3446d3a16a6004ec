//! Dictionaries follow the objects, and nothing is decoded but what a reader gets.

use std::{
    cell::Cell,
    ops::Range,
    sync::{Arc, Weak},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::core::Selector;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Thing, boilerplate, thing};
use crate::{
    cache::{
        Stored,
        packed::{
            Packed,
            dictionaries::{Dictionary, MAX_DICTIONARIES, SETTLED_ROUND},
        },
    },
    reflector::{Index, ObjectRef, Store, packed_store, store::Writer},
    watcher::Event,
};

thread_local!(static DECODED: Cell<usize> = const { Cell::new(0) });

/// Text that counts how often it is deserialized.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Counted(String);

impl<'de> Deserialize<'de> for Counted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DECODED.set(DECODED.get() + 1);
        String::deserialize(deserializer).map(Self)
    }
}

fn decodes<T>(work: impl FnOnce() -> T) -> usize {
    DECODED.set(0);
    work();
    DECODED.get()
}

type Object = Thing<Counted>;

fn object(name: usize, text: &str) -> Object {
    let mut object = thing(name, Counted(text.to_owned()));
    let group = (name / 10).to_string();
    object.metadata.resource_version = Some("1".into());
    object.metadata.labels = Some([("group".into(), group.clone())].into());
    object.metadata.owner_references = Some(vec![OwnerReference { uid: group, ..OwnerReference::default() }]);
    object
}

fn write(writer: &mut Writer<Object>, names: Range<usize>, era: u64) {
    let text = boilerplate(era);
    names.for_each(|name| writer.apply_watcher_event(&Event::Apply(object(name, &text))));
}

fn records(store: &Store<Object>) -> impl Iterator<Item = Packed<Object>> {
    store.stored(|_| true).into_iter().map(|stored| match stored {
        Stored::Packed(packed) => packed,
        Stored::Decoded(_) => panic!("an object was not packed"),
    })
}

fn mean_size(store: &Store<Object>) -> usize {
    records(store).map(|record| record.size()).sum::<usize>() / store.len()
}

/// The dictionaries in use that have content.
fn dictionaries(store: &Store<Object>) -> Vec<Weak<Dictionary<Object>>> {
    let with_content = records(store).filter(|record| !record.dictionary().content.is_empty());
    let mut found: Vec<_> = with_content.map(|record| Arc::downgrade(record.dictionary())).collect();
    found.sort_by_key(Weak::as_ptr);
    found.dedup_by_key(|dictionary| dictionary.as_ptr());
    found
}

#[test]
fn the_dictionary_follows_drift_and_the_old_one_is_freed() {
    let (store, mut writer) = packed_store();
    write(&mut writer, 0..500, 1);
    assert!(mean_size(&store) < 100, "{}", mean_size(&store));
    let first = dictionaries(&store);
    assert_eq!(first.len(), 1);

    for _ in 0..5 {
        write(&mut writer, 0..500, 2);
    }
    assert!(mean_size(&store) < 100, "{}", mean_size(&store));
    assert_eq!(first[0].strong_count(), 0);
    assert_eq!(dictionaries(&store).len(), 1);
}

#[test]
fn stragglers_are_repacked_without_decoding_so_dictionaries_stay_few() {
    const ERAS: usize = 7;
    const LEFT_BEHIND: usize = 100;
    let (store, mut writer) = packed_store();
    let mut seen = Vec::new();
    for era in 0..ERAS {
        let first = era * LEFT_BEHIND;
        for _ in 0..3 * SETTLED_ROUND / LEFT_BEHIND {
            // Each write of a custom type is read back once, to check it.
            assert_eq!(decodes(|| write(&mut writer, first..first + LEFT_BEHIND, era as u64)), LEFT_BEHIND);
            seen.extend(dictionaries(&store));
            seen.sort_by_key(Weak::as_ptr);
            seen.dedup_by_key(|dictionary| dictionary.as_ptr());
            assert!(seen.iter().filter(|known| known.strong_count() > 0).count() <= MAX_DICTIONARIES + 1);
        }
    }
    assert!(seen.len() >= ERAS, "only {} dictionaries were made", seen.len());
    for name in 0..ERAS * LEFT_BEHIND {
        let expected = object(name, &boilerplate((name / LEFT_BEHIND) as u64));
        assert_eq!(*store.get(&ObjectRef::from_obj(&expected)).unwrap(), expected);
    }
}

#[test]
fn no_dictionary_is_made_where_it_would_not_pay() {
    let (small, mut writer) = packed_store();
    (0..200).for_each(|_| write(&mut writer, 0..2, 1));
    assert!(dictionaries(&small).is_empty());

    let (random, mut writer) = packed_store();
    for name in 0..400 {
        let text: String = (0..4).map(|part| boilerplate(4 * name as u64 + part)).collect();
        writer.apply_watcher_event(&Event::Apply(object(name, &text)));
    }
    assert!(dictionaries(&random).is_empty());
}

#[test]
fn only_the_objects_that_are_returned_are_decoded() {
    let (store, mut writer) = packed_store();
    let by_text = Index::new(|object: &Object| [object.spec.0.clone()]);
    assert!(store.by_index(&by_text, "none").is_empty());
    assert_eq!(decodes(|| write(&mut writer, 0..200, 1)), 200);

    let group = |name| Selector::from_iter([("group", name)]);
    assert_eq!(decodes(|| (store.len(), store.get(&ObjectRef::new("none")), store.owned_by("none"))), 0);
    assert_eq!(decodes(|| (store.select(&group("none")), store.by_index(&by_text, "none"))), 0);
    assert_eq!(decodes(|| store.get(&ObjectRef::new("7"))), 1);
    assert_eq!(decodes(|| store.select(&group("3"))), 10);
    assert_eq!(decodes(|| store.owned_by("3")), 10);

    let listed = (0..150).map(|name| Event::InitApply(object(name, &boilerplate(1))));
    let events =
        [Event::Delete(object(199, "")), Event::Init].into_iter().chain(listed).chain([Event::InitDone]);
    assert_eq!(decodes(|| events.for_each(|event| writer.apply_watcher_event(&event))), 0);
    assert_eq!(store.len(), 150);
}
