use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, OwnerReference, Time};
use kube_core::{DynamicObject, ObjectMeta, WatchEvent};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};

use super::{
    Codec, Sent, damage, items, metadata_codec,
    wire::{Style, json_object},
};
use crate::{Error, error::ResponseError};

/// Text that is dense in what means something to a scanner.
fn text() -> impl Strategy<Value = String> + Clone {
    let pieces = [
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "\n",
        "é",
        "\u{1f980}",
        "metadata",
        "managedFields",
        "a-long-run-of-plain-text-for-memchr",
    ];
    vec(select(pieces.to_vec()), 1..4).prop_map(|pieces| pieces.concat())
}

fn time() -> impl Strategy<Value = Option<Time>> {
    option::of((-1000..4_000_000_000_i64).prop_map(|at| Time(jiff::Timestamp::from_second(at).unwrap())))
}

fn metadata() -> impl Strategy<Value = ObjectMeta> {
    let map = || option::of(btree_map(text(), prop_oneof![text(), Just(String::new())], 1..3));
    let owner =
        (text(), any::<Option<bool>>(), any::<Option<bool>>()).prop_map(|(name, controller, block)| {
            let (kind, uid, api_version) = ("Owner".into(), "uid".into(), "v1".into());
            OwnerReference { name, kind, uid, api_version, controller, block_owner_deletion: block }
        });
    let manager = (option::of(text()), time(), option::of(text())).prop_map(|(manager, time, field)| {
        let fields_v1 = field.map(|field| FieldsV1(serde_json::json!({ field: {} })));
        ManagedFieldsEntry { manager, time, fields_v1, ..Default::default() }
    });
    let scalars = (text(), option::of(text()), option::of(1..i64::MAX), time(), time(), option::of(0..2_i64));
    let lists = (option::of(vec(owner, 1..3)), option::of(vec(text(), 1..3)), option::of(vec(manager, 1..3)));
    (scalars, map(), map(), lists).prop_map(|(scalars, labels, annotations, lists)| ObjectMeta {
        name: Some(scalars.0),
        namespace: scalars.1,
        generation: scalars.2,
        creation_timestamp: scalars.3,
        deletion_timestamp: scalars.4,
        deletion_grace_period_seconds: scalars.5,
        labels,
        annotations,
        owner_references: lists.0,
        finalizers: lists.1,
        managed_fields: lists.2,
        ..ObjectMeta::default()
    })
}

fn style() -> impl Strategy<Value = Style> {
    select(vec![Style::Protobuf, Style::Json, Style::PrettyJson])
}

fn chunks() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..4_usize, 1..400_usize], 1..6)
}

fn gzip_members() -> impl Strategy<Value = Option<usize>> {
    option::of(300..5000_usize)
}

fn on_the_wire(sent: Sent, members: Option<usize>, chunks: &[usize]) -> Sent {
    members.into_iter().fold(sent, Sent::gzipped).chunked(chunks)
}

/// All that each decoder makes of a body.
fn outcomes(sent: &Sent) -> String {
    let whole = Codec::<DynamicObject> { from_metadata: None, managed_fields: false, ..Codec::default() };
    let lists = (sent.list(metadata_codec(true)), sent.list(metadata_codec(false)), sent.list(whole));
    let watches = (sent.events(metadata_codec(true)), sent.events(metadata_codec(false)), sent.events(whole));
    format!("{:?}", (lists, watches, sent.object(metadata_codec(false)), sent.object(whole)))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_format_gives_the_same_metadata_however_it_is_chunked(
        mut objects in vec(metadata(), 0..4), style in style(), members in gzip_members(), chunks in chunks(), keep: bool,
    ) {
        let list = on_the_wire(style.list(&objects), members, &chunks);
        let watch = on_the_wire(style.watch(&objects), members, &chunks);
        for object in &mut objects {
            object.managed_fields.take_if(|_| !keep);
        }
        prop_assert_eq!(&items(list.list(metadata_codec(keep))), &objects);
        let events: Vec<_> = watch.events(metadata_codec(keep)).into_iter().map(Result::unwrap).collect();
        prop_assert_eq!(events, objects.into_iter().map(WatchEvent::Modified).collect::<Vec<_>>());
    }

    #[test]
    fn dropping_managed_fields_from_json_changes_nothing_else(objects in vec(metadata(), 1..4), chunks in chunks()) {
        let codec = Codec::<serde_json::Value> { from_metadata: None, managed_fields: false, ..Codec::default() };
        let expected: Vec<_> =
            objects.iter().map(|meta| json_object(&ObjectMeta { managed_fields: None, ..meta.clone() })).collect();
        for style in [Style::Json, Style::PrettyJson] {
            prop_assert_eq!(&items(style.list(&objects).chunked(&chunks).list(codec)), &expected);
        }
    }

    #[test]
    fn damaged_input_gives_the_same_outcome_however_it_is_chunked(
        objects in vec(metadata(), 1..3), style in style(), watch: bool, edits in vec(any::<(Index, u8, u8)>(), 1..6),
        limit in prop_oneof![Just(1 << 20), 1..1500_usize], chunks in chunks(),
    ) {
        let mut sent = Sent { limit, ..if watch { style.watch(&objects) } else { style.list(&objects) } };
        damage(&mut sent.bytes, &edits);
        prop_assert_eq!(outcomes(&sent), outcomes(&sent.clone().chunked(&chunks)));
    }

    #[test]
    fn damaged_gzip_never_passes_for_another_list(
        objects in vec(metadata(), 1..3), style in style(), edits in vec(any::<(Index, u8, u8)>(), 1..4), chunks in chunks(),
    ) {
        let mut sent = style.list(&objects).gzipped(usize::MAX).chunked(&chunks);
        damage(&mut sent.bytes, &edits);
        let parts = sent.list(metadata_codec(true));
        if parts.iter().all(Result::is_ok) {
            prop_assert_eq!(items(parts), objects);
        }
    }

    #[test]
    fn a_list_that_is_cut_short_ends_in_an_error(
        objects in vec(metadata(), 0..3), style in style(), members in gzip_members(), at: Index, chunks in chunks(),
    ) {
        let mut sent = style.list(&objects);
        // What follows the list itself is a newline, or the envelope's two empty strings.
        let trailer = if let Style::Protobuf = style { 4 } else { 1 };
        sent.bytes.truncate(at.index(sent.bytes.len() - trailer));
        let last = on_the_wire(sent, members, &chunks).list(metadata_codec(true)).pop();
        prop_assert!(matches!(last, Some(Err(Error::Response(ResponseError::Truncated)))), "{last:?}");
    }
}
