//! YAML and JSON as kubectl reads them.
//!
//! A general YAML deserializer differs where it matters here: kubectl stops after the first document, lets a
//! repeated key win and reads null as an empty value, and no error of ours may quote the input, which holds
//! credentials. So the parser's events are built into a bounded tree, and serde reads from that.

mod de;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, Tag};

use crate::text;

const MAX_DEPTH: usize = 64;
/// Each repair costs another pass over the text.
const MAX_REPAIRS: usize = 16;
/// The most memory that a document may stand for once every alias is replaced by its value.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// What a scalar and a collection take in memory beside their content, rounded up.
const SCALAR_BYTES: usize = 96;
const COLLECTION_BYTES: usize = 640;

/// Reads the first document of `text`. The error says where and why, and holds no value of the input.
pub(crate) fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(&parse(text)?).map_err(|error| error.to_string())
}

#[derive(Clone)]
enum Node {
    Null,
    /// An unquoted scalar: text where text is expected, and otherwise perhaps a number or a boolean.
    Plain(Rc<str>),
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<BTreeMap<Rc<str>, Node>>),
}

/// A node with the cost of repeating it.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    height: usize,
}

/// A collection whose end has not been reached. The items of a map are its keys and values in turn.
struct Open {
    items: Vec<Node>,
    anchor: usize,
    bytes_before: usize,
    height: usize,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    bytes: usize,
}

enum Failure {
    Syntax(ScanError),
    Content(String),
}

/// kubectl lets a comment touch a closing quote or bracket, which YAML does not. Such a comment gets its space.
fn parse(text: &str) -> Result<Node, String> {
    let mut text = Cow::from(text);
    let mut repairs = 0..MAX_REPAIRS;
    loop {
        let error = match build(&text) {
            Ok(root) => return Ok(root),
            Err(Failure::Content(why)) => return Err(why),
            Err(Failure::Syntax(error)) => error,
        };
        let marker = error.marker();
        if matches!(error.kind(), ErrorKind::CommentNotSeparated)
            && let Some((offset, '#')) = text.char_indices().nth(marker.index())
            && repairs.next().is_some()
        {
            text.to_mut().insert(offset, ' ');
        } else {
            return Err(format!("line {}, column {}: {}", marker.line(), marker.col() + 1, error.info()));
        }
    }
}

fn build(text: &str) -> Result<Node, Failure> {
    let mut builder = Builder::default();
    // Another crate in the program may turn comment events on, and with them a limit on comments in a row.
    let mut options = Options::default();
    options.set_emit_comments(false);
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(Failure::Syntax)?;
        let located = |why| Failure::Content(format!("line {}: {why}", span.start.line()));
        if let Some(root) = builder.handle(event).map_err(located)? {
            return Ok(root);
        }
    }
    Ok(Node::Null)
}

impl Builder {
    /// Returns the root once it is complete.
    fn handle(&mut self, event: Event<'_>) -> Result<Option<Node>, String> {
        let (done, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let bytes = SCALAR_BYTES + value.len();
                self.charge(bytes, 0)?;
                (Measured { node: scalar(&value, style, tag.as_deref())?, bytes, height: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(&anchor_id).cloned().ok_or("an alias refers to itself")?;
                self.charge(value.bytes, value.height)?;
                (value, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let bytes_before = self.bytes;
                self.charge(COLLECTION_BYTES, 1)?;
                self.open.push(Open { items: Vec::new(), anchor: anchor_id, bytes_before, height: 1 });
                return Ok(None);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Open { items, anchor, bytes_before, height } = self.open.pop().ok_or("unexpected end")?;
                let node = if matches!(event, Event::MappingEnd { .. }) {
                    map(&items)?
                } else {
                    Node::List(items.into())
                };
                (Measured { node, bytes: self.bytes - bytes_before, height }, anchor)
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, done.clone());
        }
        let Some(parent) = self.open.last_mut() else { return Ok(Some(done.node)) };
        parent.height = parent.height.max(done.height + 1);
        parent.items.push(done.node);
        Ok(None)
    }

    fn charge(&mut self, bytes: usize, height: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.bytes > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            return Err(format!("the document, with its aliases expanded, exceeds the limit of {limit} MiB"));
        }
        if self.open.len() + height > MAX_DEPTH {
            return Err(format!("nesting exceeds the limit of {MAX_DEPTH} levels"));
        }
        Ok(())
    }
}

fn scalar(value: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Node, &'static str> {
    Ok(match (tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")).as_deref(), style) {
        (Some("binary"), _) => {
            let text = text::decode_base64(value).and_then(|bytes| String::from_utf8(bytes).ok());
            Node::Text(text.ok_or("a !!binary value is not base64 of text")?.into())
        }
        (Some("null"), _) => Node::Null,
        (None, ScalarStyle::Plain { .. }) if matches!(value, "" | "~" | "null" | "Null" | "NULL") => {
            Node::Null
        }
        (Some("bool" | "int" | "float" | "merge"), _) | (None, ScalarStyle::Plain { .. }) => {
            Node::Plain(value.into())
        }
        _ => Node::Text(value.into()),
    })
}

/// Whatever comes later wins, be it a repeated key or a `<<` merge. Within one merge, the first map wins.
fn map(items: &[Node]) -> Result<Node, &'static str> {
    let mut entries = BTreeMap::new();
    for [key, value] in items.as_chunks().0 {
        match key {
            Node::Plain(key) if &**key == "<<" => {
                let sources = if let Node::List(list) = value { list } else { std::slice::from_ref(value) };
                for source in sources.iter().rev() {
                    let Node::Map(source) = source else { return Err("`<<` needs a map or a list of maps") };
                    entries.extend(source.iter().map(|(key, value)| (key.clone(), value.clone())));
                }
            }
            Node::Plain(key) | Node::Text(key) => drop(entries.insert(key.clone(), value.clone())),
            _ => return Err("the map that ends here has a key that is not text"),
        }
    }
    Ok(Node::Map(Rc::new(entries)))
}
