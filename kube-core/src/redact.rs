//! Says why JSON does not fit a type without quoting it, since it may be a Secret. Shared with the other crates.

use std::fmt;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// Where and why a value did not fit.
#[derive(Clone, Debug)]
pub struct Mismatch {
    /// The path of the field, or empty for the value as a whole.
    pub path: String,
    /// The cause, free of the input's values.
    pub cause: String,
}

impl Mismatch {
    /// A mismatch that belongs to no field.
    pub fn at_root(error: &serde_json::Error) -> Self {
        Self { path: String::new(), cause: describe(error) }
    }
}

impl From<serde_path_to_error::Error<serde_json::Error>> for Mismatch {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let path = if error.path().iter().len() == 0 { String::new() } else { error.path().to_string() };
        Self { path, cause: describe(error.inner()) }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.cause),
            path => write!(f, "field {path}: {}", self.cause),
        }
    }
}

pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, Mismatch> {
    // Tracking the path costs an allocation for every key, so only a failure pays for it.
    T::deserialize(value).or_else(|_| Ok(serde_path_to_error::deserialize(value)?))
}

pub fn from_slice<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Mismatch> {
    serde_json::from_slice(json).map_err(|error| {
        let tracked =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        // The second pass does not look at what follows the value.
        tracked.map_or_else(Mismatch::from, |_| Mismatch::at_root(&error))
    })
}

/// Keeps only those parts of serde's messages that come from the type. Any other message may quote the input.
fn describe(error: &serde_json::Error) -> String {
    const FROM_THE_TYPE: [&str; 4] =
        ["missing field `", "duplicate field `", "invalid length ", "data did not match any variant of "];
    const QUOTING: [&str; 4] = ["invalid type", "invalid value", "unknown variant", "unknown field"];
    const FOUND: [&str; 7] = ["string", "integer", "floating point", "boolean", "null", "map", "sequence"];

    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = message.strip_suffix(&position).unwrap_or(&message);
    if !error.is_data() || FROM_THE_TYPE.iter().any(|start| message.starts_with(start)) {
        return message.to_owned();
    }
    let Some((start, rest)) = QUOTING.iter().find_map(|start| Some((start, message.strip_prefix(start)?)))
    else {
        return "the value is not valid for its type".to_owned();
    };
    let found = rest.strip_prefix(": ").and_then(|rest| FOUND.iter().find(|found| rest.starts_with(**found)));
    let mut cause = found.map_or_else(|| (*start).to_owned(), |found| format!("{start}: {found}"));
    // Without an expectation of its own, the message could only offer one that the input imitates.
    let expects_nothing = rest.ends_with("there are no variants") || rest.ends_with("there are no fields");
    if let Some(at) = rest.rfind(", expected ").filter(|_| !expects_nothing) {
        cause.push_str(&rest[at..]);
    }
    cause
}
