//! Cuts protobuf lists and watches into one frame per object.

use super::{
    Damaged, MAGIC,
    fields::{Fields, Header},
    messages::type_meta,
    range_in,
};
use crate::{
    Result,
    decode::{
        Cut, Encoding, EventFrame, EventKind, Format, Framer, ListFrame, ResponseError, Span, malformed,
    },
};

/// A length prefix lets a frame be refused before any of it is read.
fn check_length(length: usize, limit: usize) -> Result<()> {
    if length > limit { Err(ResponseError::FrameTooLarge { limit }.into()) } else { Ok(()) }
}

/// A list is one envelope around one message, so this steps into both instead of waiting for their end.
pub(in crate::decode) struct ListFramer {
    limit: usize,
    section: Section,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Magic,
    BeforeList,
    /// Inside the list, with this many of its bytes to come.
    List(usize),
    AfterList,
}

impl ListFramer {
    pub(in crate::decode) fn new(limit: usize) -> Self {
        Self { limit, section: Section::Magic }
    }

    fn enter_list(&mut self, remaining: usize) {
        self.section = if remaining == 0 { Section::AfterList } else { Section::List(remaining) };
    }
}

impl Framer for ListFramer {
    type Frame = ListFrame;

    fn cut(&mut self, input: &[u8]) -> Result<Option<Cut<ListFrame>>> {
        if self.section == Section::Magic {
            let Some(start) = input.get(..MAGIC.len()) else { return Ok(None) };
            if start != MAGIC {
                return Err(Damaged.into());
            }
            self.section = Section::BeforeList;
            return Ok(Some(Cut { consumed: MAGIC.len(), frame: None }));
        }
        let mut rest = input;
        let header = match Header::read(&mut rest) {
            Ok(header) => header,
            Err(_) if input.len() < Header::MAX_BYTES => return Ok(None),
            Err(damaged) => return Err(damaged.into()),
        };
        let start = input.len() - rest.len();
        let tag = header.delimited.then_some(header.tag);
        if self.section == Section::BeforeList && tag == Some(2) {
            self.enter_list(header.length);
            return Ok(Some(Cut { consumed: start, frame: None }));
        }

        check_length(header.length, self.limit)?;
        let Some(content) = rest.get(..header.length) else { return Ok(None) };
        let consumed = start + content.len();
        let span = Span { range: start..consumed, encoding: Encoding::Protobuf };
        let frame = match (self.section, tag) {
            (Section::List(remaining), _) => {
                self.enter_list(remaining.checked_sub(consumed).ok_or(Damaged)?);
                match tag {
                    Some(1) => Some(ListFrame::Metadata(span)),
                    Some(2) => Some(ListFrame::Item(span, None)),
                    _ => None,
                }
            }
            (_, Some(1)) => match type_meta(content)? {
                types if types.kind.ends_with("List") => Some(ListFrame::Types(types, Format::Protobuf)),
                _ => return Err(malformed("it is not a list")),
            },
            _ => None,
        };
        Ok(Some(Cut { consumed, frame }))
    }

    fn may_end(&self, rest: &[u8]) -> bool {
        self.section == Section::AfterList && rest.is_empty()
    }
}

/// Each event follows its length, in four big-endian bytes.
pub(in crate::decode) struct WatchFramer {
    pub(in crate::decode) limit: usize,
}

impl Framer for WatchFramer {
    type Frame = EventFrame;

    fn cut(&mut self, input: &[u8]) -> Result<Option<Cut<EventFrame>>> {
        let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*prefix) as usize;
        check_length(length, self.limit)?;
        let Some(event) = rest.get(..length).map(Fields) else { return Ok(None) };
        let kind = EventKind::parse(event.find(1)?.ok_or(Damaged)?.bytes()?)?;
        let object = event.find(2)?.ok_or(Damaged)?.fields()?.find(1)?.ok_or(Damaged)?.bytes()?;
        let object = Span { range: range_in(input, object), encoding: Encoding::WrappedProtobuf };
        Ok(Some(Cut { consumed: prefix.len() + length, frame: Some(EventFrame { kind, object }) }))
    }

    fn may_end(&self, rest: &[u8]) -> bool {
        rest.is_empty()
    }
}
