//! Makes sure that an object will decode, without building it.

use super::{
    Damaged,
    fields::{Field, Fields},
    leaves,
    members::{Content, Members, Run, map_entry},
    schema::{Kind, Message, Type},
};
use crate::decode::json::embedded;

/// True only if k8s-openapi's type for the kind decodes from these bytes. False proves nothing: the flaw may be in a
/// field that the type does not have, or does not insist on.
pub(in crate::decode) fn is_sound(kind: &Kind, object: &[u8]) -> bool {
    check_message(kind.message, Fields(object)).is_ok()
}

fn check_message(message: &'static Message, fields: Fields<'_>) -> Result<(), Damaged> {
    let mut members = Members::new(message, fields);
    while let Some((schema, content)) = members.next()? {
        match content {
            Content::One(field) => check_value(schema.value, field)?,
            Content::List(run) => check_list(schema.value, run)?,
            Content::Map(mut run) => {
                while let Some(entry) = run.next()? {
                    let (key, value) = map_entry(entry)?;
                    key.bytes()?;
                    check_value(schema.value, value)?;
                }
            }
        }
    }
    if members.had_all_required() { Ok(()) } else { Err(Damaged) }
}

fn check_list(value: Type, mut run: Run<'_>) -> Result<(), Damaged> {
    while let Some(element) = run.next()? {
        check_value(value, element)?;
    }
    Ok(())
}

/// A null is a flaw here. [`Members`] has passed over those that are harmless.
#[inline(always)]
fn check_value(value: Type, field: Field<'_>) -> Result<(), Damaged> {
    match value {
        // Text that is not UTF-8 is mended.
        Type::Text | Type::Bytes => field.bytes().map(drop),
        Type::Bool | Type::Int64 => field.int().map(drop),
        Type::Int32 => leaves::int32(field).map(drop),
        Type::Quantity => leaves::quantity(field).map(drop),
        Type::IntOrString => leaves::int_or_string(field).map(drop),
        Type::Time => leaves::time(field)?.map(drop).ok_or(Damaged),
        Type::MicroTime => leaves::micro_time(field)?.map(drop).ok_or(Damaged),
        Type::Json => {
            leaves::json_text(field)?.filter(|text| embedded::is_sound(text)).map(drop).ok_or(Damaged)
        }
        Type::TextList => check_list(Type::Text, Run::of_wrapper(field)?),
        Type::Nested(message) => check_message(message, field.fields()?),
    }
}
