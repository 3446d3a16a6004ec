//! One serde `Deserializer` for all built-in kinds. It shows a visitor what the object's JSON would.
//!
//! Each method that a visitor's type calls is compiled for that type, and k8s-openapi has hundreds. So the methods for
//! structs, lists, maps and scalars each read only what they are asked for, and do not go through `deserialize_any`.

use std::{borrow::Cow, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kube_core::redact::Mismatch;
use serde::{
    de::{
        self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
        value::BorrowedStrDeserializer,
    },
    forward_to_deserialize_any,
};

use super::{
    Damaged,
    fields::Field,
    leaves::{self, IntOrString},
    members::{Content, Members, Run, map_entry},
    schema::{Form, Kind, Type},
};
use crate::decode::json::embedded;

/// How many inlined structs may lie inside each other. A test holds the table to it.
pub(super) const MAX_INLINE_DEPTH: usize = 2;

pub(super) fn object<K: DeserializeOwned>(kind: &Kind, bytes: &[u8]) -> Result<K, Mismatch> {
    K::deserialize(&Value::one(Type::Nested(kind.message), Field::Bytes(bytes))).map_err(|error| *error.0)
}

/// Boxed, because every field's result has room for one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Error(Box<Mismatch>);

impl Error {
    /// Puts the key or the `[index]` of the enclosing value before the path.
    #[cold]
    fn within(mut self, segment: &str) -> Self {
        let path = &mut self.0.path;
        let dot = if path.is_empty() || path.starts_with('[') { "" } else { "." };
        *path = format!("{segment}{dot}{path}");
        self
    }
}

impl From<Damaged> for Error {
    #[cold]
    fn from(damaged: Damaged) -> Self {
        Self(Box::new(damaged.into()))
    }
}

impl de::Error for Error {
    /// A visitor's message may quote a Secret, so it is redacted like those about JSON.
    #[cold]
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(Box::new(Mismatch::at_root(&serde_json::Error::custom(message))))
    }
}

/// A value in a message, with its type from the table.
#[derive(Clone, Copy)]
struct Value<'de> {
    /// For a list or a map, the type of its values.
    of: Type,
    content: Content<'de>,
}

impl<'de> Value<'de> {
    fn one(of: Type, field: Field<'de>) -> Self {
        Self { of, content: Content::One(field) }
    }

    fn field(&self) -> Result<Field<'de>, Damaged> {
        if let Content::One(field) = self.content { Ok(field) } else { Err(Damaged) }
    }

    /// The value of a type that is a string in JSON.
    #[inline]
    fn text(&self) -> Result<Cow<'de, str>, Error> {
        match self.of {
            Type::Text => Ok(self.field()?.text()?),
            _ => self.converted_text(),
        }
    }

    fn converted_text(&self) -> Result<Cow<'de, str>, Error> {
        let field = self.field()?;
        let print = |time: Option<Timestamp>| match time {
            Some(time) => Ok(time.to_string().into()),
            None => Err(de::Error::invalid_type(de::Unexpected::Other("null"), &"a time")),
        };
        match self.of {
            Type::Bytes => Ok(STANDARD.encode(field.bytes()?).into()),
            Type::Quantity => Ok(leaves::quantity(field)?),
            Type::Time => print(leaves::time(field)?),
            Type::MicroTime => print(leaves::micro_time(field)?),
            _ => Err(Damaged.into()),
        }
    }
}

fn visit_text<'de, V: Visitor<'de>>(text: Cow<'de, str>, visitor: V) -> Result<V::Value, Error> {
    match text {
        Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
        Cow::Owned(text) => visitor.visit_string(text),
    }
}

