//! The derive macros of `kube-core`. Use them through its `derive` feature.

mod expand;

use proc_macro::TokenStream;

/// Makes a custom resource from the type of its spec.
///
/// It generates a struct named after the kind, with the fields `metadata`, `spec` and, if asked for,
/// `status`. That struct implements `Resource`, `CustomResourceExt`, `HasSpec`, `HasStatus`, `Clone`,
/// `Debug`, `Serialize`, `Deserialize` and `JsonSchema`, and has a constructor `new(name, spec)`.
///
/// | In `#[kube(..)]` | Meaning |
/// | --- | --- |
/// | `group = ".."`, `version = ".."`, `kind = ".."` | Required |
/// | `namespaced` | Objects live in namespaces |
/// | `singular = ".."`, `plural = ".."` | By default the kind in lower case, and its English plural |
/// | `root = "Name"` | The generated struct's name, if not the kind |
/// | `status = "Type"` | Adds the `status` field and subresource |
/// | `scale(spec_replicas_path = "..", status_replicas_path = "..", label_selector_path = "..")` | Adds the scale subresource; also as `scale = "JSON"` |
/// | `printcolumn(name = "..", type_ = "..", json_path = "..", description = "..", format = "..", priority = 1)` | A column of `kubectl get`; also as `printcolumn = "JSON"` |
/// | `shortname = ".."`, `category = ".."` | Other names for kubectl |
/// | `selectable = ".spec.field"` | Allows field selectors on a field |
/// | `served = false`, `storage = false`, `deprecated`, `deprecated = "warning"` | The version's state |
/// | `annotation("key", "value")`, `label("key", "value")` | Metadata of the CRD |
/// | `doc = ".."` | Documents the struct and the schema |
/// | `derive = "Trait"`, `attr = "allow(..)"` | More derives and attributes for the struct |
/// | `schema = "derived"` | The default: the schema comes from the spec's and status's `JsonSchema` |
/// | `schema = "manual"` | You implement `JsonSchema` for the struct |
/// | `schema = "disabled"` | No `JsonSchema` is needed, and the server accepts any fields |
/// | `crates(kube_core = "path")` | Where `kube_core` is, if not at `::kube_core` |
#[proc_macro_derive(CustomResource, attributes(kube))]
pub fn derive_custom_resource(input: TokenStream) -> TokenStream {
    expand::custom_resource(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Implements `Resource` for your own view of another kind.
///
/// The struct needs a field `metadata: ObjectMeta`. `#[resource(inherit = Kind)]` names the type whose
/// group, version, kind and scope it takes. `crates(kube_core = "path")` works as for [`CustomResource`].
#[proc_macro_derive(Resource, attributes(resource))]
pub fn derive_resource(input: TokenStream) -> TokenStream {
    expand::resource(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
