use std::fmt;

use super::path::{Path, Segment};

const MISSING: &str = "is missing";

/// Why a ConfigMap's data is not valid settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    path: Path,
    cause: String,
}

impl Invalid {
    /// The value of `key` is wrong, for the reason `cause`.
    pub fn new(key: &str, cause: impl fmt::Display) -> Self {
        Self::because(cause).within(Segment::Key(key))
    }

    /// An error whose path is filled in as it is returned.
    pub(in crate::settings) fn because(cause: impl fmt::Display) -> Self {
        Self { path: Path::default(), cause: cause.to_string() }
    }

    pub(super) fn within(mut self, segment: Segment<'_>) -> Self {
        self.path.prepend(segment);
        self
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The path of the field, if this is serde's error for a missing one.
    pub(super) fn missing_path(&self) -> Option<&Path> {
        (self.cause == MISSING).then_some(&self.path)
    }

    /// The ConfigMap's key, unless the data is wrong as a whole.
    pub fn key(&self) -> Option<&str> {
        self.path.key()
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.key().is_some() {
            write!(f, "key {}: ", self.path)?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Invalid {}

impl serde::de::Error for Invalid {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::because(message)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(field, MISSING)
    }
}
