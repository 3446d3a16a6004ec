//! Hands the items of a list and the entries of a map to serde, one at a time.

use std::{
    collections::{BTreeMap, btree_map},
    iter::Enumerate,
    slice,
};

use serde::de::{DeserializeSeed, MapAccess, SeqAccess};

use super::{Invalid, defaults::EmptyField, node::Node, path::Segment, reader::Reader};

pub(super) struct Items<'a> {
    reader: Reader<'a>,
    rest: Enumerate<slice::Iter<'a, Node>>,
}

impl<'a> Items<'a> {
    pub(super) fn new(reader: Reader<'a>, items: &'a [Node]) -> Self {
        Self { reader, rest: items.iter().enumerate() }
    }

    pub(super) fn unread(&self) -> usize {
        self.rest.len()
    }
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Invalid;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        let Some((index, node)) = self.rest.next() else { return Ok(None) };
        self.reader.descend(Segment::Index(index), node, |item| seed.deserialize(item)).map(Some)
    }
}

/// What a map is read as. The names are those of the serde visitor's type.
#[derive(Clone, Copy)]
pub(super) enum Container {
    /// A struct that reads each value as its field's type at once.
    Struct(&'static str),
    /// A map, or a type that buffers its values, such as a struct with a flattened field.
    Map(&'static str),
    /// An enum, whose variant is the map's only key and so cannot be left out.
    Enum,
}

pub(super) struct Entries<'a> {
    reader: Reader<'a>,
    container: Container,
    rest: btree_map::Iter<'a, String, Node>,
    current: Option<(&'a String, &'a Node)>,
}

impl<'a> Entries<'a> {
    pub(super) fn new(reader: Reader<'a>, container: Container, map: &'a BTreeMap<String, Node>) -> Self {
        Self { reader, container, rest: map.iter(), current: None }
    }
}

impl Container {
    fn empty_field(self, key: &str, value: &Node) -> Option<EmptyField> {
        match self {
            Self::Struct(name) | Self::Map(name) => EmptyField::new(name, key, value),
            Self::Enum => None,
        }
    }
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Invalid;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        let is_omitted = |key, value| {
            self.container.empty_field(key, value).is_some_and(|field| self.reader.attempt.omits(&field))
        };
        self.current = self.rest.find(|&(key, value)| !is_omitted(key.as_str(), value));
        let Some((key, _)) = self.current else { return Ok(None) };
        self.reader
            .descend(Segment::Key(key), &Node::Text(key.clone()), |key| seed.deserialize(key))
            .map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Invalid> {
        let (key, node) =
            self.current.take().ok_or_else(|| Invalid::because("a value was read before its key"))?;
        let result = self.reader.descend(Segment::Key(key), node, |value| seed.deserialize(value));
        if let Some(field) = self.container.empty_field(key, node) {
            if result.is_err() {
                self.reader.attempt.note_refused(field);
            } else if matches!(self.container, Container::Map(_)) {
                self.reader.attempt.note_buffered(field);
            }
        }
        result
    }
}
