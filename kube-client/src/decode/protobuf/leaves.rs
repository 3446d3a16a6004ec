//! The types that are messages in protobuf and plain values in JSON.

use std::borrow::Cow;

use jiff::Timestamp;

use super::{Damaged, fields::Field};

pub(super) fn int32(field: Field<'_>) -> Result<i32, Damaged> {
    field.int()?.try_into().map_err(|_| Damaged)
}

pub(super) fn quantity(message: Field<'_>) -> Result<Cow<'_, str>, Damaged> {
    message.fields()?.find(1)?.map_or(Ok(Cow::Borrowed("0")), Field::text)
}

pub(super) enum IntOrString<'a> {
    Int(i32),
    String(Cow<'a, str>),
}

pub(super) fn int_or_string(message: Field<'_>) -> Result<IntOrString<'_>, Damaged> {
    let fields = message.fields()?;
    match fields.find(1)?.map_or(Ok(0), Field::int)? {
        0 => fields.find(2)?.map_or(Ok(0), int32).map(IntOrString::Int),
        1 => fields.find(3)?.map_or(Ok(Cow::Borrowed("")), Field::text).map(IntOrString::String),
        _ => Err(Damaged),
    }
}

/// An unset time is an empty message. Nanoseconds are left out, as they are in JSON.
pub(super) fn time(message: Field<'_>) -> Result<Option<Timestamp>, Damaged> {
    let fields = message.fields()?;
    if fields.0.is_empty() {
        return Ok(None);
    }
    let seconds = fields.find(1)?.map_or(Ok(0), Field::int)?;
    Timestamp::from_second(seconds).map(Some).map_err(|_| Damaged)
}

/// Like [`time`], in whole microseconds.
pub(super) fn micro_time(message: Field<'_>) -> Result<Option<Timestamp>, Damaged> {
    let Some(second) = time(message)? else { return Ok(None) };
    let nanoseconds = message.fields()?.find(2)?.map_or(Ok(0), int32)?;
    Timestamp::new(second.as_second(), nanoseconds / 1000 * 1000).map(Some).map_err(|_| Damaged)
}

/// The text of a `RawExtension` or a `FieldsV1`, unless it is null.
pub(super) fn json_text(message: Field<'_>) -> Result<Option<&[u8]>, Damaged> {
    let text = message.fields()?.find(1)?.map(Field::bytes).transpose()?;
    Ok(text.filter(|text| !matches!(text.trim_ascii(), b"" | b"null")))
}
