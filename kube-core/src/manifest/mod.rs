//! Reads the files that `kubectl apply` reads.
//!
//! ```
//! let objects = kube_core::manifest::parse(
//!     "
//! apiVersion: v1
//! kind: ConfigMap
//! metadata: { name: limits }
//! ---
//! apiVersion: v1
//! kind: ServiceAccount
//! metadata: { name: shop }
//! ",
//! )?;
//! assert_eq!(objects[1].metadata.name.as_deref(), Some("shop"));
//! # Ok::<(), kube_core::manifest::Error>(())
//! ```

mod error;
mod objects;

use serde::de::IgnoredAny;

pub use self::error::Error;
use self::error::{Located, Problem};
use crate::{
    DynamicObject,
    yaml::{self, RepeatedKeys, Rules},
};

const MAX_TEXT_BYTES: usize = 16 << 20;

const RULES: Rules = Rules {
    // The schemas of CRDs nest far deeper than any other object.
    max_depth: 100,
    max_expanded_bytes: 256 << 20,
    max_alias_bytes: 16 << 20,
    repeated_keys: RepeatedKeys::RefusedAtRoot,
};

/// The objects of a text or a file's bytes, in their order.
///
/// The text is YAML with any number of documents, or one JSON object after another. A `List` stands for its items, and
/// empty documents are skipped. Each object needs an `apiVersion`, a `kind` and a `metadata.name`.
///
/// As in kubectl, an unquoted `no` or `on` is a boolean and `0644` is octal. Names, labels and annotations are always
/// text, so a label `version: 1.10` keeps its spelling.
///
/// # Errors
///
/// The error names the document and the line, and quotes no value. Besides malformed text, these are refused:
///
/// - over 16 MiB of text, over 100 levels of nesting, and aliases that add over 16 MiB;
/// - a key that comes twice at the top of a document, which is what a missing `---` looks like;
/// - an unknown key in `metadata`, which would be lost.
pub fn parse(text: impl AsRef<[u8]>) -> Result<Vec<DynamicObject>, Error> {
    parse_bytes(text.as_ref())
}

fn parse_bytes(bytes: &[u8]) -> Result<Vec<DynamicObject>, Error> {
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(Error::of_text(Problem::TooLong { mebibytes: MAX_TEXT_BYTES >> 20 }));
    }
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(Error::of_text(Problem::Encoding { line: 1 + line_breaks(before) }));
    }
    // Files that were joined into one have each brought their byte order mark.
    let text = text.replace("\n\u{feff}", "\n");

    let mut objects = Vec::new();
    let (mut document, mut lines_before) = (0, 0);
    for part in json_values(&text).unwrap_or_else(|| vec![&text]) {
        for root in yaml::documents(part, RULES) {
            document += 1;
            let read = root.map_err(Located::from).and_then(|root| objects::collect(&root, &mut objects));
            read.map_err(|Located { line, problem }| Error::at(document, lines_before + line, problem))?;
        }
        lines_before += line_breaks(part);
    }
    Ok(objects)
}

/// Splits what `jq` prints for several values, which is no YAML. `None` for any other text.
fn json_values(text: &str) -> Option<Vec<&str>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    Some(parts)
}

fn line_breaks(text: &str) -> usize {
    text.matches('\n').count()
}
