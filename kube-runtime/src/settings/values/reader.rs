//! The serde deserializer over a [`Node`].

use std::{borrow::Cow, cell::RefCell, collections::BTreeMap};

use serde::{
    Deserializer,
    de::{
        DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqDeserializer},
    },
};

use super::{
    Invalid,
    invalid::{Place, Step},
    node::Node,
    scalar,
};

/// Ignored fields beyond this many go unreported.
const MAX_IGNORED: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) node: &'a Node,
    /// The places that the type had no field for.
    pub(super) ignored: &'a RefCell<Vec<Place>>,
}

impl<'a> Reader<'a> {
    /// Reads a child, and adds `step` to the place of whatever is wrong or ignored inside it.
    pub(super) fn descend<T>(
        self,
        step: Step<'_>,
        node: &Node,
        read: impl FnOnce(Reader<'_>) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        let known = self.ignored.borrow().len();
        let result = read(Reader { node, ..self });
        self.ignored.borrow_mut()[known..].iter_mut().for_each(|place| place.prepend(step));
        result.map_err(|error| error.within(step))
    }

    pub(super) fn text(self) -> Result<&'a str, Invalid> {
        match self.node {
            Node::Value(text) => Ok(text.trim()),
            Node::Text(text) | Node::Literal(text) => Ok(text),
            _ => Err(self.mismatch("a single value")),
        }
    }

    fn mismatch(self, expected: &str) -> Invalid {
        let found = match self.node {
            Node::Value(text) | Node::Text(text) | Node::Literal(text) => {
                return scalar::refuse(text.trim(), format_args!("is not {expected}"));
            }
            Node::Binary => return Invalid::because("is neither UTF-8 nor UTF-16 text: save it as UTF-8"),
            Node::Null => "empty",
            Node::List(_) => "a list",
            Node::Map(_) => "a map",
        };
        Invalid::because(format_args!("is {found}, where {expected} is expected"))
    }

    /// The node, parsed as a document if it is a whole value of the ConfigMap.
    pub(super) fn structure(self) -> Result<Cow<'a, Node>, Invalid> {
        match self.node {
            Node::Value(text) => Node::from_document(text).map(Cow::Owned),
            node => Ok(Cow::Borrowed(node)),
        }
    }

    fn entries(self, map: &'a BTreeMap<String, Node>) -> Entries<'a> {
        Entries { reader: self, rest: map.iter(), current: None }
    }
}

macro_rules! read_scalars {
    ($($method:ident => $visit:ident($parse:path)),* $(,)?) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
            visitor.$visit($parse(self.text()?.trim())?)
        }
    )*};
}

