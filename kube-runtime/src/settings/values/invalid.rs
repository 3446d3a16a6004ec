use std::fmt::{self, Write};

/// Why a ConfigMap's data is not valid settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    place: Place,
    cause: String,
}

impl Invalid {
    /// The value of `key` is wrong, for the reason `cause`.
    pub fn new(key: &str, cause: impl fmt::Display) -> Self {
        Self::because(cause).within(Step::Key(key))
    }

    /// An error whose place is filled in as it is returned.
    pub(in crate::settings) fn because(cause: impl fmt::Display) -> Self {
        Self { place: Place::default(), cause: cause.to_string() }
    }

    pub(super) fn within(mut self, step: Step<'_>) -> Self {
        self.place.prepend(step);
        self
    }

    /// The ConfigMap's key, unless the data is wrong as a whole.
    pub fn key(&self) -> Option<&str> {
        self.place.key()
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.key().is_some() {
            write!(f, "key {}: ", self.place)?;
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
        Self::new(field, "is missing")
    }
}

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// A key of the ConfigMap, and the way to a field inside its value. Innermost step first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Place(Vec<String>);

impl Place {
    pub(super) fn prepend(&mut self, step: Step<'_>) {
        self.0.push(match step {
            Step::Key(key) => key.to_owned(),
            Step::Index(index) => format!("[{index}]"),
        });
    }

    pub(super) fn key(&self) -> Option<&str> {
        self.0.last().map(String::as_str)
    }

    pub(super) fn is_whole_key(&self) -> bool {
        self.0.len() == 1
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().rev().enumerate() {
            match depth {
                0 => {}
                1 => f.write_str(" at ")?,
                _ if step.starts_with('[') => {}
                _ => f.write_char('.')?,
            }
            f.write_str(step)?;
        }
        Ok(())
    }
}
