//! The two ways in which a request ends.

use std::fmt::Display;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use serde::Serialize;

use crate::response::{text, typed};

const MAX_MESSAGE_BYTES: usize = 2048;

/// A message may quote the request, and goes to the log.
pub(in crate::webhook) fn abridged(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::webhook) enum Outcome {
    Allowed,
    Patched,
    Denied,
    Converted,
    /// The program's code returned an error, panicked or ran out of time.
    Failed,
    /// The request did not reach the program's code.
    Refused,
    /// The caller did not wait for the answer.
    Abandoned,
}

impl Outcome {
    #[cfg(feature = "prometheus")]
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Patched => "patched",
            Self::Denied => "denied",
            Self::Converted => "converted",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Abandoned => "abandoned",
        }
    }
}

/// A review with its response.
pub(in crate::webhook) struct Answer {
    pub(super) outcome: Outcome,
    pub(super) json: Bytes,
}

impl Answer {
    pub(in crate::webhook) fn new(outcome: Outcome, review: &impl Serialize) -> Result<Self, Refusal> {
        Ok(Self { outcome, json: serde_json::to_vec(review).map_err(Refusal::failure)?.into() })
    }

    pub(super) fn into_response(self) -> Response<Bytes> {
        typed(StatusCode::OK, "application/json", self.json)
    }
}

/// An HTTP error. To the API server it is a failed call, to which the hook's failure policy applies.
pub(in crate::webhook) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) message: String,
}

impl Refusal {
    pub(in crate::webhook) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: abridged(&message.into()).to_owned() }
    }

    pub(in crate::webhook) fn malformed(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The API server passes the text of a 500 on to the user. For a 504 it has a text of its own.
    pub(in crate::webhook) fn failure(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
    }

    pub(super) fn outcome(&self) -> Outcome {
        if self.status.is_server_error() { Outcome::Failed } else { Outcome::Refused }
    }

    pub(super) fn into_response(self) -> Response<Bytes> {
        let mut response = text(self.status, self.message + "\n");
        let (name, value) = match self.status {
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "POST"),
            // The API server then tries again, while its timeout lasts.
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