impl<'de> Deserializer<'de> for &Value<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let field = match self.content {
            Content::List(_) => return self.deserialize_seq(visitor),
            Content::Map(_) => return self.deserialize_map(visitor),
            Content::One(field) => field,
        };
        match self.of {
            Type::Time | Type::MicroTime if field.bytes()?.is_empty() => visitor.visit_unit(),
            Type::Text | Type::Bytes | Type::Quantity | Type::Time | Type::MicroTime => {
                self.deserialize_str(visitor)
            }
            Type::Bool => self.deserialize_bool(visitor),
            Type::Int32 => self.deserialize_i32(visitor),
            Type::Int64 => self.deserialize_i64(visitor),
            Type::IntOrString => match leaves::int_or_string(field)? {
                IntOrString::Int(number) => visitor.visit_i32(number),
                IntOrString::String(text) => visit_text(text, visitor),
            },
            Type::Json => match leaves::json_text(field)? {
                Some(text) => embedded::visit(text, visitor).map_err(|mismatch| Error(Box::new(mismatch))),
                None => visitor.visit_unit(),
            },
            Type::TextList => self.deserialize_seq(visitor),
            Type::Nested(_) => self.deserialize_struct("", &[], visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(&mut StructAccess::new(StructAccess::members_of(self)?))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let (of, run) = match (self.of, self.content) {
            (of, Content::List(run)) => (of, run),
            (Type::TextList, Content::One(wrapper)) => (Type::Text, Run::of_wrapper(wrapper)?),
            _ => return Err(Damaged.into()),
        };
        visitor.visit_seq(ListAccess { of, run, index: 0 })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Content::Map(run) = self.content else { return Err(Damaged.into()) };
        visitor.visit_map(EntryAccess { of: self.of, run, entry: (Field::Fixed, Field::Fixed) })
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visit_text(self.text()?, visitor)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.field()?.int()? != 0)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i32(leaves::int32(self.field()?)?)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.field()?.int()?)
    }

    /// [`Members`] passes over a member that is null.
    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct enum identifier
    }
}

/// The members of a message, with those of its inlined structs among them.
struct StructAccess<'de> {
    members: Members<'de>,
    /// Where to go on after each inlined struct that is being read.
    enclosing: [Option<Members<'de>>; MAX_INLINE_DEPTH],
    /// The key that was read last, and its value.
    key: &'static str,
    value: Value<'de>,
}

impl<'de> StructAccess<'de> {
    #[inline]
    fn new(members: Members<'de>) -> Self {
        Self { members, enclosing: [None; _], key: "", value: Value::one(Type::Text, Field::Fixed) }
    }

    #[inline]
    fn members_of(value: &Value<'de>) -> Result<Members<'de>, Damaged> {
        let Type::Nested(message) = value.of else { return Err(Damaged) };
        Ok(Members::new(message, value.field()?.fields()?))
    }

    /// Moves to the next member, if there is one.
    fn advance(&mut self) -> Result<bool, Damaged> {
        loop {
            match self.members.next()? {
                Some((schema, content)) if schema.form == Form::Inline => {
                    let inlined = Self::members_of(&Value { of: schema.value, content })?;
                    let free = self.enclosing.iter_mut().find(|level| level.is_none()).ok_or(Damaged)?;
                    *free = Some(std::mem::replace(&mut self.members, inlined));
                }
                Some((schema, content)) => {
                    self.key = schema.name;
                    self.value = Value { of: schema.value, content };
                    return Ok(true);
                }
                None => match self.enclosing.iter_mut().rev().find_map(Option::take) {
                    Some(enclosing) => self.members = enclosing,
                    None => return Ok(false),
                },
            }
        }
    }
}

impl<'de> MapAccess<'de> for StructAccess<'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if !self.advance()? {
            return Ok(None);
        }
        seed.deserialize(BorrowedStrDeserializer::new(self.key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&self.value).map_err(|error| error.within(self.key))
    }
}

struct ListAccess<'de> {
    of: Type,
    run: Run<'de>,
    index: usize,
}

impl<'de> ListAccess<'de> {
    /// Not generic, so that it is compiled once.
    fn advance(&mut self) -> Result<Option<Value<'de>>, Damaged> {
        self.index += 1;
        Ok(self.run.next()?.map(|element| Value::one(self.of, element)))
    }

    #[cold]
    fn locate(&self, error: Error) -> Error {
        error.within(&format!("[{}]", self.index - 1))
    }
}

impl<'de> SeqAccess<'de> for ListAccess<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(element) = self.advance()? else { return Ok(None) };
        match seed.deserialize(&element) {
            Ok(element) => Ok(Some(element)),
            Err(error) => Err(self.locate(error)),
        }
    }

    /// So a `Vec` gets no spare room, which for a list of containers is kilobytes.
    fn size_hint(&self) -> Option<usize> {
        Some(self.run.len)
    }
}

struct EntryAccess<'de> {
    of: Type,
    run: Run<'de>,
    /// The key and the value of the entry that is being read.
    entry: (Field<'de>, Field<'de>),
}

impl<'de> MapAccess<'de> for EntryAccess<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(entry) = self.run.next()? else { return Ok(None) };
        self.entry = map_entry(entry)?;
        seed.deserialize(&Value::one(Type::Text, self.entry.0)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let (key, value) = self.entry;
        seed.deserialize(&Value::one(self.of, value))
            .map_err(|error| error.within(&key.text().unwrap_or_default()))
    }
}
