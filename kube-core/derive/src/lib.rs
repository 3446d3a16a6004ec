//! The derive macros of `kube-core`. Use them through its `derive` feature.

mod expand;

use proc_macro::TokenStream;
use syn::{Path, parse_quote};

type Expansion = fn(proc_macro2::TokenStream, Path) -> syn::Result<proc_macro2::TokenStream>;

/// `default_core` is where generated code finds `kube_core`, unless the item says otherwise.
fn run(expand: Expansion, input: TokenStream, default_core: Path) -> TokenStream {
    expand(input.into(), default_core).unwrap_or_else(syn::Error::into_compile_error).into()
}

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
/// | `no_spec` | The spec's fields stand at the top of the object, as a ConfigMap's do. The struct still holds them as `spec` |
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
/// | `validation = RULE` | A rule for the whole object, as in [`KubeSchema`]. It can read `self.metadata.name` |
/// | `crates(kube_core = "path")` | Where `kube_core` is, if not at `::kube_core` |
///
#[doc = include_str!("schema.md")]
#[proc_macro_derive(CustomResource, attributes(kube))]
pub fn derive_custom_resource(input: TokenStream) -> TokenStream {
    run(expand::custom_resource, input, parse_quote!(::kube_core))
}

/// Implements `JsonSchema`, as schemars' derive does, with rules that the API server checks.
///
/// Use it in place of `#[derive(JsonSchema)]`. The attributes of serde and schemars keep their meaning.
///
/// | In `#[x_kube(..)]` | On | Meaning |
/// | --- | --- | --- |
/// | `validation = RULE` | A type or a field | A CEL rule: `"self > 0"`, `("self > 0", "message")`, or an expression of the type `Rule`. It may be repeated |
/// | `merge_strategy = STRATEGY` | A type or a field | How server-side apply merges it: a `ListMerge`, a `MapMerge` or a `StructMerge` |
/// | `immutable` | A field | No update may change it, set it or unset it |
/// | `crates(kube_core = "path")` | A type | As for [`CustomResource`] |
///
/// The names of `kube_core::cel` need no import in these expressions. Rules use the fields' JSON names. The server
/// cannot compare free-form JSON, or an enum whose variants have different JSON types, so `crd()` panics if such a field is
/// `immutable`.
///
/// ```text
/// #[derive(KubeSchema, Deserialize, Serialize)]
/// #[x_kube(validation = ("self.min <= self.max", "min exceeds max"))]
/// struct PoolSpec {
///     min: u32,
///     max: u32,
///     #[x_kube(immutable)]
///     zone: Option<String>,
/// }
/// ```
///
#[doc = include_str!("rules.md")]
#[proc_macro_derive(KubeSchema, attributes(x_kube, schemars, serde, validate, garde))]
pub fn derive_kube_schema(input: TokenStream) -> TokenStream {
    run(expand::kube_schema, input, parse_quote!(::kube_core))
}

/// Removes the copy of an item that [`KubeSchema`] has made for schemars.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn discard(_: TokenStream, _: TokenStream) -> TokenStream {
    TokenStream::new()
}

/// Implements `Resource` for your own view of another kind.
///
/// The struct needs a field `metadata: ObjectMeta`. `#[resource(inherit = Kind)]` names the type whose
/// group, version, kind and scope it takes. `crates(kube_core = "path")` works as for [`CustomResource`].
#[proc_macro_derive(Resource, attributes(resource))]
pub fn derive_resource(input: TokenStream) -> TokenStream {
    run(expand::resource, input, parse_quote!(::kube_core))
}

/// `kube_core::CustomResource` for a crate that depends on `kube` alone.
#[proc_macro_derive(FacadeCustomResource, attributes(kube))]
pub fn derive_facade_custom_resource(input: TokenStream) -> TokenStream {
    run(expand::custom_resource, input, parse_quote!(::kube::core))
}

/// `kube_core::KubeSchema` for a crate that depends on `kube` alone.
#[proc_macro_derive(FacadeKubeSchema, attributes(x_kube, schemars, serde, validate, garde))]
pub fn derive_facade_kube_schema(input: TokenStream) -> TokenStream {
    run(expand::kube_schema, input, parse_quote!(::kube::core))
}

/// `kube_core::Resource` for a crate that depends on `kube` alone.
#[proc_macro_derive(FacadeResource, attributes(resource))]
pub fn derive_facade_resource(input: TokenStream) -> TokenStream {
    run(expand::resource, input, parse_quote!(::kube::core))
}
