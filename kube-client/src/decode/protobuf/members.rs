//! Reads a message as the members that its JSON would have.

use super::{
    Damaged,
    fields::{Field, Fields},
    leaves,
    schema::{FieldSchema, Form, Message, Type},
};

/// What a message holds for one member.
#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    One(Field<'a>),
    List(Run<'a>),
    Map(Run<'a>),
}

/// The occurrences of a repeated field, which follow each other.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    fields: Fields<'a>,
    pub(super) len: usize,
}

impl<'a> Run<'a> {
    /// The fields with this number that `rest` starts with, and those after them.
    fn split_from(mut rest: Fields<'a>, number: u32) -> Result<(Self, Fields<'a>), Damaged> {
        let mut run = Self { fields: rest, len: 0 };
        let mut ahead = rest;
        while ahead.next()?.is_some_and(|(next, _)| next == number) {
            rest = ahead;
            run.len += 1;
        }
        Ok((run, rest))
    }

    /// The texts in a [`Type::TextList`].
    pub(super) fn of_wrapper(wrapper: Field<'a>) -> Result<Self, Damaged> {
        let (run, rest) = Self::split_from(wrapper.fields()?, 1)?;
        if rest.find(1)?.is_some() { Err(Damaged) } else { Ok(run) }
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<Field<'a>>, Damaged> {
        let Some(left) = self.len.checked_sub(1) else { return Ok(None) };
        self.len = left;
        Ok(self.fields.next()?.map(|(_, field)| field))
    }
}

/// The key and the value in one occurrence of a [`Form::Map`].
#[inline]
pub(super) fn map_entry(entry: Field<'_>) -> Result<(Field<'_>, Field<'_>), Damaged> {
    let (mut key, mut value) = (Field::Bytes(&[]), Field::Bytes(&[]));
    let mut fields = entry.fields()?;
    while let Some((number, field)) = fields.next()? {
        match number {
            1 => key = field,
            2 => value = field,
            _ => {}
        }
    }
    Ok((key, value))
}

/// The members of a message that are still to be read.
#[derive(Clone, Copy)]
pub(super) struct Members<'a> {
    message: &'static Message,
    rest: Fields<'a>,
    /// The bit of each field that was read, and of each among those that was null.
    seen: u64,
    null: u64,
}

impl<'a> Members<'a> {
    pub(super) fn new(message: &'static Message, fields: Fields<'a>) -> Self {
        Self { message, rest: fields, seen: 0, null: 0 }
    }

    /// The next member. It passes over unknown fields, and over what JSON would leave out or give as null.
    // It runs for every field, and as a call it would return its large result through memory.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<(&'static FieldSchema, Content<'a>)>, Damaged> {
        // A local copy stays in registers while the many unset fields are passed over.
        let mut rest = self.rest;
        loop {
            let from_here = rest;
            let Some((number, field)) = rest.next()? else {
                self.rest = rest;
                return Ok(None);
            };
            let Some(schema) = self.message.field(number) else { continue };
            // Protobuf would merge the two occurrences, where serde would lose the first. No server writes them.
            if self.seen & schema.bit() != 0 {
                return Err(Damaged);
            }
            self.seen |= schema.bit();
            let content = match schema.form {
                Form::OmitZero if matches!(field, Field::Number(0) | Field::Bytes([])) => continue,
                Form::Single | Form::Required if is_null(schema.value, field)? => {
                    self.null |= schema.bit();
                    continue;
                }
                Form::Single | Form::Required | Form::OmitZero | Form::Inline => Content::One(field),
                Form::List | Form::Map => {
                    let run;
                    (run, rest) = Run::split_from(from_here, number)?;
                    if schema.form == Form::List { Content::List(run) } else { Content::Map(run) }
                }
            };
            self.rest = rest;
            return Ok(Some((schema, content)));
        }
    }

    /// Whether each field that is [`Form::Required`] has been read, and had a value.
    pub(super) fn had_all_required(&self) -> bool {
        self.seen & !self.null & self.message.required == self.message.required
    }
}

#[inline]
fn is_null(value: Type, field: Field<'_>) -> Result<bool, Damaged> {
    Ok(match value {
        Type::Time | Type::MicroTime => field.bytes()?.is_empty(),
        Type::Json => leaves::json_text(field)?.is_none(),
        _ => false,
    })
}
