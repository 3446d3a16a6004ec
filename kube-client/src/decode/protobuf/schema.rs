//! What the decoder knows of a built-in kind: for each field its number, its name in JSON, and how to read it.
//!
//! No message in the table contains itself, so whatever follows the table recurses to a bounded depth.

use super::table::KINDS;

/// Kubernetes 1.37 gave these kinds fields that the table lacks. They stay on JSON where the Rust types have those.
const INCOMPLETE_IN_1_37: [&str; 4] = ["Node", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice"];

k8s_openapi::k8s_if_le_1_36! { const HAS_TYPES_OF_1_37: bool = false; }
k8s_openapi::k8s_if_ge_1_37! { const HAS_TYPES_OF_1_37: bool = true; }

/// A kind that can be read from protobuf.
#[derive(Debug)]
pub(crate) struct Kind {
    pub(in crate::decode) api_version: &'static str,
    pub(in crate::decode) name: &'static str,
    pub(super) message: &'static Message,
}

impl Kind {
    /// The kind that `K` is, if `K` is k8s-openapi's own type for one that the table covers.
    ///
    /// Any other type stays on JSON, as it may expect fields that the table lacks, or rely on what only serde_json does.
    pub(crate) fn of<K>(api_version: &str, kind: &str) -> Option<&'static Self> {
        let is_generated = std::any::type_name::<K>().starts_with("k8s_openapi::");
        is_generated.then(|| Self::covered(api_version, kind, HAS_TYPES_OF_1_37))?
    }

    pub(super) fn covered(api_version: &str, kind: &str, has_types_of_1_37: bool) -> Option<&'static Self> {
        if has_types_of_1_37 && INCOMPLETE_IN_1_37.contains(&kind) {
            return None;
        }
        let found = KINDS.binary_search_by_key(&(api_version, kind), |known| (known.api_version, known.name));
        KINDS.get(found.ok()?)
    }
}

#[derive(Debug)]
pub(super) struct Message {
    /// Sorted by number.
    pub(super) fields: &'static [FieldSchema],
    /// The [bit](FieldSchema::bit) of each field that is [`Form::Required`].
    pub(super) required: u64,
}

impl Message {
    #[inline]
    pub(super) fn field(&self, number: u32) -> Option<&'static FieldSchema> {
        // Numbers start at one and have few gaps, so the field is at this position or just before it.
        let up_to_number = self.fields.get(..number as usize).unwrap_or(self.fields);
        up_to_number.iter().rfind(|field| u32::from(field.number) == number)
    }
}

#[derive(Debug)]
pub(super) struct FieldSchema {
    /// From 1 to 63.
    pub(super) number: u8,
    /// The key in JSON.
    pub(super) name: &'static str,
    pub(super) form: Form,
    /// The type of the value, or of each value in a list or a map.
    pub(super) value: Type,
}

impl FieldSchema {
    /// Stands for this field in a set of its message's fields.
    pub(super) const fn bit(&self) -> u64 {
        1 << self.number
    }
}

/// How the occurrences of a field make a member of a JSON object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// One value, which JSON has whenever protobuf has it: a pointer in Go, a struct, or a scalar without `omitempty`.
    Single,
    /// A scalar with `omitempty` that is no pointer. Protobuf has its zero, and JSON leaves that out.
    OmitZero,
    /// A time that JSON always has. k8s-openapi's type may refuse an object in which it is null.
    Required,
    List,
    /// Each occurrence is a message with a key in field 1 and a value in field 2.
    Map,
    /// A nested message, whose members JSON has among those of the enclosing one.
    Inline,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Type {
    Text,
    /// JSON has them in base64.
    Bytes,
    Bool,
    Int32,
    Int64,
    /// A message with the text in field 1.
    Quantity,
    /// A message whose field 1 says which of the number in field 2 and the text in field 3 counts.
    IntOrString,
    /// A message with seconds in field 1. An empty one is null.
    Time,
    /// The same, with nanoseconds in field 2.
    MicroTime,
    /// A `RawExtension` or a `FieldsV1`: a message with JSON text in field 1.
    Json,
    /// A message with a list of texts in field 1, since a map's value cannot be a list.
    TextList,
    Nested(&'static Message),
}

pub(super) const fn kind(api_version: &'static str, name: &'static str, message: &'static Message) -> Kind {
    Kind { api_version, name, message }
}

pub(super) const fn field(number: u8, name: &'static str, form: Form, value: Type) -> FieldSchema {
    FieldSchema { number, name, form, value }
}

pub(super) const fn message(fields: &'static [FieldSchema]) -> Message {
    let mut required = 0;
    let mut unread = fields;
    while let [field, rest @ ..] = unread {
        if matches!(field.form, Form::Required) {
            required |= field.bit();
        }
        unread = rest;
    }
    Message { fields, required }
}
