//! What a request writes to.

use http::{Method, Request};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

/// Subresources that store nothing in their object, whatever the method.
const STORING_NOTHING: [&str; 6] = ["attach", "exec", "log", "portforward", "proxy", "token"];

/// The parts of a path to a collection, an object or a subresource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// Empty for the core group.
    pub group: String,
    /// The version within the group.
    pub version: String,
    /// The kind's name in URLs.
    pub plural: String,
    /// `None` for a cluster-scoped kind, or for all namespaces.
    pub namespace: Option<String>,
    /// `None` for a collection.
    pub name: Option<String>,
    /// Such as `status`.
    pub subresource: Option<String>,
}

impl Target {
    /// `None` if the path is not that of a resource.
    pub fn of_path(path: &str) -> Option<Self> {
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] if group.is_empty() => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let decode = |segment: &str| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let mut rest = rest.iter().copied().map(decode);
        Some(Self {
            group: decode(group),
            version: decode(version),
            namespace: namespace.map(decode),
            plural: rest.next()?,
            name: rest.next(),
            subresource: rest.next(),
        })
    }

    /// Whether it is in one of the two APIs for Events.
    pub fn is_of_events(&self) -> bool {
        self.plural == "events" && ["", "events.k8s.io"].contains(&self.group.as_str())
    }
}

/// What a write does to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// It adds an object to a collection.
    Create,
    /// It replaces or patches an object, or posts to its subresource.
    Update,
    /// It deletes an object, or a collection.
    Delete,
}

/// A request that may change what a server stores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// What it does.
    pub verb: Verb,
    /// For a create, the name is the one in the body, if that has one.
    pub target: Target,
}

/// What is needed of the body of a create or a delete.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestBody {
    metadata: Named,
    dry_run: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Named {
    name: Option<String>,
}

impl Write {
    /// `None` for a request that stores nothing, such as a dry run.
    pub(crate) fn of(request: &Request<Vec<u8>>) -> Option<Self> {
        let query = request.uri().query().unwrap_or_default();
        if request.method().is_safe() || query.split('&').any(|pair| pair.starts_with("dryRun=")) {
            return None;
        }
        let mut target = Target::of_path(request.uri().path())?;
        if target.subresource.as_deref().is_some_and(|name| STORING_NOTHING.contains(&name)) {
            return None;
        }
        let body = || serde_json::from_slice::<RequestBody>(request.body()).unwrap_or_default();
        let verb = match *request.method() {
            Method::DELETE if !body().dry_run.is_empty() => return None,
            Method::DELETE => Verb::Delete,
            Method::POST if target.name.is_none() => {
                target.name = body().metadata.name.filter(|name| !name.is_empty());
                Verb::Create
            }
            _ => Verb::Update,
        };
        Some(Self { verb, target })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(method: &str, uri: &str, body: &str) -> Option<String> {
        let request = Request::builder().method(method).uri(uri).body(body.into()).unwrap();
        let Write { verb, target } = Write::of(&request)?;
        let [namespace, name, subresource] =
            [target.namespace, target.name, target.subresource].map(|part| part.unwrap_or("-".into()));
        Some(format!("{verb:?} {}/{} {namespace} {name} {subresource}", target.group, target.plural))
    }

    #[test]
    fn a_write_names_its_object() {
        let named = r#"{"metadata":{"name":"a"}}"#;
        for (method, uri, body, expected) in [
            ("POST", "/api/v1/namespaces/shop/pods", named, "Create /pods shop a -"),
            ("POST", "/api/v1/namespaces/shop/pods", "{}", "Create /pods shop - -"),
            ("POST", "/api/v1/namespaces", named, "Create /namespaces - a -"),
            ("POST", "/api/v1/namespaces/shop/pods/a/eviction", "{}", "Update /pods shop a eviction"),
            ("PUT", "/api/v1/namespaces/shop/finalize", "", "Update /namespaces - shop finalize"),
            ("PATCH", "/apis/x.io/v1/roles/a%20b/status?force=true", "", "Update x.io/roles - a b status"),
            ("DELETE", "/api/v1/namespaces/shop", "", "Delete /namespaces - shop -"),
            ("DELETE", "/api/v1/namespaces/shop/pods", "{}", "Delete /pods shop - -"),
        ] {
            assert_eq!(describe(method, uri, body).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_request_that_stores_nothing_is_no_write() {
        for (method, uri, body) in [
            ("GET", "/api/v1/nodes/a", ""),
            ("PATCH", "/api/v1/nodes/a?dryRun=All", ""),
            ("DELETE", "/api/v1/nodes/a", r#"{"dryRun":["All"]}"#),
            ("POST", "/api/v1/nodes/a/proxy/run", ""),
            ("POST", "/api/v1", ""),
            ("POST", "/logs", ""),
        ] {
            assert_eq!(describe(method, uri, body), None);
        }
    }
}