macro_rules! forward {
    ($($method:ident($($argument:ty),*) => $target:ident),* $(,)?) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value, Invalid> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Invalid;

    read_scalars! {
        deserialize_bool => visit_bool(scalar::boolean),
        deserialize_i8 => visit_i8(scalar::integer),
        deserialize_i16 => visit_i16(scalar::integer),
        deserialize_i32 => visit_i32(scalar::integer),
        deserialize_i64 => visit_i64(scalar::integer),
        deserialize_i128 => visit_i128(scalar::integer),
        deserialize_u8 => visit_u8(scalar::integer),
        deserialize_u16 => visit_u16(scalar::integer),
        deserialize_u32 => visit_u32(scalar::integer),
        deserialize_u64 => visit_u64(scalar::integer),
        deserialize_u128 => visit_u128(scalar::integer),
        deserialize_f32 => visit_f32(scalar::float),
        deserialize_f64 => visit_f64(scalar::float),
    }

    forward! {
        deserialize_char() => deserialize_str,
        deserialize_string() => deserialize_str,
        deserialize_identifier() => deserialize_str,
        deserialize_bytes() => deserialize_str,
        deserialize_byte_buf() => deserialize_str,
        deserialize_unit_struct(&'static str) => deserialize_unit,
        deserialize_tuple(usize) => deserialize_seq,
        deserialize_tuple_struct(&'static str, usize) => deserialize_seq,
    }

    /// With no type to go by, as under `#[serde(flatten)]`, a value is what it looks like.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        let text = match self.node {
            Node::Null => return visitor.visit_unit(),
            Node::Text(text) => return visitor.visit_str(text),
            Node::List(_) => return self.deserialize_seq(visitor),
            Node::Map(_) => return self.deserialize_map(visitor),
            Node::Value(_) | Node::Literal(_) | Node::Binary => self.text()?,
        };
        if let Ok(truth) = text.to_ascii_lowercase().parse() {
            visitor.visit_bool(truth)
        } else if let (true, Ok(number)) = (text.contains(['.', 'e', 'E']), scalar::float(text)) {
            visitor.visit_f64(number)
        } else if let Ok(number) = scalar::integer(text) {
            visitor.visit_u64(number)
        } else if let Ok(number) = scalar::integer(text) {
            visitor.visit_i64(number)
        } else {
            visitor.visit_str(text)
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        match self.node {
            Node::Null => visitor.visit_none(),
            Node::Value(text) if text.trim().is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Invalid> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        let node = match self.node {
            Node::Value(text) if !is_list_document(text) => {
                let items = content_lines(text).flat_map(|line| line.split(',')).map(str::trim);
                Cow::Owned(Node::List(items.filter(|item| !item.is_empty()).map(Node::from_text).collect()))
            }
            _ => self.structure()?,
        };
        let items: &[Node] = match &*node {
            Node::List(items) => items,
            Node::Null => &[],
            node => return Err(Reader { node, ..self }.mismatch("a list")),
        };
        let mut access = Items { reader: self, rest: items.iter().enumerate() };
        let value = visitor.visit_seq(&mut access)?;
        match access.rest.len() {
            0 => Ok(value),
            extra => {
                Err(Invalid::because(format_args!("has {} items, not {}", items.len(), items.len() - extra)))
            }
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        match &*self.structure()? {
            Node::Map(map) => visitor.visit_map(self.entries(map)),
            Node::Null => visitor.visit_map(self.entries(&BTreeMap::new())),
            node => Err(Reader { node, ..self }.mismatch("a map")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        // This is how `std::time::Duration` asks, so such fields need no attribute.
        if name == "Duration" && fields == ["secs", "nanos"] && !matches!(self.node, Node::Map(_)) {
            let duration = scalar::duration(self.text()?.trim())?;
            let parts = [duration.as_secs(), duration.subsec_nanos().into()];
            return visitor.visit_seq(SeqDeserializer::new(parts.into_iter()));
        }
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        let has_content = |text: &str| text.contains(':') && !variants.contains(&text);
        if self.text().ok().is_none_or(has_content) {
            return match &*self.structure()? {
                Node::Map(map) if map.len() == 1 => {
                    visitor.visit_enum(MapAccessDeserializer::new(self.entries(map)))
                }
                node => Err(Reader { node, ..self }.mismatch(&format!("one of {}", variants.join(", ")))),
            };
        }
        let text = self.text()?.trim();
        let mut alike = variants.iter().filter(|variant| variant.eq_ignore_ascii_case(text));
        let variant = if let (Some(only), None) = (alike.next(), alike.next()) { only } else { text };
        visitor.visit_enum(variant.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        let mut ignored = self.ignored.borrow_mut();
        if ignored.len() < MAX_IGNORED {
            ignored.push(Place::default());
        }
        visitor.visit_unit()
    }
}

/// The lines that are neither blank nor comments.
fn content_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Whether a list is written in YAML or JSON, rather than with commas or one item to a line.
fn is_list_document(text: &str) -> bool {
    content_lines(text)
        .next()
        .is_some_and(|line| matches!(line, "-" | "---") || line.starts_with("- ") || line.starts_with('['))
}

struct Items<'a> {
    reader: Reader<'a>,
    rest: std::iter::Enumerate<std::slice::Iter<'a, Node>>,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Invalid;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        let Some((index, node)) = self.rest.next() else { return Ok(None) };
        self.reader.descend(Step::Index(index), node, |item| seed.deserialize(item)).map(Some)
    }
}

struct Entries<'a> {
    reader: Reader<'a>,
    rest: std::collections::btree_map::Iter<'a, String, Node>,
    current: Option<(&'a String, &'a Node)>,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Invalid;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Invalid> {
        self.current = self.rest.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        self.reader.descend(Step::Key(key), &Node::Text(key.clone()), |key| seed.deserialize(key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Invalid> {
        let (key, node) =
            self.current.take().ok_or_else(|| Invalid::because("a value was read before its key"))?;
        self.reader.descend(Step::Key(key), node, |value| seed.deserialize(value))
    }
}
