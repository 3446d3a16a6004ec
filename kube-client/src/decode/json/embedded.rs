//! JSON text inside a protobuf message, as in a `RawExtension` or in managedFields.

use std::fmt;

use kube_core::redact::{Mismatch, as_text};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};

use super::{MAX_DEPTH, Marks, too_deep};

/// Shows `text` to a visitor, within the limit on nesting.
pub(in crate::decode) fn visit<'de, V: Visitor<'de>>(
    text: &'de [u8],
    visitor: V,
) -> Result<V::Value, Mismatch> {
    let mut deserializer = open(text)?;
    let value = deserializer.deserialize_any(visitor).and_then(|value| deserializer.end().map(|()| value));
    value.map_err(|error| Mismatch::at_root(&error))
}

pub(in crate::decode) fn parse<'de, T: Deserialize<'de>>(text: &'de [u8]) -> Result<T, Mismatch> {
    let mut deserializer = open(text)?;
    let value = T::deserialize(&mut deserializer).and_then(|value| deserializer.end().map(|()| value));
    value.map_err(|error| Mismatch::at_root(&error))
}

/// True only if a [`serde_json::Value`] can be built from `text`.
pub(in crate::decode) fn is_sound(text: &[u8]) -> bool {
    visit(text, Discard).is_ok()
}

fn open(text: &[u8]) -> Result<serde_json::Deserializer<serde_json::de::StrRead<'_>>, Mismatch> {
    if depth_at_most(text) > MAX_DEPTH && Marks::of(text.trim_ascii_start()).depth > MAX_DEPTH {
        return Err(too_deep());
    }
    Ok(serde_json::Deserializer::from_str(as_text(text)?))
}

/// A bound on the nesting, which is far quicker to find than the nesting itself, and nearly always low enough.
///
/// Each level but the innermost begins with a bracket that does not open `{}`. Most of those in managedFields do.
fn depth_at_most(text: &[u8]) -> usize {
    // A count that fits a byte lets the compiler compare many bytes at once.
    const CHUNK: usize = 128;
    let opens_level =
        |(byte, next): (&u8, &u8)| u8::from((*byte == b'[') | (*byte == b'{') & (*next != b'}'));
    let chunks = text.chunks(CHUNK).zip(text.get(1..).unwrap_or_default().chunks(CHUNK));
    1 + chunks
        .map(|(bytes, next)| usize::from(bytes.iter().zip(next).map(opens_level).sum::<u8>()))
        .sum::<usize>()
}

/// Builds nothing. Unlike serde's `IgnoredAny`, it has serde_json check every number and every escape.
struct Discard;

impl<'de> Deserialize<'de> for Discard {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for Discard {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        // `Value` takes a key like this for one of serde_json's own marks, and may then refuse what follows.
        if text.starts_with("$serde_json::") { Err(E::custom("a reserved key")) } else { Ok(self) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self, A::Error> {
        while elements.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        while entries.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}
