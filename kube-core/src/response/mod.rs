//! The server's account of how a request went.

pub mod reason;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ListMeta, nullable::null_as_default};

/// The outcome of a request that returns no object. It is the body of every API error.
///
/// ```
/// let status = kube_core::Status::failure("the name is taken", "AlreadyExists").with_code(409);
/// assert!(status.is_already_exists() && !status.is_conflict());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Success or failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<StatusSummary>,
    /// The HTTP status code, or 0 if the server gave none.
    #[serde(skip_serializing_if = "is_default")]
    pub code: u16,
    /// An explanation for people.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// A word for programs, such as `NotFound`.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// The object and the fields concerned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<StatusDetails>,
    /// Holds a new continue token when the one in the request has expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<ListMeta>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Whether a request succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StatusSummary {
    /// It did.
    Success,
    /// It did not.
    Failure,
}

/// What a [`Status`] is about. Fields that do not apply are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusDetails {
    /// The object's name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// The object's API group.
    #[serde(skip_serializing_if = "is_default")]
    pub group: String,
    /// The object's kind or, for some errors, its plural.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    /// The object's UID.
    #[serde(skip_serializing_if = "is_default")]
    pub uid: String,
    /// The separate problems, such as each invalid field.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "null_as_default")]
    pub causes: Vec<StatusCause>,
    /// How long to wait before trying again.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after_seconds: u32,
}

/// One problem with a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatusCause {
    /// A word for programs, such as `FieldValueInvalid`.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    /// An explanation for people.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// The path of the field at fault.
    #[serde(skip_serializing_if = "is_default")]
    pub field: String,
}

impl Status {
    /// A success with no details.
    pub fn success() -> Self {
        Self { status: Some(StatusSummary::Success), ..Self::default() }
    }

    /// A failure with no code.
    pub fn failure(message: &str, reason: &str) -> Self {
        let (message, reason) = (message.to_owned(), reason.to_owned());
        Self { status: Some(StatusSummary::Failure), message, reason, ..Self::default() }
    }

    /// Sets the HTTP status code.
    #[must_use]
    pub fn with_code(self, code: u16) -> Self {
        Self { code, ..self }
    }

    /// Sets the details.
    #[must_use]
    pub fn with_details(self, details: StatusDetails) -> Self {
        Self { details: Some(details), ..self }
    }

    /// Boxes it, as errors and watch events hold it.
    pub fn boxed(self) -> Box<Self> {
        Box::new(self)
    }

    /// Whether the server reported success.
    pub fn is_success(&self) -> bool {
        self.status == Some(StatusSummary::Success)
    }

    /// Whether the server reported failure.
    pub fn is_failure(&self) -> bool {
        self.status == Some(StatusSummary::Failure)
    }

    /// Whether the object, or its kind, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.reason == reason::NOT_FOUND || self.code == 404
    }

    /// Whether a write lost a race, or failed a precondition. A name that is taken is not a conflict.
    pub fn is_conflict(&self) -> bool {
        self.reason == reason::CONFLICT || (self.code == 409 && !self.is_already_exists())
    }

    /// Whether another writer came first, so that a write which is planned again may succeed: the object has changed, or
    /// its name was taken. A server-side apply to another manager's field also gets a 409, but no repeat resolves that.
    #[doc(hidden)]
    pub fn is_lost_race(&self) -> bool {
        self.code == 409 && !self.causes().iter().any(|cause| cause.reason == "FieldManagerConflict")
    }

    /// Whether a create found its name taken.
    pub fn is_already_exists(&self) -> bool {
        self.reason == reason::ALREADY_EXISTS
    }

    /// Whether the server refused to allow the request.
    pub fn is_forbidden(&self) -> bool {
        self.reason == reason::FORBIDDEN || self.code == 403
    }

    /// Whether a create was refused because its namespace is being deleted.
    #[doc(hidden)]
    pub fn is_namespace_terminating(&self) -> bool {
        self.causes().iter().any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// The separate problems, such as each invalid field.
    pub fn causes(&self) -> &[StatusCause] {
        self.details.as_ref().map_or(&[], |details| &details.causes)
    }

    /// Whether the object failed validation.
    pub fn is_invalid(&self) -> bool {
        self.reason == reason::INVALID || self.code == 422
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = if self.is_success() { "success" } else { "failure" };
        f.write_str(if self.message.is_empty() { outcome } else { &self.message })?;
        match (self.code, self.reason.as_str()) {
            (0, "") => Ok(()),
            (0, reason) => write!(f, " ({reason})"),
            (code, "") => write!(f, " ({code})"),
            (code, reason) => write!(f, " ({code} {reason})"),
        }
    }
}

impl std::error::Error for Status {}
