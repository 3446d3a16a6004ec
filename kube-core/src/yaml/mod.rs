//! YAML and JSON as kubectl reads them, for kubeconfigs, manifests and settings.
//!
//! serde-saphyr's parser does the parsing. Its events are built into a bounded tree of [`Node`]s, from which serde
//! reads. No error quotes a value of the input, which may hold credentials.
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
mod scalar;
mod tree;

use serde::de::DeserializeOwned;

pub use self::{
    error::{ShapeError, TreeError, YamlError},
    tree::{Content, Node, RepeatedKeys, Rules, documents},
};

/// The first document of a file of kubectl's own. Like kubectl, it ignores whatever follows.
pub fn first_document(text: &str) -> Result<Node, YamlError> {
    let empty = Node { content: Content::Null, line: 1 };
    documents(text, Rules::default()).next().unwrap_or(Ok(empty))
}

impl Node {
    /// Reads a value of any type from the node.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, YamlError> {
        serde_path_to_error::deserialize(self).map_err(|error| {
            let line = error.inner().line.unwrap_or(self.line);
            YamlError::Shape { line, error }
        })
    }

    /// The value of a key, if the node is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        match &self.content {
            Content::Map(entries) => entries.get(key),
            _ => None,
        }
    }

    /// The line of a key's value, or else that of the node's start.
    pub fn line_of(&self, key: &str) -> usize {
        self.get(key).unwrap_or(self).line
    }
}
