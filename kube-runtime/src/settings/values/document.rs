//! Parses YAML, of which JSON is a part, into a [`Node`].
//!
//! serde-saphyr does not fill the settings' type directly, because values inside a document follow our rules: `30s`
//! is a `Duration`, `010` is ambiguous, and an empty field has its default. It has no option that hands over an
//! untyped number as it was written, so we take the text of `1.10` from its span in the source.

use std::{collections::BTreeMap, fmt, panic::resume_unwind, thread};

use serde::{
    Deserialize, Deserializer,
    de::{
        DeserializeOwned, Error, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use super::{Invalid, node::Node};

/// The parser allows 64 levels of nesting, and in a debug build takes 40 kB of stack for each. That would overflow the
/// 2 MiB of a tokio thread and abort the program, so a document is parsed on a thread with this much.
const PARSER_STACK_BYTES: usize = 8 << 20;

pub(super) fn parse(source: &str) -> Result<Node, Invalid> {
    let root = thread::scope(|scope| {
        let parser = thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, || from_yaml(source))
            .map_err(|error| {
                Invalid::because(format_args!("cannot be parsed, as no thread starts: {error}"))
            })?;
        parser.join().unwrap_or_else(|panic| resume_unwind(panic))
    })?;
    to_node(root, source)
}

/// Parses one scalar in single or double quotes.
pub(super) fn unquote(quoted: &str) -> Result<Node, Invalid> {
    from_yaml(quoted).map(Node::Text)
}

fn from_yaml<T: DeserializeOwned>(source: &str) -> Result<T, Invalid> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
    };
    serde_saphyr::from_str_with_options(source, options).map_err(|error| {
        let error = error.render_with_formatter(&UserMessageFormatter);
        Invalid::because(format_args!("is not valid YAML or JSON: {error}"))
    })
}

enum Yaml {
    Null,
    String(String),
    NumberOrBoolean,
    List(Vec<Spanned<Yaml>>),
    Map(BTreeMap<String, Spanned<Yaml>>),
}

fn to_node(yaml: Spanned<Yaml>, source: &str) -> Result<Node, Invalid> {
    Ok(match yaml.value {
        Yaml::Null => Node::Null,
        Yaml::String(text) => Node::Text(text),
        Yaml::NumberOrBoolean => {
            let text = spelling(yaml.defined.span(), source);
            Node::Literal(
                text.ok_or_else(|| Invalid::because("has a scalar that cannot be located"))?.to_owned(),
            )
        }
        Yaml::List(items) => {
            let items = items.into_iter().map(|item| to_node(item, source));
            Node::List(items.collect::<Result<_, _>>()?)
        }
        Yaml::Map(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Ok((key, to_node(value, source)?)));
            Node::Map(entries.collect::<Result<_, Invalid>>()?)
        }
    })
}

fn spelling(span: serde_saphyr::Span, source: &str) -> Option<&str> {
    let start = usize::try_from(span.byte_offset()?).ok()?;
    let length = usize::try_from(span.byte_len()?).ok()?;
    let written = source.get(start..)?.get(..length)?;
    // A tag makes a number of a quoted scalar, as in `!!int "3"`.
    Some(written.trim().trim_matches(['"', '\'']))
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

macro_rules! visit_numbers_and_booleans {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E: Error>(self, _: $kind) -> Result<Yaml, E> {
            Ok(Yaml::NumberOrBoolean)
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a scalar, a list or a map")
    }

    visit_numbers_and_booleans!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E: Error>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Yaml, E> {
        Ok(Yaml::String(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Yaml, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Yaml, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(entries)).map(Yaml::Map)
    }
}
