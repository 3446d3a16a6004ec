//! Cuts JSON lists and watches into one frame per object.

use std::{ops::Range, sync::Arc};

use kube_core::{Status, TypeMeta};
use serde::Deserialize;

use super::scanner::Scanner;
use crate::{
    Error, Result,
    decode::{Cut, Encoding, EventFrame, EventKind, Format, Framer, ListFrame, Span, malformed},
};

/// The most of a list's own fields that is kept for telling what it is.
const MAX_HEADER_BYTES: usize = 64 << 10;

/// Walks the members of a top-level object, and the elements of its `items`.
#[derive(Default)]
struct Walker {
    expect: Expect,
    position: usize,
    key: Range<usize>,
    scanner: Scanner,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Open,
    KeyOrClose,
    Key,
    Colon,
    Value,
    AfterValue,
    ItemOrClose,
    Item,
    AfterItem,
}

enum Token {
    /// A member's key, with its quotes, and its value.
    Member(Range<usize>, Span),
    ItemsOpen,
    Item(Span),
    Close,
}

impl Walker {
    fn next(&mut self, input: &[u8]) -> Result<Option<Token>> {
        while let Some(&byte) = input.get(self.position) {
            let (next, token) = match (self.expect, byte) {
                (same, b' ' | b'\n' | b'\r' | b'\t') => (same, None),
                (Expect::Open, b'{') => (Expect::KeyOrClose, None),
                (Expect::KeyOrClose | Expect::AfterValue, b'}') => (Expect::Open, Some(Token::Close)),
                (Expect::Colon, b':') => (Expect::Value, None),
                (Expect::AfterValue, b',') => (Expect::Key, None),
                (Expect::Value, b'[') if &input[self.key.clone()] == b"\"items\"" => {
                    (Expect::ItemOrClose, Some(Token::ItemsOpen))
                }
                (Expect::ItemOrClose | Expect::AfterItem, b']') => (Expect::AfterValue, None),
                (Expect::AfterItem, b',') => (Expect::Item, None),
                (Expect::KeyOrClose | Expect::Key, b'"') => {
                    let Some(key) = self.value(input, Expect::Colon) else { break };
                    self.key = key.range;
                    continue;
                }
                (_, b',' | b']' | b'}') => return Err(malformed("its JSON has a stray comma or bracket")),
                (Expect::Value, _) => {
                    let value = self.value(input, Expect::AfterValue);
                    return Ok(value.map(|value| Token::Member(self.key.clone(), value)));
                }
                (Expect::ItemOrClose | Expect::Item, _) => {
                    return Ok(self.value(input, Expect::AfterItem).map(Token::Item));
                }
                _ => return Err(malformed("it is not the JSON of a list or a watch")),
            };
            self.expect = next;
            self.position += 1;
            if token.is_some() {
                return Ok(token);
            }
        }
        Ok(None)
    }

    fn value(&mut self, input: &[u8], then: Expect) -> Option<Span> {
        let start = self.position;
        let (length, marks) = self.scanner.scan(&input[start..])?;
        (self.position, self.expect) = (start + length, then);
        Some(Span { range: start..self.position, encoding: Encoding::Json(marks) })
    }

    /// Consumes all that has been walked.
    fn cut<F>(&mut self, frame: Option<F>) -> Option<Cut<F>> {
        Some(Cut { consumed: std::mem::take(&mut self.position), frame })
    }

    /// Consumes the white space between documents, so that an idle watch holds no bytes.
    fn skip_space<F>(&mut self) -> Option<Cut<F>> {
        if self.expect == Expect::Open && self.position > 0 { self.cut(None) } else { None }
    }
}

#[derive(Default)]
pub(in crate::decode) struct ListFramer {
    walker: Walker,
    /// The members besides `metadata` and `items`, each after a comma.
    header: Vec<u8>,
    has_items: bool,
    item_types: Option<Arc<TypeMeta>>,
    closed: bool,
}

