//! A schema with one type, in which every field is named.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

pub(super) const LIST_TYPE: &str = "x-kubernetes-list-type";
pub(super) const MAP_KEYS: &str = "x-kubernetes-list-map-keys";
pub(super) const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(super) const RULES: &str = "x-kubernetes-validations";
/// This crate's own mark on a field. It becomes a rule, and never reaches the server.
pub(super) const IMMUTABLE: &str = "x-kube-immutable";

pub(super) type Keywords = Map<String, Value>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Type {
    #[default]
    Any,
    Null,
    Boolean,
    Integer,
    Number,
    String,
    IntOrString,
    Array,
    Object,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Node {
    pub(super) type_: Type,
    pub(super) nullable: bool,
    pub(super) properties: BTreeMap<String, Node>,
    pub(super) required: BTreeSet<String>,
    /// The values of fields that are not among the properties. Without it, the server prunes them.
    pub(super) additional_properties: Option<Box<Node>>,
    pub(super) items: Option<Box<Node>>,
    /// The allowed values apart from null, if they are listed.
    pub(super) enum_values: Option<Vec<Value>>,
    /// Keywords that restrict the value, such as `maximum`.
    pub(super) validations: Keywords,
    /// `oneOf` and `anyOf`, with the branches whose shapes this node already covers.
    pub(super) unions: Vec<(&'static str, Vec<Node>)>,
    /// Keywords that are not allowed within a branch, such as `description` and `default`.
    pub(super) annotations: Keywords,
    /// Rules of one variant of this enum that no schema can hold.
    pub(super) misplaced_rules: Vec<String>,
}

impl Node {
    pub(super) fn new(type_: Type) -> Self {
        Self { type_, ..Self::default() }
    }

    /// Any JSON value.
    pub(super) fn anything() -> Self {
        Self { nullable: true, ..Self::default() }
    }

    /// Whether the server allows such a value as a member of a set, or as the key of a list.
    pub(super) fn is_plain_scalar(&self) -> bool {
        matches!(self.type_, Type::Boolean | Type::Integer | Type::Number | Type::String) && !self.nullable
    }

    /// Adds the keywords of another schema for the same value. Where both have a keyword, this node's stays.
    pub(super) fn merge(&mut self, other: Self) {
        if self.type_ == Type::Any {
            self.type_ = other.type_;
            self.nullable |= other.nullable;
        }
        for (name, property) in other.properties {
            self.properties.entry(name).or_insert(property);
        }
        self.required.extend(other.required);
        self.additional_properties = self.additional_properties.take().or(other.additional_properties);
        self.items = self.items.take().or(other.items);
        self.enum_values = self.enum_values.take().or(other.enum_values);
        self.unions.extend(other.unions);
        self.misplaced_rules.extend(other.misplaced_rules);
        for (keyword, value) in other.validations {
            self.validations.entry(keyword).or_insert(value);
        }
        for (keyword, value) in other.annotations {
            self.annotate(keyword, value);
        }
    }

    /// Adds a keyword unless the node has it. Rules add up, since each has to hold.
    pub(super) fn annotate(&mut self, keyword: String, value: Value) {
        match (self.annotations.get_mut(&keyword), value) {
            (None, value) => drop(self.annotations.insert(keyword, value)),
            (Some(Value::Array(rules)), Value::Array(mut more)) if keyword == RULES => {
                more.retain(|rule| !rules.contains(rule));
                rules.append(&mut more);
            }
            (Some(_), _) => {}
        }
    }
}
