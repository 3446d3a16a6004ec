//! Puts the cause of an undecodable answer inside a `serde_json::Error`, which is what `Error::SerdeError` holds.

use std::{error::Error, io};

use tower::BoxError;

/// An error with the message of `cause`, and with `cause` as its source.
pub(super) fn as_json_error(cause: impl Into<BoxError>) -> serde_json::Error {
    serde_json::Error::io(io::Error::new(io::ErrorKind::InvalidData, Carrier(cause.into())))
}

/// The errors of serde_json and of `io` both give as their source that of the error inside them, and not that error itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Carrier(#[source] Box<dyn Error + Send + Sync>);
