//! The paths of kube-rs 5.3, as re-exports of `kube-core`, `kube-client` and `kube-runtime`.
//!
//! It is for moving a program together with the libraries that it uses:
//!
//! ```toml
//! [patch.crates-io]
//! kube = { git = "URL of this repository" }
//! ```
//!
//! A new program should depend on those crates themselves.

#[cfg(feature = "kube-client")]
pub use kube_client::{Api, Client, Config, Discovery, Error, Result, api, client, config, discovery, error};
pub use kube_core as core;
#[cfg(feature = "kube-derive")]
pub use kube_derive::{CustomResource, KubeSchema, Resource};

// A glob, so that the derive macro above can take the place of kube-core's, whose name is the trait's too.
pub use self::traits::*;

mod traits {
    pub use kube_core::{CustomResourceExt, Resource, ResourceExt};
}

#[cfg(feature = "runtime")]
mod finalizer;

/// `kube_runtime`, with a `finalizer()` that keeps kube-rs's contract.
#[cfg(feature = "runtime")]
pub mod runtime {
    pub use kube_runtime::*;

    pub use crate::finalizer::finalizer;

    /// `kube_runtime::finalizer`, with that function.
    pub mod finalizer {
        pub use kube_runtime::finalizer::*;

        pub use crate::finalizer::finalizer;
    }
}

/// The extension traits.
pub mod prelude {
    #[cfg(feature = "kube-client")]
    pub use kube_client::prelude::*;
    pub use kube_core::prelude::*;
    #[cfg(feature = "kube-runtime")]
    pub use kube_runtime::WatchStreamExt as _;
}
