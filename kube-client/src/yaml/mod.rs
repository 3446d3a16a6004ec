//! YAML and JSON as kubectl reads them.
//!
//! serde-saphyr's parser does the parsing. Its events are built into a bounded [`tree`], from which serde reads
//! ([`de`]). No error quotes a value of the input, which holds credentials.
//!
//! The tree is needed because no options of serde-saphyr's deserializer read all that kubectl reads:
//!
//! | Input | kubectl, and this module | serde-saphyr |
//! | --- | --- | --- |
//! | A repeated key | The last wins | An error in a struct with `#[serde(flatten)]`, even with `LastWins` |
//! | A key, and then a `<<` merge that has it too | The merge wins | The key wins, so another token is sent |
//! | `null` or `~` for text | Empty text | An error, or with `null_as_string` the text `null` |
//! | `null` for a boolean or a list's entry | The default | An error |
//!
//! Going through `serde_json::Value` does not help, as it loses the spelling of an unquoted `1.10` or `1e3` that is
//! meant as text.

mod de;
mod error;
mod tree;

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::ErrorKind;

pub(crate) use self::error::YamlError;
use self::tree::{Content, Node};

/// Each repair costs another pass over the text.
const MAX_COMMENT_REPAIRS: usize = 16;

/// The first document of a text. Like kubectl, it ignores whatever follows.
pub(crate) struct Document(Node);

impl Document {
    pub(crate) fn parse(text: &str) -> Result<Self, YamlError> {
        // kubectl accepts a comment that touches a closing quote or bracket, as in `"a"#b`. The parser has no option for
        // that, and only it can tell such a `#` from one inside text. So each one that it reports gets a space before it.
        let mut text = Cow::from(text);
        for _ in 0..MAX_COMMENT_REPAIRS {
            let outcome = tree::build(&text);
            match outcome.as_ref().err().and_then(|error| touching_comment(&text, error)) {
                Some(offset) => text.to_mut().insert(offset, ' '),
                None => return outcome.map(Self),
            }
        }
        tree::build(&text).map(Self)
    }

    pub(crate) fn deserialize<T: DeserializeOwned>(&self) -> Result<T, YamlError> {
        serde_path_to_error::deserialize(&self.0).map_err(|error| {
            let line = error.inner().line.unwrap_or(self.0.line);
            YamlError::Shape { line, error }
        })
    }

    /// The line of the value of a top-level key, or else that of the document's start.
    pub(crate) fn line_of(&self, key: &str) -> usize {
        match &self.0.content {
            Content::Map(entries) => entries.get(key).unwrap_or(&self.0).line,
            _ => self.0.line,
        }
    }
}

/// The byte offset of the `#`, if `error` is about a comment with no space before it.
fn touching_comment(text: &str, error: &YamlError) -> Option<usize> {
    let YamlError::Syntax(error) = error else { return None };
    if !matches!(error.kind(), ErrorKind::CommentNotSeparated) {
        return None;
    }
    let (offset, character) = text.char_indices().nth(error.marker().index())?;
    (character == '#').then_some(offset)
}
