//! A schema with one type, in which every field is named.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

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
    pub(super) of: Type,
    pub(super) nullable: bool,
    pub(super) properties: BTreeMap<String, Node>,
    pub(super) required: BTreeSet<String>,
    /// The values of fields that are not among the properties. Without it, the server prunes them.
    pub(super) others: Option<Box<Node>>,
    pub(super) items: Option<Box<Node>>,
    /// The allowed values apart from null, if they are listed.
    pub(super) choices: Option<Vec<Value>>,
    /// Keywords that restrict the value, such as `maximum`.
    pub(super) checks: Map<String, Value>,
    /// `oneOf` and `anyOf`, with the branches whose shapes this node already covers.
    pub(super) unions: Vec<(&'static str, Vec<Node>)>,
    /// Keywords that are not allowed within a branch, such as `description` and `default`.
    pub(super) notes: Map<String, Value>,
}

impl Node {
    pub(super) fn of(of: Type) -> Self {
        Self { of, ..Self::default() }
    }

    /// Any JSON value.
    pub(super) fn anything() -> Self {
        Self { nullable: true, ..Self::default() }
    }

    /// Adds what `other` says of the same value. Where both speak, this node prevails.
    pub(super) fn absorb(&mut self, other: Self) {
        if self.of == Type::Any {
            self.of = other.of;
            self.nullable |= other.nullable;
        }
        for (name, property) in other.properties {
            self.properties.entry(name).or_insert(property);
        }
        self.required.extend(other.required);
        self.others = self.others.take().or(other.others);
        self.items = self.items.take().or(other.items);
        self.choices = self.choices.take().or(other.choices);
        self.unions.extend(other.unions);
        for (ours, theirs) in [(&mut self.checks, other.checks), (&mut self.notes, other.notes)] {
            for (keyword, value) in theirs {
                ours.entry(keyword).or_insert(value);
            }
        }
    }
}
