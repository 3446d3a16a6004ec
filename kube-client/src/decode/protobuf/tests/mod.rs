//! The table, and the decoder of whole objects that it drives.

mod cases;
mod coverage;
mod openapi;
mod properties;
mod samples;

use k8s_openapi::Resource;

use super::Kind;
use crate::decode::{
    Codec, Format,
    tests::{
        Sent,
        wire::{Message, protobuf_event},
    },
};

fn kind_of<K: Resource>() -> &'static Kind {
    Kind::of::<K>(K::API_VERSION, K::KIND).unwrap()
}

fn codec<K: Resource>() -> Codec<K> {
    Codec { built_in: Some(kind_of::<K>()), ..Codec::default() }
}

fn wrapped<K: Resource>(object: &[u8]) -> Vec<u8> {
    Message(object.to_vec()).wrapped_as(K::API_VERSION, K::KIND)
}

/// A watch in which each of these bare messages is added.
fn watch_of<K: Resource>(objects: &[&[u8]]) -> Sent {
    let events = objects.iter().flat_map(|object| protobuf_event("ADDED", wrapped::<K>(object)));
    Sent::new(Format::Protobuf, events.collect::<Vec<_>>())
}
