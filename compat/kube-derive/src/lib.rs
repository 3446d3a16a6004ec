//! The derive macros of `kube-core`, with generated code that finds it at `::kube::core`.

#[doc(inline)]
pub use kube_core_derive::{
    FacadeCustomResource as CustomResource, FacadeKubeSchema as KubeSchema, FacadeResource as Resource,
};
