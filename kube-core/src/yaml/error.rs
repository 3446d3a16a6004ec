//! Why a text cannot be read. Each error has a line number, and none quotes a value.

use std::fmt;

use serde::de::{self, Expected, Unexpected};
use serde_saphyr::granit_parser::ScanError;

/// Why a text cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum YamlError {
    #[error("line {}, column {}: {}", .0.marker().line(), .0.marker().col() + 1, .0.info())]
    Syntax(ScanError),
    #[error("line {line}: {error}")]
    Tree { line: usize, error: TreeError },
    #[error("line {line}: {error}")]
    Shape { line: usize, error: serde_path_to_error::Error<ShapeError> },
}

impl YamlError {
    /// Counted from 1.
    pub fn line(&self) -> usize {
        match self {
            Self::Syntax(error) => error.marker().line(),
            Self::Tree { line, .. } | Self::Shape { line, .. } => *line,
        }
    }

    /// The message, for a caller who names the line in another way.
    pub fn without_line(&self) -> String {
        match self {
            Self::Syntax(error) => format!("{} (column {})", error.info(), error.marker().col() + 1),
            Self::Tree { error, .. } => error.to_string(),
            Self::Shape { error, .. } => error.to_string(),
        }
    }
}

/// Why well-formed YAML makes no tree.
#[derive(Debug, thiserror::Error)]
pub enum TreeError {
    #[error("the document, with its aliases expanded, exceeds the limit of {mebibytes} MiB")]
    TooLarge { mebibytes: usize },
    #[error("aliases expand to over the limit of {mebibytes} MiB")]
    TooManyAliases { mebibytes: usize },
    #[error("the key {0:?} is repeated. If another document begins before it, put a line `---` there")]
    RepeatedKey(String),
    #[error("nesting exceeds the limit of {levels} levels")]
    TooDeep { levels: usize },
    #[error("an alias refers to itself")]
    RecursiveAlias,
    #[error("a list or a map ends that never began")]
    UnexpectedEnd,
    #[error("a !!binary value is not base64 of text")]
    InvalidBinary,
    #[error("`<<` needs a map or a list of maps")]
    InvalidMerge,
    #[error("a key is not text")]
    InvalidKey,
}

impl TreeError {
    pub(super) fn at(self, line: usize) -> YamlError {
        YamlError::Tree { line, error: self }
    }
}

/// A value does not fit the type that serde asks for.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ShapeError {
    message: String,
    /// The line of the innermost value that the error passed through.
    pub(super) line: Option<usize>,
}

impl de::Error for ShapeError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), line: None }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Seq => "a list",
            Unexpected::Map => "a map",
            Unexpected::Str(_) => "text",
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) | Unexpected::Float(_) => "a number",
            _ => "something else",
        };
        let expected = expected.to_string();
        let expected = if expected.starts_with("struct ") { "a map" } else { &expected };
        Self::custom(format_args!("expected {expected}, found {found}"))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}"))
    }
}
