//! A Kubernetes client with a tuned path for object metadata.
//!
//! A [`Config`] says how to reach a cluster, a [`Client`] holds the connections to it, and an [`Api`] reads and
//! writes the objects of one kind. [`Discovery`] finds the kinds that a server has.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_client::{Api, Client, ResourceExt};
//!
//! # async fn example() -> kube_client::Result<()> {
//! let pods: Api<Pod> = Api::default_namespaced(Client::try_default().await?);
//! for pod in pods.list_metadata(&Default::default()).await? {
//!     println!("{} {:?}", pod.name_any(), pod.labels());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! | You want | Use |
//! | --- | --- |
//! | Metadata alone, as gzipped protobuf | [`Api::metadata`], with [`Api::without_managed_fields`] |
//! | A collection of any size | [`Api::list_stream`] |
//! | A kind by its name | [`Discovery::resolve_name`], then an `Api` of [`api::DynamicObject`] |
//! | Other timeouts or limits, or a rate limit | The fields of [`Config`] |
//! | A tower layer, or a mock | [`client::ClientBuilder`], or [`Client::new`] |
//! | A watch that resumes, a cache or a controller | The `kube-runtime` crate |
//!
//! Requests need a tokio runtime. TLS is built in, with no provider to install. A program must also depend on
//! `k8s-openapi` itself, with one of its version features, such as `v1_34`.
//!
//! # Features
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `ws` | `Api::exec`, `exec_output`, `attach`, `portforward` and `portforward_listener`, and `Client::connect` |
//! | `oidc` | The refresh of tokens from a kubeconfig's `auth-provider: oidc` |
//! | `aws-lc-rs` | That cryptography in place of *ring*'s, with P-521 and ECDSA with SHA-512 |

// The modules form layers. Each imports only from the lines before its own, and from `error`:
//
//   1. body, crypto, entries, single_flight, target, text, url
//   2. dispatch, pem, retry, secret_data, stats
//   3. auth, decode
//   4. config
//   5. transport
//   6. client
//   7. api, discovery
//   8. session, whose items `api` and `client` re-export
pub mod api;
mod auth;
mod body;
pub mod client;
pub mod config;
#[doc(hidden)]
pub mod crypto;
mod decode;
pub mod discovery;
mod dispatch;
mod entries;
pub mod error;
#[doc(hidden)]
pub mod pem;
mod retry;
mod secret_data;
#[cfg(feature = "ws")]
mod session;
mod single_flight;
mod stats;
mod target;
mod text;
mod transport;
mod url;

pub use api::Api;
pub use client::Client;
pub use config::Config;
pub use discovery::Discovery;
pub use error::{Error, Result};
pub use kube_core::{self as core, CustomResourceExt, Resource, ResourceExt};

/// The extension traits, for a glob import.
pub mod prelude {
    pub use kube_core::prelude::*;

    pub use crate::client::{ConfigExt as _, scope::NamespacedRef};
}
