mod access;
mod defaults;
mod document;
mod invalid;
mod list;
mod node;
mod path;
mod reader;
mod scalar;
#[cfg(test)]
mod tests;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::DeserializeOwned;

pub use self::invalid::Invalid;
use self::{
    defaults::read_with_defaults,
    node::Node,
    path::{Path, Segment},
    reader::Reader,
};

/// The data of a ConfigMap, for a parser to read. A key that the parser never reads is reported as unknown.
///
/// The Rust type decides how text is read. White space around a value, a byte order mark and CRLF are dropped.
///
/// | Type | Written as |
/// | --- | --- |
/// | `bool` | `true`, `yes`, `on`, `1` and their opposites, in any case |
/// | Numbers | `1500`, `1_500`, `1.5e+03`, `0.25`. `1,500` and `010` are errors |
/// | `Duration` | `500ms`, `30s`, `1h30m`, `0`. `30` is an error |
/// | Enums | A variant's name in any case |
/// | Lists | `a, b`, one item to a line, YAML or JSON. Items may be quoted, and lines may end in a `# comment` |
/// | Maps and structs | YAML or JSON, whose scalars follow this table |
/// | `Option` | An empty value is `None` |
///
/// A field whose value is null or blank has its `#[serde(default)]`, unless its type can hold that value: `""` is an
/// empty `String`, and null is an empty list.
///
/// ```
/// use std::time::Duration;
///
/// use kube_runtime::settings::{Invalid, Values};
///
/// fn parse(values: &Values) -> Result<(u32, Duration), Invalid> {
///     let replicas = values.require("replicas")?;
///     if replicas > 10 {
///         return Err(Invalid::new("replicas", "must be at most 10"));
///     }
///     Ok((replicas, values.get("timeout")?.unwrap_or(Duration::from_secs(5))))
/// }
///
/// let values = Values::from_iter([("replicas", "3\n"), ("timeout", "2m"), ("timout", "1s")]);
/// assert_eq!(parse(&values), Ok((3, Duration::from_secs(120))));
/// assert_eq!(values.unknown_keys(), ["timout"]);
/// ```
///
#[doc = include_str!("values.md")]
#[derive(Debug)]
pub struct Values {
    nodes: BTreeMap<String, Node>,
    unread: RefCell<BTreeSet<String>>,
    /// The fields inside values that no type has read.
    ignored: RefCell<BTreeSet<String>>,
}

impl Values {
    fn new(nodes: BTreeMap<String, Node>) -> Self {
        Self { unread: RefCell::new(nodes.keys().cloned().collect()), ignored: RefCell::default(), nodes }
    }

    /// Reads every key as the field of that name. Pass this function itself as a parser.
    ///
    /// # Errors
    ///
    /// Names the key that is missing or does not fit its field.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        let root = Node::Map(self.nodes.clone());
        let (result, ignored) = read_with_defaults(|attempt| T::deserialize(Reader { node: &root, attempt }));
        let (keys, fields): (Vec<_>, _) = ignored.into_iter().partition(Path::is_whole_key);
        self.unread.borrow_mut().retain(|key| keys.iter().any(|path| path.key() == Some(key)));
        self.note_ignored(fields);
        result
    }

    /// Reads a key that holds a YAML or JSON document.
    ///
    /// # Errors
    ///
    /// If the key is missing, or the document is malformed or does not fit `T`. The error names the field.
    pub fn document<T: DeserializeOwned>(&self, key: &str) -> Result<T, Invalid> {
        let read = |value: Reader<'_>| T::deserialize(Reader { node: &*value.structure()?, ..value });
        self.read(key, read)?.ok_or_else(|| self.missing(key))
    }

    /// Reads one key. It is `None` if the key is absent or its value is empty.
    ///
    /// # Errors
    ///
    /// If the value does not fit `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Invalid> {
        match self.read(key, |value| serde::Deserialize::deserialize(value)) {
            // The word `null`, which `T` cannot hold.
            Err(_) if self.nodes.get(key).is_some_and(Node::is_empty) => Ok(None),
            result => result.map(Option::flatten),
        }
    }

    /// Reads a key that must be there.
    ///
    /// # Errors
    ///
    /// If the key is missing, or its value does not fit `T`.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, Invalid> {
        self.read(key, |value| T::deserialize(value))?.ok_or_else(|| self.missing(key))
    }

    /// Reads one key with a function such as `str::parse`. It is `None` if the key is absent or empty.
    ///
    /// # Errors
    ///
    /// If `parse` fails.
    pub fn get_with<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Invalid> {
        let Some(text) = self.get::<String>(key)? else { return Ok(None) };
        match parse(&text) {
            Ok(value) => Ok(Some(value)),
            // The word `null`, which a `String` holds and `T` cannot.
            Err(_) if self.nodes.get(key).is_some_and(Node::is_empty) => Ok(None),
            Err(error) => {
                Err(scalar::refuse(&text, format_args!("is invalid: {error}")).within(Segment::Key(key)))
            }
        }
    }

    /// Every key, in order. Listing a key does not count as reading it.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.nodes.keys().map(String::as_str)
    }

    /// The keys that nothing has read, then the fields of documents that no type has read.
    ///
    /// Keys that begin with `_`, such as `_example`, are comments and are left out.
    pub fn unknown_keys(&self) -> Vec<String> {
        let (unread, ignored) = (self.unread.borrow(), self.ignored.borrow());
        unread.iter().filter(|key| !key.starts_with('_')).chain(ignored.iter()).cloned().collect()
    }

    fn read<T>(
        &self,
        key: &str,
        read: impl Fn(Reader<'_>) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let Some(node) = self.nodes.get(key) else { return Ok(None) };
        self.unread.borrow_mut().remove(key);
        let (result, ignored) =
            read_with_defaults(|attempt| Reader { node, attempt }.descend(Segment::Key(key), node, &read));
        self.note_ignored(ignored);
        result.map(Some)
    }

    fn note_ignored(&self, paths: Vec<Path>) {
        self.ignored.borrow_mut().extend(paths.iter().map(Path::to_string));
    }

    fn missing(&self, key: &str) -> Invalid {
        let present: Vec<_> = self.keys().take(20).collect();
        Invalid::new(key, format_args!("is missing (the keys are {present:?})"))
    }
}

impl From<&ConfigMap> for Values {
    fn from(map: &ConfigMap) -> Self {
        let text = map.data.iter().flatten().map(|(key, text)| (key.clone(), Node::from_text(text)));
        let binary =
            map.binary_data.iter().flatten().map(|(key, bytes)| (key.clone(), Node::from_bytes(&bytes.0)));
        Self::new(binary.chain(text).collect())
    }
}

impl<K: Into<String>, V: AsRef<str>> FromIterator<(K, V)> for Values {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::new(pairs.into_iter().map(|(key, text)| (key.into(), Node::from_text(text.as_ref()))).collect())
    }
}
