//! Kubernetes controllers that report what every reconcile did.
//!
//! Implement [`Context`], hand it to a [`Controller`], and run that alone or in a [`Manager`].
//!
//! ```no_run
//! use k8s_controller::{Context, Controller, Manager, Outcome, Pass};
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_client::{Client, ResourceExt};
//! use kube_runtime::{controller::Action, watcher};
//!
//! struct Printer;
//!
//! #[async_trait::async_trait]
//! impl Context for Printer {
//!     type Resource = ConfigMap;
//!     type Error = kube_client::Error;
//!
//!     async fn apply(
//!         &self,
//!         _: Client,
//!         map: &ConfigMap,
//!         pass: &mut Pass,
//!     ) -> Result<Option<Action>, Self::Error> {
//!         let step = pass.step("print");
//!         println!("{}", map.name_any());
//!         step.finish(Outcome::Completed);
//!         Ok(None)
//!     }
//! }
//!
//! # async fn example(client: Client) -> Result<(), Box<dyn std::error::Error>> {
//! let printer = Controller::namespaced_all(client, Printer, watcher::Config::default());
//! Manager::new("printer").serve("127.0.0.1:8080".parse()?).add(printer).run().await?;
//! # Ok(()) }
//! ```
//!
//! The feature `prometheus` adds `PrometheusMetrics`, and the manager's `/metrics`. The feature `webhook` adds the
//! module of that name. The feature `cli` adds the module of that name, with a `main` for an operator.

#[cfg(feature = "cli")]
pub mod cli;
mod context;
mod controller;
pub mod events;
mod explain;
mod listener;
pub mod manager;
pub mod manifests;
#[cfg(feature = "prometheus")]
mod metrics;
pub mod observe;
mod permissions;
pub mod plan;
mod response;
pub mod storage;
mod thread;
#[cfg(feature = "webhook")]
pub mod webhook;

#[doc(inline)]
pub use kube_client::core::conditions;
pub use kube_runtime::{LeaderElection, Sharding, controller::Failure, pass, sharding::ShardBy};

#[cfg(feature = "prometheus")]
pub use self::metrics::PrometheusMetrics;
pub use self::{
    context::{Context, Error},
    controller::Controller,
    manager::Manager,
    observe::{
        Outcome, Pass, Phase, ReconcileObserver, ReconcileRecord, Recorded, Step, StepRecord, TraceMetadata,
    },
};
