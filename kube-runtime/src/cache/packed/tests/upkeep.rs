//! Dictionaries follow the objects, and nothing is decoded but what a reader gets.

use std::{
    cell::Cell,
    ops::Range,
    sync::{Arc, Weak},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_client::core::Selector;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Thing, Writer, boilerplate, packed_cache, thing};
use crate::{
    cache::{
        Stored,
        packed::{
            Record,
            dictionaries::{Dictionary, MAX_DICTIONARIES, SETTLED_ROUND},
        },
        reflector::{Index, ObjectRef, Store},
    },
    watch::watcher::Event,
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

/// Objects without owners, which have only the dictionary to go by.
fn write_loners(writer: &mut Writer<Object>, names: Range<usize>, era: u64) {
    for mut object in names.map(|name| object(name, &boilerplate(era))) {
        object.metadata.owner_references = None;
        writer.apply(&Event::Apply(object));
    }
}

fn write(writer: &mut Writer<Object>, names: Range<usize>, era: u64) {
    let text = boilerplate(era);
    names.for_each(|name| writer.apply(&Event::Apply(object(name, &text))));
}

fn records(store: &Store<Object>) -> impl Iterator<Item = Record> {
    store.stored(|_| true).into_iter().map(|stored| match stored {
        Stored::Packed(packed) => packed.record,
        Stored::Decoded(_) => panic!("an object was not packed"),
    })
}

fn mean_size(store: &Store<Object>) -> usize {
    records(store).map(|record| record.size()).sum::<usize>() / store.len()
}

/// The dictionaries in use that have content.
fn dictionaries(store: &Store<Object>) -> Vec<Weak<Dictionary>> {
    let with_content = records(store).filter(|record| !record.dictionary().content.is_empty());
    let mut found: Vec<_> = with_content.map(|record| Arc::downgrade(record.dictionary())).collect();
    found.sort_by_key(Weak::as_ptr);
    found.dedup_by_key(|dictionary| dictionary.as_ptr());
    found
}

#[test]
fn the_dictionary_follows_drift_and_the_old_one_is_freed() {
    let (store, mut writer) = packed_cache();
    write_loners(&mut writer, 0..500, 1);
    assert!(mean_size(&store) < 100, "{}", mean_size(&store));
    let first = dictionaries(&store);
    assert_eq!(first.len(), 1);

    for _ in 0..5 {
        write_loners(&mut writer, 0..500, 2);
    }
    assert!(mean_size(&store) < 100, "{}", mean_size(&store));
    assert_eq!(first[0].strong_count(), 0);
    assert_eq!(dictionaries(&store).len(), 1);
}

#[test]
fn stragglers_are_repacked_without_decoding_so_dictionaries_stay_few() {
    const ERAS: usize = 7;
    const LEFT_BEHIND: usize = 100;
    let (store, mut writer) = packed_cache();
    let mut seen = Vec::new();
    for era in 0..ERAS {
        let first = era * LEFT_BEHIND;
        for _ in 0..3 * SETTLED_ROUND / LEFT_BEHIND {
            // Each write of a custom type is decoded once, to check it.
            assert_eq!(
                decodes(|| write_loners(&mut writer, first..first + LEFT_BEHIND, era as u64)),
                LEFT_BEHIND
            );
            seen.extend(dictionaries(&store));
            seen.sort_by_key(Weak::as_ptr);
            seen.dedup_by_key(|dictionary| dictionary.as_ptr());
            assert!(seen.iter().filter(|known| known.strong_count() > 0).count() <= MAX_DICTIONARIES + 1);
        }
    }
    assert!(seen.len() >= ERAS, "only {} dictionaries were made", seen.len());
    for name in 0..ERAS * LEFT_BEHIND {
        let expected = object(name, &boilerplate((name / LEFT_BEHIND) as u64));
        assert_eq!(store.get(&ObjectRef::from_obj(&expected)).unwrap().spec, expected.spec);
    }
}

/// Ten objects in a row have one owner, and text that no others have.
fn sibling(name: usize, template: u64) -> Object {
    object(name, &format!("{name}{}", boilerplate(1000 * template + name as u64 / 10)))
}

fn write_siblings(writer: &mut Writer<Object>, names: Range<usize>, template: u64) {
    names.for_each(|name| writer.apply(&Event::Apply(sibling(name, template))));
}

fn assert_reads_siblings(store: &Store<Object>, names: Range<usize>, template: u64) {
    for expected in names.map(|name| sibling(name, template)) {
        assert_eq!(*store.get(&ObjectRef::from_obj(&expected)).unwrap(), expected);
    }
}

#[test]
fn siblings_share_their_text_through_a_change_of_template_and_the_loss_of_their_base() {
    let (store, mut writer) = packed_cache();
    for template in [1, 2] {
        write_siblings(&mut writer, 0..200, template);
        assert!(mean_size(&store) < 250, "{}", mean_size(&store));
        assert_reads_siblings(&store, 0..200, template);
    }
    for name in 0..9 {
        writer.apply(&Event::Delete(sibling(name, 2)));
    }
    assert_reads_siblings(&store, 9..200, 2);
}

#[test]
fn a_base_keeps_no_retired_dictionary_alive() {
    let (store, mut writer) = packed_cache();
    write_loners(&mut writer, 1000..1500, 1);
    write_siblings(&mut writer, 0..50, 1);
    let first = dictionaries(&store);
    for _ in 0..8 {
        write_loners(&mut writer, 1000..1500, 2);
    }
    assert_eq!((first.len(), first[0].strong_count()), (1, 0));
    assert_reads_siblings(&store, 0..50, 1);
    assert!(records(&store).filter(|record| !record.uses_dictionary_alone()).count() >= 35);
}

#[test]
fn an_only_child_is_not_compressed_against_its_own_past() {
    let (store, mut writer) = packed_cache();
    (0..3).for_each(|_| write_siblings(&mut writer, 0..1, 1));
    assert!(records(&store).all(|record| record.uses_dictionary_alone()));
}

#[test]
fn no_dictionary_is_made_where_it_would_not_pay() {
    let (small, mut writer) = packed_cache();
    (0..200).for_each(|_| write(&mut writer, 0..2, 1));
    assert!(dictionaries(&small).is_empty());

    let (random, mut writer) = packed_cache();
    for name in 0..400 {
        let text: String = (0..4).map(|part| boilerplate(4 * name as u64 + part)).collect();
        writer.apply(&Event::Apply(object(name, &text)));
    }
    assert!(dictionaries(&random).is_empty());
}

#[test]
fn only_the_objects_that_are_returned_are_decoded() {
    let (store, mut writer) = packed_cache();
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
    let events = [Event::Init].into_iter().chain(listed).chain([Event::InitDone]);
    assert_eq!(decodes(|| events.for_each(|event| writer.apply(&event))), 0);
    assert_eq!(store.len(), 150);
}
