//! Builds the parser's events into a tree.
//!
//! An alias shares its anchor's node, but counts in full against the limits on size and depth. So whatever serde builds
//! from the tree is bounded too, and so is its recursion.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Tag};

use super::error::{TreeError, YamlError};
use crate::text;

const MAX_DEPTH: usize = 64;
/// The most memory that a document may stand for once every alias is replaced by its value.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// What a scalar and a collection take in memory beside their content, rounded up.
const SCALAR_BYTES: usize = 96;
const COLLECTION_BYTES: usize = 640;
/// The parser's anchor ID for a node without an anchor.
const NO_ANCHOR: usize = 0;

#[derive(Clone)]
pub(super) struct Node {
    pub(super) content: Content,
    /// Where the node starts, counted from 1.
    pub(super) line: usize,
}

#[derive(Clone)]
pub(super) enum Content {
    Null,
    /// An unquoted scalar: text where text is expected, and otherwise perhaps a number or a boolean.
    Plain(Rc<str>),
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<BTreeMap<Rc<str>, Node>>),
}

/// A complete node, with what an alias of it counts against the limits.
#[derive(Clone)]
struct Subtree {
    node: Node,
    bytes: usize,
    height: usize,
}

/// A list or a map whose end has not been reached.
struct OpenCollection {
    /// For a map, its keys and values in turn.
    items: Vec<Node>,
    line: usize,
    anchor: usize,
    /// The document's size when the collection began.
    bytes_before: usize,
    height: usize,
}

#[derive(Default)]
struct TreeBuilder {
    /// The outermost first.
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Subtree>,
    /// The document's size so far, with aliases expanded.
    bytes: usize,
}

/// The root of the first document.
pub(super) fn build(text: &str) -> Result<Node, YamlError> {
    let mut builder = TreeBuilder::default();
    // Another crate in the program may turn comment events on, and with them a limit on comments in a row.
    let mut options = Options::default();
    options.set_emit_comments(false);
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(YamlError::Syntax)?;
        if let Some(root) = builder.handle(event, span.start.line())? {
            return Ok(root);
        }
    }
    Ok(Node { content: Content::Null, line: 1 })
}

impl TreeBuilder {
    /// Returns the root once it is complete.
    fn handle(&mut self, event: Event<'_>, line: usize) -> Result<Option<Node>, YamlError> {
        let (subtree, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let bytes = SCALAR_BYTES + value.len();
                self.count_against_limits(bytes, 0, line)?;
                let content = scalar(&value, style, tag.as_deref()).map_err(|error| error.at(line))?;
                (Subtree { node: Node { content, line }, bytes, height: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                // The parser refuses unknown anchors, so a missing one belongs to a collection that is still open.
                let subtree =
                    self.anchors.get(&anchor_id).cloned().ok_or(TreeError::RecursiveAlias.at(line))?;
                self.count_against_limits(subtree.bytes, subtree.height, line)?;
                (subtree, NO_ANCHOR)
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                let bytes_before = self.bytes;
                self.count_against_limits(COLLECTION_BYTES, 1, line)?;
                self.open.push(OpenCollection { items: Vec::new(), line, anchor, bytes_before, height: 1 });
                return Ok(None);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let collection = self.open.pop().ok_or(TreeError::UnexpectedEnd.at(line))?;
                let content = match event {
                    Event::MappingEnd { .. } => map(&collection.items)?,
                    _ => Content::List(collection.items.into()),
                };
                let node = Node { content, line: collection.line };
                let bytes = self.bytes - collection.bytes_before;
                (Subtree { node, bytes, height: collection.height }, collection.anchor)
            }
            _ => return Ok(None),
        };
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, subtree.clone());
        }
        let Some(parent) = self.open.last_mut() else { return Ok(Some(subtree.node)) };
        parent.height = parent.height.max(subtree.height + 1);
        parent.items.push(subtree.node);
        Ok(None)
    }

    fn count_against_limits(&mut self, bytes: usize, height: usize, line: usize) -> Result<(), YamlError> {
        self.bytes += bytes;
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(TreeError::TooLarge { mebibytes: MAX_EXPANDED_BYTES >> 20 }.at(line));
        }
        if self.open.len() + height > MAX_DEPTH {
            return Err(TreeError::TooDeep { levels: MAX_DEPTH }.at(line));
        }
        Ok(())
    }
}

fn scalar(value: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Content, TreeError> {
    let standard_tag = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    let is_plain = matches!(style, ScalarStyle::Plain { .. });
    Ok(match standard_tag.as_deref() {
        Some("binary") => {
            let text = text::decode_base64(value).and_then(|bytes| String::from_utf8(bytes).ok());
            Content::Text(text.ok_or(TreeError::InvalidBinary)?.into())
        }
        Some("null") => Content::Null,
        Some("bool" | "int" | "float" | "merge") => Content::Plain(value.into()),
        None if is_plain && matches!(value, "" | "~" | "null" | "Null" | "NULL") => Content::Null,
        None if is_plain => Content::Plain(value.into()),
        _ => Content::Text(value.into()),
    })
}

/// Whatever comes later wins, be it a repeated key or a `<<` merge. Within one merge, the first map wins.
fn map(keys_and_values: &[Node]) -> Result<Content, YamlError> {
    let mut entries = BTreeMap::new();
    for [key, value] in keys_and_values.as_chunks().0 {
        match &key.content {
            Content::Plain(name) if &**name == "<<" => {
                let merged_maps = match &value.content {
                    Content::List(list) => list,
                    _ => std::slice::from_ref(value),
                };
                for merged in merged_maps.iter().rev() {
                    let Content::Map(merged) = &merged.content else {
                        return Err(TreeError::InvalidMerge.at(key.line));
                    };
                    entries.extend(merged.iter().map(|(name, value)| (name.clone(), value.clone())));
                }
            }
            Content::Plain(name) | Content::Text(name) => {
                entries.insert(name.clone(), value.clone());
            }
            _ => return Err(TreeError::InvalidKey.at(key.line)),
        }
    }
    Ok(Content::Map(Rc::new(entries)))
}
