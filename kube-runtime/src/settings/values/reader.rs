//! The serde deserializer over a [`Node`].

use std::{any::type_name, borrow::Cow, collections::BTreeMap};

use serde::{
    Deserializer,
    de::{
        IntoDeserializer, Visitor,
        value::{MapAccessDeserializer, SeqDeserializer},
    },
};

use super::{
    Invalid,
    access::{Container, Entries, Items},
    defaults::Attempt,
    document, list,
    node::Node,
    path::{Path, Segment},
    scalar,
};

/// Ignored fields beyond this many go unreported.
const MAX_IGNORED: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) node: &'a Node,
    pub(super) attempt: &'a Attempt,
}

impl<'a> Reader<'a> {
    /// Reads a child, and adds `segment` to the path of whatever is wrong or ignored inside it.
    pub(super) fn descend<T>(
        self,
        segment: Segment<'_>,
        node: &Node,
        read: impl FnOnce(Reader<'_>) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        let ignored_before = self.attempt.ignored.borrow().len();
        let result = read(Reader { node, ..self });
        self.attempt.ignored.borrow_mut()[ignored_before..].iter_mut().for_each(|path| path.prepend(segment));
        result.map_err(|error| error.within(segment))
    }

    pub(super) fn text(self) -> Result<&'a str, Invalid> {
        match self.node {
            Node::Raw(text) => Ok(text.trim()),
            Node::Text(text) | Node::Literal(text) => Ok(text),
            _ => Err(self.mismatch("a single value")),
        }
    }

    fn mismatch(self, expected: &str) -> Invalid {
        let found = match self.node {
            Node::Raw(text) | Node::Text(text) | Node::Literal(text) => {
                return scalar::refuse(text.trim(), format_args!("is not {expected}"));
            }
            Node::Binary => return Invalid::because("is neither UTF-8 nor UTF-16 text: save it as UTF-8"),
            Node::Null => "empty",
            Node::List(_) => "a list",
            Node::Map(_) => "a map",
        };
        Invalid::because(format_args!("is {found}, where {expected} is expected"))
    }

    /// The node, parsed as a document if it is raw text.
    pub(super) fn structure(self) -> Result<Cow<'a, Node>, Invalid> {
        match self.node {
            Node::Raw(text) => document::parse(text).map(Cow::Owned),
            node => Ok(Cow::Borrowed(node)),
        }
    }

    fn read_map<'de, V: Visitor<'de>>(self, container: Container, visitor: V) -> Result<V::Value, Invalid> {
        match &*self.structure()? {
            Node::Map(map) => visitor.visit_map(Entries::new(self, container, map)),
            Node::Null => visitor.visit_map(Entries::new(self, container, &BTreeMap::new())),
            node => Err(Reader { node, ..self }.mismatch("a map")),
        }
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
            Node::Raw(_) | Node::Literal(_) | Node::Binary => self.text()?,
        };
        // Helm writes a large integer as `1.048576e+06`. A float can be read from an integer, but not the reverse.
        let is_integer_with_exponent = text.contains("e+") && scalar::integer::<i64>(text).is_ok();
        let looks_like_float = text.contains(['.', 'e', 'E']) && !is_integer_with_exponent;
        if let Ok(truth) = text.to_ascii_lowercase().parse() {
            visitor.visit_bool(truth)
        } else if looks_like_float && let Ok(number) = scalar::float(text) {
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
            Node::Raw(text) if text.trim().is_empty() => visitor.visit_none(),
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
            Node::Raw(text) => Cow::Owned(list::parse(text)?),
            node => Cow::Borrowed(node),
        };
        let items: &[Node] = match &*node {
            Node::List(items) => items,
            Node::Null => &[],
            node => return Err(Reader { node, ..self }.mismatch("a list")),
        };
        let mut access = Items::new(self, items);
        let value = visitor.visit_seq(&mut access)?;
        match access.unread() {
            0 => Ok(value),
            extra => {
                Err(Invalid::because(format_args!("has {} items, not {}", items.len(), items.len() - extra)))
            }
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        self.read_map(Container::Map(type_name::<V>()), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        // `std::time::Duration` deserializes as this struct. Recognising it spares such fields an attribute.
        if name == "Duration" && fields == ["secs", "nanos"] && !matches!(self.node, Node::Map(_)) {
            let duration = scalar::duration(self.text()?.trim())?;
            let parts = [duration.as_secs(), duration.subsec_nanos().into()];
            return visitor.visit_seq(SeqDeserializer::new(parts.into_iter()));
        }
        self.read_map(Container::Struct(type_name::<V>()), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Invalid> {
        // A variant with content is a map of one entry, such as `limited: 3`.
        let has_content = |text: &str| text.contains(':') && !variants.contains(&text);
        if self.text().ok().is_none_or(has_content) {
            return match &*self.structure()? {
                Node::Map(map) if map.len() == 1 => {
                    visitor.visit_enum(MapAccessDeserializer::new(Entries::new(self, Container::Enum, map)))
                }
                node => Err(Reader { node, ..self }.mismatch(&format!("one of {}", variants.join(", ")))),
            };
        }
        let text = self.text()?.trim();
        let mut alike = variants.iter().filter(|variant| variant.eq_ignore_ascii_case(text));
        let variant = match (alike.next(), alike.next()) {
            (Some(only), None) => only,
            // Where variants differ only in case, the text must match one exactly.
            _ => text,
        };
        visitor.visit_enum(variant.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Invalid> {
        let mut ignored = self.attempt.ignored.borrow_mut();
        if ignored.len() < MAX_IGNORED {
            ignored.push(Path::default());
        }
        visitor.visit_unit()
    }
}
