//! The options of each verb.

mod read;
mod write;

pub use read::{GetParams, ListParams, VersionMatch, WatchParams};
pub use write::{
    DeleteParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy, ValidationDirective,
};

use crate::request_error::Error;

/// Builds the query string of a URL.
///
/// It is spelled as in kube-rs, since programs' mocks compare URIs as text: a `?` even if no parameter follows, and a `&`
/// before each parameter, the first too. Servers skip the empty pair.
#[derive(Default)]
pub(crate) struct Query(String);

impl Query {
    pub(crate) fn set(mut self, key: &str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.0.push('&');
            self.0.push_str(key);
            self.0.push('=');
            self.0.extend(form_urlencoded::byte_serialize(value.to_string().as_bytes()));
        }
        self
    }

    pub(crate) fn flag(self, key: &str, on: bool) -> Self {
        self.set(key, on.then_some("true"))
    }

    /// What follows the `?`.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) fn require(holds: bool, rule: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Validation(rule.to_owned())) }
}
