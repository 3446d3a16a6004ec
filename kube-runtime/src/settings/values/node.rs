//! The tree that values are read from. Scalars stay text, so that the Rust type decides what `1.10` or `no` is.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use super::Invalid;

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// A whole value of the ConfigMap, which may be a scalar, a list or a document.
    Value(String),
    /// A value under `binaryData` that is not text.
    Binary,
    Null,
    /// A scalar that its document presents as a string.
    Text(String),
    /// A scalar that looks like a number or a boolean, as it was written.
    Literal(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Node {
    pub(super) fn from_text(text: &str) -> Self {
        Self::Value(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    /// `kubectl create configmap --from-file` puts a file under `binaryData` if it is not UTF-8,
    /// and Windows PowerShell writes UTF-16.
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let (pairs, rest) = bytes.as_chunks();
            let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
            text.ok().filter(|_| rest.is_empty())
        };
        let text = match bytes {
            [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
            _ => String::from_utf8(bytes.to_vec()).ok(),
        };
        text.map_or(Self::Binary, |text| Self::from_text(&text))
    }

    /// Parses YAML, of which JSON is a part.
    ///
    /// The parser gives a scalar's text only to a reader that expects a scalar there, so one pass finds the
    /// shape and another fetches the text.
    pub(super) fn from_document(text: &str) -> Result<Self, Invalid> {
        let options = || {
            serde_saphyr::options! {
                with_snippet: false,
                strict_booleans: true,
                non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
            }
        };
        let parse = || {
            let mut node: Self = serde_saphyr::from_str_with_options(text, options())?;
            if !matches!(node, Self::Null) {
                serde_saphyr::with_deserializer_from_str_with_options(text, options(), |document| {
                    Fill(&mut node).deserialize(document)
                })?;
            }
            Ok(node)
        };
        parse().map_err(|error: serde_saphyr::Error| {
            let error = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            Invalid::because(format_args!("is not valid YAML or JSON: {error}"))
        })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shape)
    }
}

/// The first pass, which leaves every `Literal` empty.
struct Shape;

macro_rules! visit_literals {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E: Error>(self, _: $kind) -> Result<Node, E> {
            Ok(Node::Literal(String::new()))
        }
    )*};
}

impl<'de> Visitor<'de> for Shape {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a scalar, a list or a map")
    }

    visit_literals!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E: Error>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

/// The second pass.
struct Fill<'a>(&'a mut Node);

impl<'de> DeserializeSeed<'de> for Fill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0 {
            Node::Literal(text) => String::deserialize(deserializer).map(|written| *text = written),
            Node::List(_) => deserializer.deserialize_seq(self),
            Node::Map(_) => deserializer.deserialize_map(self),
            _ => Node::deserialize(deserializer).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let Node::List(nodes) = self.0 {
            nodes.iter_mut().try_for_each(|node| items.next_element_seed(Fill(node)).map(drop))?;
        }
        items.next_element::<IgnoredAny>().map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Node::Map(nodes) = self.0 else { return Ok(()) };
        while let Some(key) = entries.next_key::<String>()? {
            entries.next_value_seed(Fill(nodes.get_mut(&key).unwrap_or(&mut Node::Null)))?;
        }
        Ok(())
    }
}
