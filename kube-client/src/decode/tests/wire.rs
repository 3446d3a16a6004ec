//! Writes what a server would.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_core::ObjectMeta;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::{Value, json};

use super::{Format, Sent};

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[derive(Default)]
pub(in crate::decode) struct Message(pub(in crate::decode) Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub(in crate::decode) fn with(mut self, tag: u32, bytes: impl AsRef<[u8]>) -> Self {
        encode_key(tag, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.as_ref().len() as u64, &mut self.0);
        self.0.extend(bytes.as_ref());
        self
    }

    fn each(self, tag: u32, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.with(tag, value))
    }

    fn text(self, tag: u32, text: &Option<String>) -> Self {
        self.with(tag, text.as_deref().unwrap_or_default())
    }

    pub(in crate::decode) fn int(mut self, tag: u32, value: Option<impl Into<i64>>) -> Self {
        if let Some(value) = value {
            encode_key(tag, WireType::Varint, &mut self.0);
            encode_varint(value.into().cast_unsigned(), &mut self.0);
        }
        self
    }

    pub(super) fn wrapped(self, kind: &str) -> Vec<u8> {
        self.wrapped_as("meta.k8s.io/v1", kind)
    }

    /// Adds the magic bytes and the envelope.
    pub(in crate::decode) fn wrapped_as(self, api_version: &str, kind: &str) -> Vec<u8> {
        let types = Self::default().with(1, api_version).with(2, kind);
        Self(b"k8s\0".to_vec()).with(1, types).with(2, self).with(3, "").with(4, "").0
    }
}

fn time(time: Option<&Time>) -> Message {
    Message::default().int(1, time.map(|time| time.0.as_second())).int(2, time.map(|_| 0))
}

pub(super) fn protobuf_object(meta: &ObjectMeta) -> Message {
    let entry = |(key, value)| Message::default().with(1, key).with(2, value);
    let owners = meta.owner_references.iter().flatten().map(|owner| {
        let names = Message::default().with(1, &owner.kind).with(3, &owner.name).with(4, &owner.uid);
        names.with(5, &owner.api_version).int(6, owner.controller).int(7, owner.block_owner_deletion)
    });
    let managers = meta.managed_fields.iter().flatten().map(|entry| {
        Message::default()
            .text(1, &entry.manager)
            .text(2, &entry.operation)
            .text(3, &entry.api_version)
            .each(4, entry.time.iter().map(|at| time(Some(at))))
            .text(6, &entry.fields_type)
            .each(7, entry.fields_v1.iter().map(|fields| Message::default().with(1, fields.0.to_string())))
            .text(8, &entry.subresource)
    });
    let message = Message::default()
        .text(1, &meta.name)
        .text(2, &meta.generate_name)
        .text(3, &meta.namespace)
        .text(4, &meta.self_link)
        .text(5, &meta.uid)
        .text(6, &meta.resource_version)
        .int(7, meta.generation.or(Some(0)))
        .with(8, time(meta.creation_timestamp.as_ref()))
        .each(9, meta.deletion_timestamp.iter().map(|at| time(Some(at))))
        .int(10, meta.deletion_grace_period_seconds)
        .each(11, meta.labels.iter().flatten().map(entry))
        .each(12, meta.annotations.iter().flatten().map(entry))
        .each(13, owners)
        .each(14, meta.finalizers.iter().flatten())
        .each(17, managers)
        .with(99, "a field from the future");
    Message::default().with(1, message)
}

pub(in crate::decode) fn protobuf_event(kind: &str, wrapped: Vec<u8>) -> Vec<u8> {
    let event = Message::default().with(1, kind).with(2, Message::default().with(1, wrapped));
    [&u32::try_from(event.0.len()).unwrap().to_be_bytes(), event.as_ref()].concat()
}

/// A whole object, with look-alikes of the members that the scanner seeks.
pub(super) fn json_object(meta: &ObjectMeta) -> Value {
    let decoy = json!({ "metadata": { "managedFields": [1] }, "managedFields": "}\\", "items": [[]] });
    json!({ "apiVersion": "v1", "data": decoy, "kind": "Thing", "metadata": meta, "spec": decoy })
}

/// How a list or a watch is written.
#[derive(Clone, Copy, Debug)]
pub(super) enum Style {
    Protobuf,
    Json,
    PrettyJson,
}

impl Style {
    fn json(self, value: &Value) -> String {
        if let Self::PrettyJson = self { format!("{value:#}\n") } else { format!("{value}\n") }
    }

    pub(super) fn list(self, objects: &[ObjectMeta]) -> Sent {
        if let Self::Protobuf = self {
            let list = Message::default().with(1, Message::default().with(1, "").with(2, "7").with(3, ""));
            let list = list.each(2, objects.iter().map(protobuf_object));
            return Sent::new(Format::Protobuf, list.wrapped("PartialObjectMetadataList"));
        }
        let items: Vec<_> = objects.iter().map(json_object).collect();
        let metadata = json!({ "continue": "", "resourceVersion": "7" });
        Sent::new(
            Format::Json,
            self.json(&json!({ "kind": "ThingList", "metadata": metadata, "items": items })),
        )
    }

    pub(super) fn watch(self, objects: &[ObjectMeta]) -> Sent {
        if let Self::Protobuf = self {
            let event =
                |meta| protobuf_event("MODIFIED", protobuf_object(meta).wrapped("PartialObjectMetadata"));
            return Sent::new(Format::Protobuf, objects.iter().flat_map(event).collect::<Vec<_>>());
        }
        let event = |meta| self.json(&json!({ "type": "MODIFIED", "object": json_object(meta) }));
        Sent::new(Format::Json, objects.iter().map(event).collect::<String>())
    }
}
