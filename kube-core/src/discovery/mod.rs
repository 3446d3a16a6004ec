//! Descriptions of kinds, for those that are chosen at run time.

pub mod v2;

use serde::{Deserialize, Serialize};

use crate::{GroupVersionKind, Resource, StaticKind, TypeMeta};

/// Where a kind lives on the server. It is the dynamic type of [`DynamicObject`](crate::DynamicObject).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ApiResource {
    /// The group, which is empty for the core group.
    pub group: String,
    /// The version.
    pub version: String,
    /// The group and version as objects spell them.
    pub api_version: String,
    /// The kind, such as `Deployment`.
    pub kind: String,
    /// The kind's name in URLs, such as `deployments`.
    pub plural: String,
}

impl ApiResource {
    /// Describes the kind of a Rust type.
    pub fn erase<K: Resource>(dt: &K::DynamicType) -> Self {
        Self {
            group: K::group(dt).into_owned(),
            version: K::version(dt).into_owned(),
            api_version: K::api_version(dt).into_owned(),
            kind: K::kind(dt).into_owned(),
            plural: K::plural(dt).into_owned(),
        }
    }

    /// Describes a kind whose plural is known.
    pub fn from_gvk_with_plural(gvk: &GroupVersionKind, plural: &str) -> Self {
        let GroupVersionKind { group, version, kind } = gvk.clone();
        Self { api_version: gvk.api_version(), group, version, kind, plural: plural.to_owned() }
    }

    /// Describes a kind, and guesses its plural by the rules of English. Discovery knows the true one.
    pub fn from_gvk(gvk: &GroupVersionKind) -> Self {
        Self::from_gvk_with_plural(gvk, &guess_plural(&gvk.kind.to_ascii_lowercase()))
    }

    pub(crate) fn type_meta(&self) -> TypeMeta {
        TypeMeta { api_version: self.api_version.clone(), kind: self.kind.clone() }
    }
}

impl StaticKind for ApiResource {
    fn of_type() -> Option<Self> {
        None
    }
}

fn guess_plural(singular: &str) -> String {
    match singular {
        "endpoints" => return singular.to_owned(),
        "nodemetrics" => return "nodes".to_owned(),
        "podmetrics" => return "pods".to_owned(),
        _ => {}
    }
    if ["s", "x", "z", "ch", "sh"].iter().any(|ending| singular.ends_with(ending)) {
        return format!("{singular}es");
    }
    match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ => format!("{singular}s"),
    }
}

/// Whether a kind's objects live in namespaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// They have no namespace.
    Cluster,
    /// Each has a namespace.
    Namespaced,
}

/// What the server can do with a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiCapabilities {
    /// Whether its objects live in namespaces.
    pub scope: Scope,
    /// Its subresources. The `plural` of each is the subresource's own name, such as `status`.
    pub subresources: Vec<(ApiResource, ApiCapabilities)>,
    /// The [`verbs`] it supports.
    pub operations: Vec<String>,
}

impl ApiCapabilities {
    /// Whether the kind supports one of the [`verbs`]. That says nothing of your permission to use it.
    pub fn supports_operation(&self, operation: &str) -> bool {
        self.operations.iter().any(|supported| supported == operation)
    }
}

/// The names of operations, as discovery and RBAC spell them.
pub mod verbs {
    /// Create an object.
    pub const CREATE: &str = "create";
    /// Read one object.
    pub const GET: &str = "get";
    /// Read a collection.
    pub const LIST: &str = "list";
    /// Follow a collection's changes.
    pub const WATCH: &str = "watch";
    /// Delete one object.
    pub const DELETE: &str = "delete";
    /// Delete all that a selector matches.
    pub const DELETE_COLLECTION: &str = "deletecollection";
    /// Replace an object.
    pub const UPDATE: &str = "update";
    /// Change part of an object.
    pub const PATCH: &str = "patch";
}

/// The items of `Resource` that name the kind, for a type that is described by an `ApiResource`.
macro_rules! kind_from_api_resource {
    () => {
        type DynamicType = $crate::ApiResource;
        type Scope = $crate::DynamicResourceScope;

        $crate::discovery::kind_from_api_resource!(kind group version api_version plural);
    };
    ($($field:ident)+) => {$(
        fn $field(dt: &$crate::ApiResource) -> std::borrow::Cow<'_, str> {
            dt.$field.as_str().into()
        }
    )+};
}
pub(crate) use kind_from_api_resource;
