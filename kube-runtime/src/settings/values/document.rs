//! Parses YAML, of which JSON is a part, into a [`Node`].
//!
//! The settings' type is not filled from the YAML directly, because values inside a document follow our rules: `30s` is a
//! `Duration`, `010` is ambiguous, and an empty field has its default.

use std::fmt::Display;

use kube_client::core::yaml::{self, Content, RepeatedKeys, Rules};

use super::{Invalid, node::Node};

pub(super) fn parse(source: &str) -> Result<Node, Invalid> {
    let rules = Rules { repeated_keys: RepeatedKeys::Refused, ..Rules::default() };
    let mut root = None;
    for document in yaml::documents(source, rules) {
        let document = document.map_err(malformed)?;
        if matches!(document.content, Content::Null) {
            continue;
        }
        if root.is_some() {
            return Err(malformed(format_args!("line {}: a second document begins", document.line)));
        }
        root = Some(to_node(&document));
    }
    Ok(root.unwrap_or(Node::Null))
}

fn malformed(cause: impl Display) -> Invalid {
    Invalid::because(format_args!("is not valid YAML or JSON: {cause}"))
}

fn to_node(yaml: &yaml::Node) -> Node {
    match &yaml.content {
        Content::Null => Node::Null,
        Content::Text(text) => Node::Text(text.to_string()),
        // A tag can make a literal of a block scalar, which ends in a line break.
        Content::Plain(text) => Node::Literal(text.trim().to_owned()),
        Content::List(items) => Node::List(items.iter().map(to_node).collect()),
        Content::Map(entries) => {
            Node::Map(entries.iter().map(|(key, value)| (key.to_string(), to_node(value))).collect())
        }
    }
}
