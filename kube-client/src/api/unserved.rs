//! Says what a 404 means when it is the kind that is missing, and not an object.

use super::Api;
use crate::Error;

/// All that a server says about a path that it does not serve: when it lacks the group, and when it lacks the resource.
const BARE_MESSAGES: [&str; 2] = ["404 page not found", "the server could not find the requested resource"];

impl<K> Api<K> {
    /// Rewrites the message of such an error. Its code and reason stay, since programs match on them.
    pub(super) fn name_unserved_kind(&self, error: Error, or_else: &str) -> Error {
        name_kind(error, &self.kind, self.resource_url(), self.namespace(), or_else)
    }
}

fn name_kind(mut error: Error, kind: &str, url: &str, namespace: Option<&str>, or_else: &str) -> Error {
    if let Error::Api(status) = &mut error
        && status.code == 404
        && BARE_MESSAGES.contains(&status.message.as_str())
    {
        // The server answers the same to a path with the wrong scope.
        let other_scope = match namespace {
            Some(_) => "cluster-scoped, and needs `Api::all`",
            None => "namespaced, and needs `Api::namespaced`",
        };
        status.message = format!(
            "the server does not serve the kind {kind} at {url}{or_else}: is its CustomResourceDefinition or API \
                 installed, with this version? Or else the kind is {other_scope}",
        );
    }
    error
}
