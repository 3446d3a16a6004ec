//! What the table says of a kind. kube-client's `decode/protobuf/schema.rs` explains each form and type.

use std::collections::BTreeMap;

pub(crate) type Kinds = BTreeMap<KindName, Result<Message, StaysOnJson>>;

/// Why a kind is left out of the table.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StaysOnJson {
    /// The decoder recurses once for each level, and relies on the table to end.
    #[error("{0} contains itself")]
    Recursive(String),
    /// No one reading of the field at this path is right for every server.
    #[error("releases differ in {0}")]
    Conflict(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KindName {
    pub(crate) api_version: String,
    pub(crate) kind: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Message {
    /// The Go package's folder and the type's name, such as `core/v1/Pod`.
    pub(crate) name: String,
    pub(crate) fields: BTreeMap<u8, Field>,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// The key in JSON. An inlined struct has none.
    pub(crate) name: String,
    pub(crate) form: Form,
    pub(crate) value: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Single,
    OmitZero,
    Required,
    List,
    Map,
    Inline,
}

#[derive(Clone, Debug)]
pub(crate) enum Type {
    Leaf(Leaf),
    Message(Message),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leaf {
    Text,
    Bytes,
    Bool,
    Int32,
    Int64,
    Quantity,
    IntOrString,
    Time,
    MicroTime,
    Json,
    TextList,
}
