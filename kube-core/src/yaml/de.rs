//! Serde's view of the tree. Null reads as the empty value of whatever type is asked for.

use serde::{
    Deserializer,
    de::{
        self, IntoDeserializer, Unexpected, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::Number;

use super::{
    error::ShapeError,
    scalar,
    tree::{Content, Node},
};

impl Node {
    /// Gives an error this node's line, unless it has that of a node within.
    fn locate<T>(&self, outcome: Result<T, ShapeError>) -> Result<T, ShapeError> {
        outcome.map_err(|mut error| {
            error.line.get_or_insert(self.line);
            error
        })
    }

    fn with_content(&self, content: Content) -> Self {
        Self { content, line: self.line }
    }
}

fn visit_number<'de, V: Visitor<'de>>(number: &Number, visitor: V) -> Result<V::Value, ShapeError> {
    if let Some(signed) = number.as_i64() {
        visitor.visit_i64(signed)
    } else if let Some(unsigned) = number.as_u64() {
        visitor.visit_u64(unsigned)
    } else {
        visitor.visit_f64(number.as_f64().unwrap_or_default())
    }
}

impl IntoDeserializer<'_, ShapeError> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = ShapeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        let outcome = match &self.content {
            Content::Null => visitor.visit_unit(),
            Content::Plain(text) => {
                if let Some(value) = scalar::boolean(text) {
                    visitor.visit_bool(value)
                } else if let Some(number) = scalar::number(text) {
                    visit_number(&number, visitor)
                } else {
                    visitor.visit_str(text)
                }
            }
            Content::Text(text) => visitor.visit_str(text),
            Content::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Content::Map(entries) => {
                visitor.visit_map(MapDeserializer::new(entries.iter().map(|(key, value)| (&**key, value))))
            }
        };
        self.locate(outcome)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.content {
            Content::Null => visitor.visit_none(),
            Content::Text(text) if text.is_empty() => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.content {
            Content::Null => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.content {
            Content::Null => visitor.visit_str(""),
            Content::Plain(text) => self.locate(visitor.visit_str(text)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.content {
            Content::Null => self.with_content(Content::List([].into())).deserialize_any(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ShapeError> {
        match &self.content {
            Content::Null => self.with_content(Content::Map(Default::default())).deserialize_any(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ShapeError> {
        match &self.content {
            // Serde would fill the fields by position.
            Content::List(_) => self.locate(Err(de::Error::invalid_type(Unexpected::Seq, &visitor))),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ShapeError> {
        match &self.content {
            Content::Plain(text) | Content::Text(text) => {
                self.locate(visitor.visit_enum(text.into_deserializer()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, ShapeError> {
        self.locate(visitor.visit_newtype_struct(self))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct identifier ignored_any
    }
}
