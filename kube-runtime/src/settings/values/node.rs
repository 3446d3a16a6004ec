//! The tree that values are read from. Scalars stay text, so that the Rust type decides what `1.10` or `no` is.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// Text that has not been parsed, such as a whole value of the ConfigMap. It may be a scalar, a list or a document.
    Raw(String),
    /// A value under `binaryData` that is not text.
    Binary,
    Null,
    /// A scalar that its document presents as a string.
    Text(String),
    /// An unquoted scalar of a document, as it was written.
    Literal(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Node {
    pub(super) fn from_text(text: &str) -> Self {
        Self::Raw(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    /// `kubectl create configmap --from-file` puts a file under `binaryData` if it is not UTF-8,
    /// and Windows PowerShell writes UTF-16 with a byte order mark.
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let (text, _encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed { Self::Binary } else { Self::from_text(&text) }
    }

    /// Whether the value is null, or nothing but white space.
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Raw(text) => text.trim().is_empty() || is_null(text.trim()),
            Self::Text(text) => text.trim().is_empty(),
            Self::Binary | Self::Literal(_) | Self::List(_) | Self::Map(_) => false,
        }
    }
}

/// Whether `text` is one of YAML's words for null.
pub(super) fn is_null(text: &str) -> bool {
    matches!(text, "null" | "Null" | "NULL" | "~")
}
