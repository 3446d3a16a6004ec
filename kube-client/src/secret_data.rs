//! Keeps a Secret's data out of what the server says about a request.
//!
//! The server may quote the whole stored object, and a webhook or a policy may quote any value in any encoding. The client
//! does not know those values, so it cannot search for them. It keeps what is known to hold none, and drops the rest.

use http::Method;
use kube_core::{
    Status,
    response::{StatusCause, reason},
};

use crate::target::Target;

const WITHHELD: &str = "the rest is withheld, as it may quote a Secret";

/// After the name of a webhook or a policy, these end the server's own words.
const ENDS_OF_ADMISSION: [&str; 3] = ["denied the request", "denied request", "failed calling webhook"];

/// The server's phrases that tell why it has refused, wherever they stand.
const DIAGNOSES: [&str; 14] = [
    "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
    "cannot unmarshal",
    "context deadline exceeded",
    "duplicate field",
    "etcdserver: request is too large",
    "etcdserver: request timed out",
    "field is immutable",
    "illegal base64 data",
    "Required value",
    "strict decoding error",
    "the name of the object",
    "the namespace of the provided object does not match",
    "Too long",
    "unknown field",
];

/// How a request bears on Secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Secrecy {
    None,
    Read,
    Write,
}

impl Secrecy {
    pub(crate) fn of(method: &Method, path: &str) -> Self {
        // A server's address may have a path of its own.
        let path = path.rfind("/api/v1/").map_or(path, |start| &path[start..]);
        let is_secret = path.contains("/secrets")
            && Target::of_path(path)
                .is_some_and(|target| target.group.is_empty() && target.plural == "secrets");
        match (is_secret, method.is_safe()) {
            (false, _) => Self::None,
            (true, true) => Self::Read,
            (true, false) => Self::Write,
        }
    }

    pub(crate) fn clean(self, status: &mut Status) {
        if self == Self::None {
            return;
        }
        // Some webhooks put their whole explanation there.
        if !reason::is_known(&status.reason) {
            status.reason.clear();
        }
        let ends = ENDS_OF_ADMISSION.iter().filter_map(|end| Some(status.message.find(end)? + end.len()));
        let is_of_admission =
            status.message.contains("admission webhook") || status.message.contains("AdmissionPolicy");
        match ends.min().filter(|end| !status.message[..*end].contains(['{', '\\'])) {
            Some(end) => {
                status.message = format!("{} ({WITHHELD})", &status.message[..end]);
                status.details.iter_mut().for_each(|details| details.causes.clear());
            }
            None if is_of_admission || self.may_quote(status.code) => summarize(status),
            None => {}
        }
    }

    /// With other codes the server speaks of users, names, versions and the paths of fields.
    fn may_quote(self, code: u16) -> bool {
        match self {
            Self::None => false,
            Self::Read => code == 500,
            Self::Write => !matches!(code, 401 | 403..=410 | 413 | 415 | 429 | 502..=504),
        }
    }

    /// A policy or a webhook may put anything into a warning.
    pub(crate) fn clean_warning(self, text: &str) -> &str {
        let names_a_field = text.starts_with("unknown field \"") || text.starts_with("duplicate field \"");
        if self == Self::Write && !names_a_field {
            "the server has warned of a write to a Secret; the text is withheld, as it may quote the Secret"
        } else {
            text
        }
    }
}

fn summarize(status: &mut Status) {
    let mut parts = Vec::new();
    for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
        if !quotes_only_metadata(cause) {
            cause.message = diagnoses(&cause.message);
        }
        parts.push(format!("{}: {}", cause.field, cause.message));
    }
    if parts.is_empty() {
        parts.push(diagnoses(&status.message));
    }
    let name = status.details.as_ref().map(|details| &details.name).filter(|name| !name.is_empty());
    let subject = name.map_or("a Secret".to_owned(), |name| format!("the Secret {name:?}"));
    status.message = format!("the request for {subject} failed: {}", parts.join("; "));
}

/// Annotations do not count, as kubectl keeps a copy of the whole object in one.
fn quotes_only_metadata(cause: &StatusCause) -> bool {
    cause.field == "type"
        || cause.field.starts_with("metadata.") && !cause.field.starts_with("metadata.annotations")
}

fn diagnoses(message: &str) -> String {
    let found = Vec::from_iter(DIAGNOSES.into_iter().filter(|phrase| message.contains(phrase)));
    if found.is_empty() { format!("({WITHHELD})") } else { format!("{} ({WITHHELD})", found.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhooks_own_words_go_whatever_field_and_code_it_gives_them() {
        for code in [400, 403, 409, 422] {
            let message = "admission webhook \"a.b.c\" denied the request: hunter22 is weak";
            let mut status = Status::failure(message, "hunter22 is weak").with_code(code);
            let cause = StatusCause {
                field: "hunter22".into(),
                message: "hunter22".into(),
                reason: "hunter22".into(),
            };
            status.details.get_or_insert_default().causes.push(cause);
            Secrecy::of(&Method::PUT, "/k8s/clusters/c-1/api/v1/namespaces/a/secrets/b").clean(&mut status);
            assert!(
                !format!("{status:?}").contains("hunter22") && status.message.contains("a.b.c"),
                "{status:?}"
            );
        }
        assert!(!Secrecy::Write.clean_warning("hunter22 is weak").contains("hunter22"));
        assert_eq!(Secrecy::of(&Method::PUT, "/api/v1/namespaces/secrets/configmaps/secrets"), Secrecy::None);
    }
}
