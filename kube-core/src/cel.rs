//! Validation rules and merge strategies for the schema of a custom resource.
//!
//! `#[derive(KubeSchema)]` writes them into the schema. The API server evaluates the rules, which are in the Common
//! Expression Language (CEL), and nothing here does.

use serde::{Deserialize, Serialize};

/// One entry of `x-kubernetes-validations`.
///
/// ```
/// use kube_core::cel::{Reason, Rule};
///
/// let rule = Rule::new("self.min <= self.max").message("exceeds max").field_path(".min").reason(Reason::FieldValueInvalid);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    /// An expression that is true for valid values. `self` is the value, and `oldSelf` its state before an update.
    pub rule: String,
    /// What the user is told. Without it, that is the rule.
    #[serde(flatten, skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    /// The field to blame, from the value that has the rule, such as `.min`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_path: Option<String>,
    /// The kind of error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Whether the rule also runs when there is no earlier value. `oldSelf` is then an optional.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optional_old_self: Option<bool>,
}

impl Rule {
    /// A rule with no message.
    pub fn new(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), ..Self::default() }
    }

    /// Sets [`message`](#structfield.message).
    #[must_use]
    pub fn message(self, message: impl Into<Message>) -> Self {
        Self { message: Some(message.into()), ..self }
    }

    /// Sets [`reason`](#structfield.reason).
    #[must_use]
    pub fn reason(self, reason: impl Into<Reason>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Sets [`field_path`](#structfield.field_path).
    #[must_use]
    pub fn field_path(self, field_path: impl Into<String>) -> Self {
        Self { field_path: Some(field_path.into()), ..self }
    }

    /// Sets [`optional_old_self`](#structfield.optional_old_self).
    #[must_use]
    pub fn optional_old_self(self, optional: bool) -> Self {
        Self { optional_old_self: Some(optional), ..self }
    }
}

impl From<&str> for Rule {
    fn from(rule: &str) -> Self {
        Self::new(rule)
    }
}

/// A rule and its message.
impl From<(&str, &str)> for Rule {
    fn from((rule, message): (&str, &str)) -> Self {
        Self::new(rule).message(message)
    }
}

/// What the user is told when a rule fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// One line of text.
    #[serde(rename = "message")]
    Message(String),
    /// An expression that gives the text.
    #[serde(rename = "messageExpression")]
    Expression(String),
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Message(text.to_owned())
    }
}

/// The kind of error that a failed rule gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// "Invalid value".
    #[default]
    FieldValueInvalid,
    /// "Forbidden".
    FieldValueForbidden,
    /// "Required value".
    FieldValueRequired,
    /// "Duplicate value".
    FieldValueDuplicate,
}

/// How server-side apply merges a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListMerge {
    /// One manager owns the whole list. This is what the server assumes.
    Atomic,
    /// Each value may occur once, and has its own managers.
    Set,
    /// These fields identify an item, and each item has its own managers. They must be required or have a default.
    Map(Vec<String>),
}

/// How server-side apply merges a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MapMerge {
    /// One manager owns the whole map.
    Atomic,
    /// Each entry has its own managers. This is what the server assumes.
    Granular,
}

/// How server-side apply merges a struct.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StructMerge {
    /// One manager owns the whole struct.
    Atomic,
    /// Each field has its own managers. This is what the server assumes.
    Granular,
}

/// Any value of `merge_strategy`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MergeStrategy {
    /// For a list.
    ListType(ListMerge),
    /// For a map.
    MapType(MapMerge),
    /// For a struct.
    StructType(StructMerge),
}

impl From<ListMerge> for MergeStrategy {
    fn from(strategy: ListMerge) -> Self {
        Self::ListType(strategy)
    }
}

impl From<MapMerge> for MergeStrategy {
    fn from(strategy: MapMerge) -> Self {
        Self::MapType(strategy)
    }
}

impl From<StructMerge> for MergeStrategy {
    fn from(strategy: StructMerge) -> Self {
        Self::StructType(strategy)
    }
}
