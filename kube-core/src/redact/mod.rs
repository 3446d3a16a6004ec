//! Says why JSON does not fit a type without quoting it, since it may be a Secret. Shared with the other crates.

mod path;

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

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

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.cause),
            path => write!(f, "field {path}: {}", self.cause),
        }
    }
}

/// Reads a `T` from the JSON of `value`. It goes by way of text, so that a program compiles one parser for each type.
pub fn from_value<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, Mismatch> {
    from_str(&serde_json::to_string(value).map_err(|error| Mismatch::at_root(&error))?)
}

pub fn from_slice<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Mismatch> {
    from_str(as_text(json)?)
}

/// Checking the whole at once is faster than serde_json's check of each string.
pub fn as_text(json: &[u8]) -> Result<&str, Mismatch> {
    str::from_utf8(json).map_err(|_| Mismatch { path: String::new(), cause: "it is not UTF-8".into() })
}

fn from_str<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Mismatch> {
    serde_json::from_str(json).map_err(|error| {
        let fails_within = |end| serde_json::from_str::<T>(&json[..end]).is_err_and(|error| error.is_data());
        Mismatch { path: path::of_error(json, &error, &fails_within), cause: describe(&error) }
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
