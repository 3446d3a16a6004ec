use std::fmt::Debug;

use k8s_openapi::{
    Metadata,
    api::{
        apps::v1::ControllerRevision,
        certificates::v1::CertificateSigningRequest,
        core::v1::{Pod, Secret, Service},
        events::v1::Event,
    },
};
use kube_core::{ObjectMeta, WatchEvent};
use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{codec, kind_of, samples::sample, watch_of};
use crate::{
    Error,
    decode::{
        Checked, Codec, Frame, KeptDecoder, Lifted,
        protobuf::{self, table::KINDS},
        tests::{damage, metadata_codec},
    },
};

trait BuiltIn: Metadata<Ty = ObjectMeta> + DeserializeOwned + PartialEq + Debug {}

impl<K: Metadata<Ty = ObjectMeta> + DeserializeOwned + PartialEq + Debug> BuiltIn for K {}

/// Between them, these kinds have every form and type of field.
macro_rules! for_some_kinds {
    ($check:ident $arguments:tt) => {
        $check::<Pod> $arguments;
        $check::<Secret> $arguments;
        $check::<Service> $arguments;
        $check::<Event> $arguments;
        $check::<ControllerRevision> $arguments;
        $check::<CertificateSigningRequest> $arguments;
    };
}

#[test]
fn every_kind_reads_as_its_json() {
    for kind in KINDS {
        for seed in 0..5 {
            let (bytes, json) = sample(kind, seed);
            assert_eq!(protobuf::object::<Value>(kind, &bytes).unwrap(), json, "{} {seed}", kind.name);
            assert!(protobuf::is_sound(kind, &bytes), "{} {seed}", kind.name);
        }
    }
}

fn equals_its_json<K: BuiltIn>(seed: u64, managed_fields: bool) {
    let (bytes, json) = sample(kind_of::<K>(), seed);
    let mut expected: K = serde_json::from_str(&json.to_string()).unwrap();
    expected.metadata_mut().managed_fields.take_if(|_| !managed_fields);
    let events = watch_of::<K>(&[&bytes]).events(Codec { managed_fields, ..codec::<K>() });
    assert!(matches!(&events[..], [Ok(WatchEvent::Added(object))] if *object == expected), "{events:?}");
}

fn damaged<K: BuiltIn>(seed: u64, edits: &[(Index, u8, u8)]) -> Vec<u8> {
    let mut bytes = sample(kind_of::<K>(), seed).0;
    damage(&mut bytes, edits);
    bytes
}

fn damage_costs_one_object<K: BuiltIn>(seed: u64, edits: &[(Index, u8, u8)]) {
    let intact = sample(kind_of::<K>(), !seed).0;
    let events = watch_of::<K>(&[&damaged::<K>(seed, edits), &intact]).events(codec::<K>());
    let expected: K = protobuf::object(kind_of::<K>(), &intact).unwrap();
    assert!(
        matches!(&events[..], [Ok(_) | Err(Error::SerdeError(_)), Ok(WatchEvent::Added(next))] if *next == expected),
        "{events:?}"
    );
}

/// Checks that a cache refuses a frame exactly if it does not decode, and otherwise gets the same object back.
fn assert_kept_as_decoded<K: DeserializeOwned + PartialEq + Debug>(
    frame: impl Fn() -> Frame<K>,
    codec: Codec<K>,
    meta_of: fn(&mut K) -> &mut ObjectMeta,
) {
    let mut checked_frame = frame();
    let (mut checked, mut expected) = match (checked_frame.check(), frame().decode()) {
        (Ok(checked), Ok(object)) => (checked, object),
        (checked, decoded) => {
            let message = |error: Box<_>| format!("{error:?}");
            return assert_eq!(checked.err().map(message), decoded.err().map(message));
        }
    };
    let lifted = match &mut checked {
        Checked::Object(object) => meta_of(object).clone(),
        Checked::Metadata(meta) => meta.clone(),
    };
    let mut kept = Vec::new();
    checked_frame.keep(Lifted { generate_name: true, creation_timestamp: false }, &mut kept);
    let mut object = KeptDecoder::new(codec).decode(&kept).unwrap();
    let meta = meta_of(&mut object);
    assert_eq!((&meta.name, &meta.labels, &meta.generate_name), (&None, &None, &None));
    let ObjectMeta {
        name, generate_name, namespace, uid, resource_version, labels, owner_references, ..
    } = lifted;
    *meta = ObjectMeta {
        name,
        generate_name,
        namespace,
        uid,
        resource_version,
        labels,
        owner_references,
        ..meta.clone()
    };
    assert_eq!(meta_of(&mut object), meta_of(&mut expected));
    assert_eq!(object, expected);
}

fn is_kept_as_decoded<K: BuiltIn>(seed: u64, edits: &[(Index, u8, u8)], managed_fields: bool) {
    let watch = watch_of::<K>(&[&damaged::<K>(seed, edits)]);
    let (whole, metadata) = (Codec { managed_fields, ..codec::<K>() }, metadata_codec(managed_fields));
    assert_kept_as_decoded(|| watch.first_frame(whole), whole, K::metadata_mut);
    assert_kept_as_decoded(|| watch.first_frame(metadata), metadata, |meta| meta);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_typed_object_equals_the_one_from_its_json(seed: u64, managed_fields: bool) {
        for_some_kinds!(equals_its_json(seed, managed_fields));
    }

    #[test]
    fn damage_never_reaches_the_next_object(seed: u64, edits in vec(any::<(Index, u8, u8)>(), 1..4)) {
        for_some_kinds!(damage_costs_one_object(seed, &edits));
    }

    #[test]
    fn a_cache_gets_back_what_decoding_would_give_or_the_same_error(
        seed: u64, edits in vec(any::<(Index, u8, u8)>(), 0..3), managed_fields: bool,
    ) {
        for_some_kinds!(is_kept_as_decoded(seed, &edits, managed_fields));
    }
}
