use std::fmt;

use crate::yaml::YamlError;

/// Why a text holds no valid manifests.
#[derive(Debug)]
pub struct Error {
    /// The document and the line.
    position: Option<(usize, usize)>,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("the text exceeds the limit of {mebibytes} MiB")]
    TooLong { mebibytes: usize },
    #[error("line {line} is neither UTF-8 nor UTF-16 with a byte order mark")]
    Encoding { line: usize },
    #[error("{}", .0.without_line())]
    Yaml(Box<YamlError>),
    #[error("expected an object, which is a map with `apiVersion`, `kind` and `metadata`")]
    NoObject,
    #[error("the object has no `{0}`")]
    Missing(&'static str),
    #[error("`metadata` has no field {0:?}. Is that key misspelt, or indented wrongly?")]
    UnknownMetadata(String),
}

/// A problem within one document.
pub(super) struct Located {
    pub(super) line: usize,
    pub(super) problem: Problem,
}

impl Problem {
    pub(super) fn at(self, line: usize) -> Located {
        Located { line, problem: self }
    }
}

impl From<YamlError> for Located {
    fn from(error: YamlError) -> Self {
        Self { line: error.line(), problem: Problem::Yaml(Box::new(error)) }
    }
}

impl Error {
    pub(super) fn of_text(problem: Problem) -> Self {
        Self { position: None, problem }
    }

    pub(super) fn at(document: usize, line: usize, problem: Problem) -> Self {
        Self { position: Some((document, line)), problem }
    }

    /// The number of the document, from 1. Empty documents count. `None` if the text was refused as a whole.
    pub fn document(&self) -> Option<usize> {
        self.position.map(|(document, _)| document)
    }

    /// The line in the whole text, from 1. `None` if the text was refused as a whole.
    pub fn line(&self) -> Option<usize> {
        self.position.map(|(_, line)| line)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((document, line)) = self.position {
            write!(f, "document {document}, line {line}: ")?;
        }
        self.problem.fmt(f)
    }
}

impl std::error::Error for Error {}
