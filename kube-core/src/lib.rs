//! Kubernetes types and request builders, with no I/O.
//!
//! [`Resource`] says where a kind lives on the API server, [`Request`] builds the HTTP request for each
//! verb, and [`ObjectList`], [`WatchEvent`] and [`Status`] are what comes back. `kube-client` sends the requests.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_core::{Request, Resource, params::ListParams};
//!
//! let pods = Request::new(Pod::url_path(&(), Some("shop")));
//! let request = pods.list_metadata(&ListParams::default().limit(50))?;
//! assert_eq!(request.uri(), "/api/v1/namespaces/shop/pods?&limit=50");
//! # Ok::<(), kube_core::request::Error>(())
//! ```
//!
//! | You want | Use |
//! | --- | --- |
//! | Names, labels and owners, without the rest | [`PartialObjectMeta`] |
//! | A kind that is chosen at run time | [`DynamicObject`] and [`ApiResource`] |
//! | The objects of a YAML or JSON file | [`manifest`] |
//! | To know whether an object is ready, or to say so | [`readiness`], [`conditions`] |
//! | A kind of your own | [`crd`] |
//! | Rules that the server checks for it | [`cel`] |
//! | The messages of webhooks | [`admission`], [`conversion`] |
//! | A label selector that is built from data | [`Selector`] |
//! | To get past objects that do not fit their type | [`DeserializeGuard`] |
//!
//! # Features
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `schema` | `JsonSchema` for k8s-openapi's types, so that your specs can hold them, and the module `schema` |
//! | `derive` | That, `#[derive(CustomResource)]`, `#[derive(KubeSchema)]` and `#[derive(Resource)]` |
//!
//! A program must also depend on `k8s-openapi` itself, with one of its version features, such as `v1_34`.

#[cfg(feature = "derive")]
#[doc(hidden)]
#[path = "derive_support.rs"]
pub mod __private;
pub mod admission;
mod attach;
pub mod cel;
pub mod conditions;
pub mod conversion;
pub mod crd;
pub mod discovery;
pub mod duration;
pub mod dynamic;
#[doc(hidden)]
pub mod edit;
pub mod error_boundary;
pub mod error_chain;
pub mod finalizers;
pub mod gvk;
pub mod labels;
pub mod manifest;
pub mod metadata;
mod nullable;
pub mod object;
pub mod owner_ref;
pub mod params;
mod path;
pub mod readiness;
#[doc(hidden)]
pub mod redact;
pub mod request;
mod request_error;
mod resource;
pub mod response;
#[cfg(feature = "schema")]
pub mod schema;
pub mod subresource;
mod type_meta;
pub mod util;
mod version;
pub mod watch;
#[doc(hidden)]
pub mod yaml;

pub use cel::{ListMerge, MapMerge, Message, Reason, Rule, StructMerge};
pub use crd::CustomResourceExt;
pub use discovery::ApiResource;
pub use duration::Duration;
pub use dynamic::DynamicObject;
pub use error_boundary::DeserializeGuard;
pub use finalizers::FinalizerExt;
pub use gvk::{GroupVersion, GroupVersionKind, GroupVersionResource};
pub use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope, ResourceScope, SubResourceScope};
#[cfg(feature = "derive")]
pub use kube_core_derive::{CustomResource, KubeSchema, Resource};
pub use labels::{Expression, ParseExpressionError, Selector, SelectorExt};
pub use metadata::{ListMeta, ObjectMeta, PartialObjectMeta, PartialObjectMetaExt};
pub use object::{NotUsed, Object, ObjectList};
pub use owner_ref::{AlreadyOwnedError, OwnerRefExt};
pub use request::Request;
pub use resource::{DynamicResourceScope, NamespaceScope, Resource, ResourceExt, StaticKind};
pub use response::Status;
pub use type_meta::TypeMeta;
pub use version::Version;
pub use watch::WatchEvent;

/// The name that [`Status`] had in earlier versions of kube-rs.
pub type ErrorResponse = Status;

/// The extension traits, for a glob import.
pub mod prelude {
    pub use crate::{
        CustomResourceExt as _, PartialObjectMetaExt as _, Resource as _, ResourceExt as _, SelectorExt as _,
    };
}
