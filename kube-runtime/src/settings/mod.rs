//! Typed settings that follow a ConfigMap through the API, with no restart and no mounted volume.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_client::Api;
//! use kube_runtime::settings::{Settings, Values};
//!
//! #[derive(Default, PartialEq, serde::Deserialize)]
//! #[serde(default)]
//! struct Tuning {
//!     image: String,
//!     timeout: Duration,
//! }
//!
//! # async fn example(config_maps: Api<ConfigMap>) -> Result<(), kube_runtime::settings::StartError> {
//! let tuning: Settings<Tuning> =
//!     Settings::watch(config_maps, "tuning", Values::deserialize).or_default().start().await?;
//! println!("sidecars run {}", tuning.get().image);
//! # Ok(()) }
//! ```
//!
//! [`Settings`] is built on [`Source`], which hands out a ConfigMap's versions untyped.

mod builder;
mod handle;
mod source;
mod tracker;
mod values;

pub use builder::{Builder, StartError};
pub use handle::{Settings, SettingsStatus};
pub use source::{FixedSource, ManualSource, Source, Subscription, Update};
pub use values::{Invalid, Values};
