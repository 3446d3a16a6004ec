//! What a request is, as far as the check cares.

use std::fmt;

use bytes::Bytes;
use http::{Method, Request};
use kube_client::client::{Body, writes::Target};

use super::payload::Payload;

/// Groups whose objects say nothing of an operator's result, or are not stored at all.
const IGNORED_GROUPS: [&str; 5] = [
    "apiextensions.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "coordination.k8s.io",
    "events.k8s.io",
];

/// A resource in one of the check's clusters, whatever its version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Resource {
    pub(super) cluster: usize,
    pub(super) group: String,
    pub(super) plural: String,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if self.cluster > 0 {
            write!(f, "@{}", self.cluster)?;
        }
        Ok(())
    }
}

/// What tells a write from others in every run. An object's name would not, since it may be generated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WriteKind {
    pub(super) method: String,
    pub(super) resource: Resource,
    pub(super) subresource: Option<String>,
}

impl fmt::Display for WriteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.method, self.resource)?;
        self.subresource.iter().try_for_each(|subresource| write!(f, "/{subresource}"))
    }
}

/// Likewise for a read that is no watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReadKind {
    pub(super) resource: Resource,
    pub(super) is_list: bool,
}

impl fmt::Display for ReadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", if self.is_list { "LIST" } else { "GET" }, self.resource)
    }
}

/// A request to a resource.
pub(super) struct Call {
    pub(super) resource: Resource,
    /// For a create, the name is the body's, or else its `generateName`.
    pub(super) target: Target,
    pub(super) method: Method,
    /// Whether it is a write that names a resourceVersion, and so can meet a conflict.
    pub(super) is_guarded: bool,
    query: Vec<(String, String)>,
}

impl Call {
    /// Gives `None` for a path such as `/version`, and in any case the request back.
    pub(super) async fn of(cluster: usize, request: Request<Body>) -> (Option<Self>, Request<Body>) {
        let Some(mut target) = Target::of_path(request.uri().path()) else { return (None, request) };
        let bytes = match request.body().try_clone() {
            Some(body) => body.collect_bytes().await.unwrap_or_default(),
            None => Bytes::new(),
        };
        let payload = Payload::read(request.method(), &bytes);
        if request.method() == Method::POST && target.name.is_none() {
            target.name = payload.name;
        }
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let call = Self {
            resource: Resource { cluster, group: target.group.clone(), plural: target.plural.clone() },
            target,
            method: request.method().clone(),
            is_guarded: payload.names_a_version,
            query: query.into_owned().collect(),
        };
        (Some(call), request)
    }

    fn query(&self, key: &str) -> Option<&str> {
        self.query.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub(super) fn is_ignored(&self, ignored_resources: &[String]) -> bool {
        let Resource { group, plural, .. } = &self.resource;
        IGNORED_GROUPS.contains(&group.as_str())
            || group.is_empty() && plural == "events"
            || ignored_resources.iter().any(|it| it == plural || *it == format!("{plural}.{group}"))
    }

    pub(super) fn is_write(&self) -> bool {
        !self.method.is_safe() && self.query("dryRun").is_none()
    }

    pub(super) fn is_of_leases(&self) -> bool {
        self.resource.group == "coordination.k8s.io"
    }

    /// The namespace that the request is in or, for a Namespace itself, is about.
    pub(super) fn namespace(&self) -> Option<&str> {
        let is_of_namespaces = self.resource.group.is_empty() && self.resource.plural == "namespaces";
        if is_of_namespaces { self.target.name.as_deref() } else { self.target.namespace.as_deref() }
    }

    pub(super) fn is_watch(&self) -> bool {
        matches!(self.query("watch"), Some("true" | "True" | "1"))
    }

    /// Whether this is a watch that goes on from a resourceVersion, and so can find it expired.
    pub(super) fn resumes(&self) -> bool {
        self.is_watch()
            && self.query("sendInitialEvents") != Some("true")
            && !matches!(self.query("resourceVersion"), None | Some("" | "0"))
    }

    pub(super) fn write_kind(&self) -> WriteKind {
        WriteKind {
            method: self.method.to_string(),
            resource: self.resource.clone(),
            subresource: self.target.subresource.clone(),
        }
    }

    pub(super) fn read_kind(&self) -> ReadKind {
        ReadKind { resource: self.resource.clone(), is_list: self.target.name.is_none() }
    }

    /// The path of the group's version, such as `/apis/apps/v1`.
    pub(super) fn version_path(&self) -> String {
        match &*self.target.group {
            "" => format!("/api/{}", self.target.version),
            group => format!("/apis/{group}/{}", self.target.version),
        }
    }

    pub(super) fn collection_path(&self) -> String {
        let namespace = self.target.namespace.as_ref().map(|name| format!("/namespaces/{name}"));
        format!("{}{}/{}", self.version_path(), namespace.unwrap_or_default(), self.target.plural)
    }

    /// `None` for a collection.
    pub(super) fn object_path(&self) -> Option<String> {
        Some(object_path(&self.collection_path(), self.target.name.as_ref()?))
    }
}

/// Such as `PATCH databases/shop/status`.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Target { plural, name, subresource, .. } = &self.target;
        write!(f, "{} {plural}", self.method)?;
        name.iter().chain(subresource).try_for_each(|part| write!(f, "/{part}"))
    }
}

pub(super) fn object_path(collection: &str, name: &str) -> String {
    // A role's name may hold almost any character.
    format!(
        "{collection}/{}",
        percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
    )
}
