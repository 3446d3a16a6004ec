//! Builds the parser's events into a tree.
//!
//! An alias shares its anchor's node, but counts in full against the limits on size and depth. So whatever serde builds
//! from the tree is bounded too, and so is its recursion.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, Tag};

use super::error::{TreeError, YamlError};

/// What a scalar and a collection take in memory beside their content, rounded up.
const SCALAR_BYTES: usize = 96;
const COLLECTION_BYTES: usize = 640;
/// The parser's anchor ID for a node without an anchor.
const NO_ANCHOR: usize = 0;

/// What a text may hold. The limits count for all its documents together.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The levels of nesting.
    pub max_depth: usize,
    /// The memory that the text may stand for once every alias is replaced by its value.
    pub max_expanded_bytes: usize,
    /// How much of that the aliases may add.
    pub max_alias_bytes: usize,
    /// What a map means that has a key twice.
    pub repeated_keys: RepeatedKeys,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            max_depth: 64,
            max_expanded_bytes: 64 << 20,
            max_alias_bytes: 64 << 20,
            repeated_keys: RepeatedKeys::LastWins,
        }
    }
}

/// What a map means that has a key twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepeatedKeys {
    /// As in kubectl, whatever comes later wins, be it a key or a `<<` merge.
    LastWins,
    /// The same, except at the top of a document, where a repeat is most likely two documents without a `---`.
    RefusedAtRoot,
    /// As in YAML's standard, a repeat is an error, and a key wins over a merge.
    Refused,
}

/// A value, and where it stands.
#[derive(Clone)]
pub struct Node {
    /// The value.
    pub content: Content,
    /// Where the node starts, counted from 1.
    pub line: usize,
}

/// The value of a [`Node`].
#[derive(Clone)]
pub enum Content {
    /// Nothing, `~` or `null`.
    Null,
    /// An unquoted scalar: text where text is expected, and otherwise perhaps a number or a boolean.
    Plain(Rc<str>),
    /// Any other scalar.
    Text(Rc<str>),
    /// A sequence.
    List(Rc<[Node]>),
    /// A mapping, with its merges made.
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
    rules: Rules,
    /// The outermost first.
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Subtree>,
    /// The text's size so far, with aliases expanded.
    bytes: usize,
    alias_bytes: usize,
}

/// The root of each document. Stop at the first error.
pub fn documents(text: &str, rules: Rules) -> impl Iterator<Item = Result<Node, YamlError>> {
    let mut builder = TreeBuilder { rules, ..TreeBuilder::default() };
    // Another crate in the program may turn comment events on, and with them a limit on comments in a row.
    let mut options = Options::default();
    options.set_emit_comments(false);
    Parser::new_from_str_with_options(text, options).filter_map(move |event| match event {
        Ok((event, span)) => builder.handle(event, span.start.line()).transpose(),
        Err(error) => Some(Err(YamlError::Syntax(error))),
    })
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
                self.alias_bytes += subtree.bytes;
                if self.alias_bytes > self.rules.max_alias_bytes {
                    let mebibytes = self.rules.max_alias_bytes >> 20;
                    return Err(TreeError::TooManyAliases { mebibytes }.at(line));
                }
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
                    Event::MappingEnd { .. } => self.map(&collection.items)?,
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
        if self.bytes > self.rules.max_expanded_bytes {
            return Err(TreeError::TooLarge { mebibytes: self.rules.max_expanded_bytes >> 20 }.at(line));
        }
        if self.open.len() + height > self.rules.max_depth {
            return Err(TreeError::TooDeep { levels: self.rules.max_depth }.at(line));
        }
        Ok(())
    }

    fn map(&self, keys_and_values: &[Node]) -> Result<Content, YamlError> {
        let refuses_repeats = match self.rules.repeated_keys {
            RepeatedKeys::LastWins => false,
            RepeatedKeys::RefusedAtRoot => self.open.is_empty(),
            RepeatedKeys::Refused => true,
        };
        let mut entries = BTreeMap::new();
        // Where repeats are refused, what is merged stays apart, since a key may override that.
        let mut merged = BTreeMap::new();
        for [key, value] in keys_and_values.as_chunks().0 {
            match &key.content {
                Content::Plain(name) if &**name == "<<" => {
                    let into = if refuses_repeats { &mut merged } else { &mut entries };
                    merge(into, value).map_err(|error| error.at(key.line))?;
                }
                Content::Plain(name) | Content::Text(name) => {
                    let earlier = entries.insert(name.clone(), value.clone());
                    if earlier.is_some() && refuses_repeats {
                        return Err(TreeError::RepeatedKey(name.to_string()).at(key.line));
                    }
                }
                _ => return Err(TreeError::InvalidKey.at(key.line)),
            }
        }
        merged.append(&mut entries);
        Ok(Content::Map(Rc::new(merged)))
    }
}

/// `value` is that of a `<<`. Of several maps, the first wins.
fn merge(entries: &mut BTreeMap<Rc<str>, Node>, value: &Node) -> Result<(), TreeError> {
    let maps = match &value.content {
        Content::List(list) => list,
        _ => std::slice::from_ref(value),
    };
    for map in maps.iter().rev() {
        let Content::Map(map) = &map.content else { return Err(TreeError::InvalidMerge) };
        entries.extend(map.iter().map(|(name, value)| (name.clone(), value.clone())));
    }
    Ok(())
}

fn scalar(value: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Content, TreeError> {
    let standard_tag = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    let is_plain = matches!(style, ScalarStyle::Plain { .. });
    Ok(match standard_tag.as_deref() {
        Some("binary") => {
            let joined: String = value.split_ascii_whitespace().collect();
            let text = BASE64_STANDARD.decode(joined).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            Content::Text(text.ok_or(TreeError::InvalidBinary)?.into())
        }
        Some("null") => Content::Null,
        Some("bool" | "int" | "float" | "merge") => Content::Plain(value.into()),
        None if is_plain && matches!(value, "" | "~" | "null" | "Null" | "NULL") => Content::Null,
        None if is_plain => Content::Plain(value.into()),
        _ => Content::Text(value.into()),
    })
}
