//! The options of each verb.

mod read;
mod write;

pub use read::{GetParams, ListParams, VersionMatch, WatchParams};
pub use write::{
    DeleteParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy, ValidationDirective,
};

use crate::request_error::Error;

/// Builds the query string of a URL.
#[derive(Default)]
pub(crate) struct Query(String);

impl Query {
    pub(crate) fn set(mut self, key: &str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.0.push(if self.0.is_empty() { '?' } else { '&' });
            self.0.push_str(key);
            self.0.push('=');
            self.0.extend(form_urlencoded::byte_serialize(value.to_string().as_bytes()));
        }
        self
    }

    pub(crate) fn flag(self, key: &str, on: bool) -> Self {
        self.set(key, on.then_some("true"))
    }

    /// The query with its leading `?`, or nothing.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

pub(crate) fn require(holds: bool, rule: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Validation(rule.to_owned())) }
}