impl ListFramer {
    /// Tells a list from other documents, which must not pass for empty lists.
    fn types(&mut self) -> Result<TypeMeta> {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            api_version: Option<String>,
            kind: Option<String>,
        }
        let json = [b"{", self.header.get(1..).unwrap_or_default(), b"}"].concat();
        let header: Header =
            serde_json::from_slice(&json).map_err(|_| malformed("a list's fields are not valid"))?;
        let kind = header.kind.as_deref().unwrap_or_default();
        if !self.has_items && !kind.ends_with("List") {
            let status = serde_json::from_slice::<Box<Status>>(&json).ok().filter(|_| kind == "Status");
            return Err(status.map_or_else(|| malformed("it is not a list"), Error::Api));
        }
        Ok(TypeMeta {
            api_version: header.api_version.unwrap_or_else(|| "v1".into()),
            kind: header.kind.unwrap_or_else(|| "List".into()),
        })
    }
}

/// A `PodList` holds Pods. A plain `List` says nothing of its items.
pub(in crate::decode) fn types_of_items(list: TypeMeta) -> Option<TypeMeta> {
    let kind = list.kind.strip_suffix("List").filter(|kind| !kind.is_empty())?;
    Some(TypeMeta { kind: kind.to_owned(), api_version: list.api_version })
}

impl Framer for ListFramer {
    type Frame = ListFrame;

    fn cut(&mut self, input: &[u8]) -> Result<Option<Cut<ListFrame>>> {
        let frame = match self.walker.next(input)? {
            None => return Ok(self.walker.skip_space()),
            Some(_) if self.closed => return Err(malformed("more follows the end of a list")),
            Some(Token::Item(item)) => Some(ListFrame::Item(item, self.item_types.clone())),
            Some(Token::ItemsOpen) => {
                self.has_items = true;
                self.item_types = self.types().ok().and_then(types_of_items).map(Arc::new);
                None
            }
            Some(Token::Member(key, value)) => {
                match (&input[key], input[value.range.clone()].trim_ascii_end()) {
                    (b"\"items\"", b"null") => {
                        self.has_items = true;
                        None
                    }
                    (b"\"items\"", _) => return Err(malformed("a list's items are not an array")),
                    (b"\"metadata\"", b"null") => None,
                    (b"\"metadata\"", _) => Some(ListFrame::Metadata(value)),
                    (key, value) => {
                        if self.header.len() + key.len() + value.len() < MAX_HEADER_BYTES {
                            self.header.extend([b",", key, b":", value].into_iter().flatten());
                        }
                        None
                    }
                }
            }
            Some(Token::Close) => {
                self.closed = true;
                Some(ListFrame::Types(self.types()?, Format::Json))
            }
        };
        Ok(self.walker.cut(frame))
    }

    fn may_end(&self, rest: &[u8]) -> bool {
        self.closed && rest.is_empty()
    }
}

#[derive(Default)]
pub(in crate::decode) struct WatchFramer {
    walker: Walker,
    kind: Option<EventKind>,
    object: Option<Span>,
}

impl Framer for WatchFramer {
    type Frame = EventFrame;

    fn cut(&mut self, input: &[u8]) -> Result<Option<Cut<EventFrame>>> {
        loop {
            match self.walker.next(input)? {
                None => return Ok(self.walker.skip_space()),
                Some(Token::Member(key, value)) => match (&input[key], &input[value.range.clone()]) {
                    (b"\"type\"", [b'"', name @ .., b'"']) => self.kind = Some(EventKind::parse(name)?),
                    (b"\"object\"", _) => self.object = Some(value),
                    _ => {}
                },
                Some(Token::ItemsOpen | Token::Item(_)) => {
                    return Err(malformed("a watch was answered with a list"));
                }
                Some(Token::Close) => {
                    let Some((kind, object)) = self.kind.take().zip(self.object.take()) else {
                        return Err(malformed("a watch event lacks its type or its object"));
                    };
                    return Ok(self.walker.cut(Some(EventFrame { kind, object })));
                }
            }
        }
    }

    fn may_end(&self, rest: &[u8]) -> bool {
        rest.is_empty()
    }
}
