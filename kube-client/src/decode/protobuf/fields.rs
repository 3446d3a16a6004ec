//! Reads the fields of a message in place.

use std::borrow::Cow;

use prost::encoding::{WireType, decode_key, decode_varint};

use super::Damaged;

/// The start of a field.
pub(super) struct Header {
    pub(super) tag: u32,
    /// The value of a varint field.
    number: Option<u64>,
    /// The bytes that follow the header.
    pub(super) length: usize,
    pub(super) delimited: bool,
}

impl Header {
    /// A key and a varint take at most ten bytes each.
    pub(super) const MAX_BYTES: usize = 20;

    #[inline]
    pub(super) fn read(input: &mut &[u8]) -> Result<Self, Damaged> {
        let (tag, wire_type) = decode_key(input)?;
        let (number, length) = match wire_type {
            WireType::Varint => (Some(decode_varint(input)?), 0),
            WireType::LengthDelimited => (None, usize::try_from(decode_varint(input)?).map_err(|_| Damaged)?),
            WireType::ThirtyTwoBit => (None, 4),
            WireType::SixtyFourBit => (None, 8),
            // Kubernetes has no groups, and without them nothing here recurses.
            WireType::StartGroup | WireType::EndGroup => return Err(Damaged),
        };
        Ok(Self { tag, number, length, delimited: wire_type == WireType::LengthDelimited })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

impl<'a> Field<'a> {
    pub(super) fn bytes(self) -> Result<&'a [u8], Damaged> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(Damaged) }
    }

    pub(super) fn int(self) -> Result<i64, Damaged> {
        if let Self::Number(number) = self { Ok(number.cast_signed()) } else { Err(Damaged) }
    }

    pub(super) fn fields(self) -> Result<Fields<'a>, Damaged> {
        self.bytes().map(Fields)
    }

    #[inline]
    pub(super) fn text(self) -> Result<Cow<'a, str>, Damaged> {
        let bytes = self.bytes()?;
        Ok(str::from_utf8(bytes).map_or_else(|_| as_go_would_mend(bytes).into(), Cow::Borrowed))
    }

    pub(super) fn string(self) -> Result<String, Damaged> {
        self.text().map(Cow::into_owned)
    }

    /// Protobuf sends an unset string as an empty one, where JSON leaves it out.
    pub(super) fn optional_str(self) -> Result<Option<Cow<'a, str>>, Damaged> {
        Ok(Some(self.text()?).filter(|text| !text.is_empty()))
    }

    pub(super) fn optional_string(self) -> Result<Option<String>, Damaged> {
        Ok(self.optional_str()?.map(Cow::into_owned))
    }
}

/// A server can store strings that are not UTF-8. In JSON it replaces each bad byte, and so must we to agree.
#[cold]
fn as_go_would_mend(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}

/// A varint of one or two bytes, and what follows it.
#[inline(always)]
fn short_varint(input: &[u8]) -> Option<(usize, &[u8])> {
    match input {
        [only @ ..0x80, rest @ ..] => Some((usize::from(*only), rest)),
        [low, high @ ..0x80, rest @ ..] => Some((usize::from(low & 0x7f) | usize::from(*high) << 7, rest)),
        _ => None,
    }
}

/// The fields of a message that are still to be read.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<(u32, Field<'a>)>, Damaged> {
        const VARINT: usize = WireType::Varint as usize;
        const DELIMITED: usize = WireType::LengthDelimited as usize;
        if self.0.is_empty() {
            return Ok(None);
        }
        // Nearly every field is a key and a number or a length, each of at most two bytes.
        if let Some((key @ 8.., rest)) = short_varint(self.0)
            && let Some((value, rest)) = short_varint(rest)
        {
            let number = (key >> 3) as u32;
            if key & 7 == DELIMITED {
                let (bytes, rest) = rest.split_at_checked(value).ok_or(Damaged)?;
                self.0 = rest;
                return Ok(Some((number, Field::Bytes(bytes))));
            } else if key & 7 == VARINT {
                self.0 = rest;
                return Ok(Some((number, Field::Number(value as u64))));
            }
        }
        let (number, field, rest) = self.first_of_any_size()?;
        *self = rest;
        Ok(Some((number, field)))
    }

    /// It takes and gives the rest by value, so that a caller can keep that in registers.
    #[inline(never)]
    fn first_of_any_size(mut self) -> Result<(u32, Field<'a>, Self), Damaged> {
        let header = Header::read(&mut self.0)?;
        let bytes = self.0.split_off(..header.length).ok_or(Damaged)?;
        let field = match header.number {
            Some(number) => Field::Number(number),
            None if header.delimited => Field::Bytes(bytes),
            None => Field::Fixed,
        };
        Ok((header.tag, field, self))
    }

    /// The first field with this tag.
    pub(super) fn find(mut self, wanted: u32) -> Result<Option<Field<'a>>, Damaged> {
        while let Some((tag, field)) = self.next()? {
            if tag == wanted {
                return Ok(Some(field));
            }
        }
        Ok(None)
    }

    /// Adds an element of the repeated field `tag`. The first one makes room for exactly those still to come.
    pub(super) fn push<T>(mut self, tag: u32, list: &mut Option<Vec<T>>, element: T) {
        let list = list.get_or_insert_with(|| {
            let later = std::iter::from_fn(|| self.next().ok()?).filter(|(other, _)| *other == tag);
            Vec::with_capacity(1 + later.count())
        });
        list.push(element);
    }
}
