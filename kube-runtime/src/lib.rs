//! Watchers, caches and controllers for one Kubernetes cluster or many.
//!
//! A [`Controller`] calls your function for each object whose state may have changed. Once faults stop, every object
//! is reconciled in its latest state, and so is the owner of everything that changed or vanished. This one downloads
//! and caches only metadata:
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::Pod;
//! use kube_client::{Api, Client, ResourceExt, core::PartialObjectMeta};
//! use kube_runtime::{Controller, controller::{Action, Request}, watcher};
//!
//! async fn reconcile(request: Request<PartialObjectMeta<Pod>>, _: Arc<()>) -> anyhow::Result<Action> {
//!     println!("{} has the labels {:?}", request.object.name_any(), request.object.labels());
//!     Ok(Action::await_change())
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let pods = Api::all(Client::try_default().await?);
//!     Controller::new(pods, watcher::Config::default().without_managed_fields())
//!         .shutdown_on_signal()
//!         .run_requests(reconcile, Arc::new(()))
//!         .for_each(|report| async {
//!             if let Err(error) = report {
//!                 eprintln!("{:#}", anyhow::Error::new(error));
//!             }
//!         })
//!         .await;
//!     Ok(())
//! }
//! ```
//!
//! Everything runs on tokio. Watches back off and list again by themselves, and each fails alone.
//!
//! | To | Use |
//! | --- | --- |
//! | follow the objects of a kind | [`watcher()`], [`metadata_watcher`] |
//! | cache them | [`reflector()`], or an [`Informer`] to share the cache |
//! | reconcile them | [`Controller`] |
//! | manage their children, read what they depend on, write their status | [`pass`] |
//! | work in several clusters | [`Clusters`] |
//! | work in one replica at a time | [`LeaderElection`] |
//! | share the work among replicas | [`Sharding`] |
//! | take settings from a ConfigMap | [`Settings`] |
//! | clean up, report or wait | [`finalizer()`], [`events`], [`wait`] |
//! | own objects in another cluster or namespace | [`owner`] |
//! | hear of each pass, or see why something is not ready | [`observe`], [`WatchHealth`] |

#![warn(missing_debug_implementations)]

// Each of these imports only from those before it. docs/architecture.md follows one event through them.
//
//   object       names, keys and versions
//   watch        lists and watches, and the watcher
//   events       the recorder of Kubernetes Events
//   clusters     sets of clusters, and their providers
//   cache        the one table of objects, as a store, a reflector or an informer
//   stream       the extension trait over watchers and reflectors
//   settings     a ConfigMap as a live value
//   consistency  the wait for a reconcile's own writes
//   leadership   elections, sharding and the fence
//   observe      observers and monitors
//   reconcile    the life cycle of one run: finalizer, pass, children, reads and status
//   plan         a run whose writes are dry runs, and what it would change
//   controller   the builder, sources, queue and engine
mod cache;
pub mod clusters;
mod consistency;
pub mod controller;
pub mod events;
mod leadership;
mod object;
pub mod observe;
pub mod plan;
mod reconcile;
pub mod settings;
pub mod stream;
mod watch;

/// The path under which programs written for kube-rs import these.
pub mod utils {
    pub use crate::{
        Predicate, PredicateConfig, WatchStreamExt,
        backoff::Backoff,
        predicates,
        reflector::Reflect,
        stream::{EventDecode, StreamBackoff},
    };
}

pub use self::{
    cache::{
        informer::{self, Informer},
        reflector::{self, reflector},
    },
    clusters::{Cluster, Clusters, owner},
    controller::{Config, Controller},
    leadership::{
        leader::{self, LeaderElection},
        sharding::{self, Sharding},
    },
    reconcile::{
        finalizer::{self, finalizer},
        pass,
    },
    settings::Settings,
    stream::WatchStreamExt,
    watch::{
        backoff,
        health::WatchHealth,
        predicates::{self, Predicate, PredicateConfig},
        wait::{self, conditions},
        watcher::{self, metadata_watcher, watcher},
    },
};
