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
//! | see why something is not ready | [`controller::Monitor`], [`WatchHealth`] |

#![warn(missing_debug_implementations)]

pub mod backoff;
mod cache;
mod cluster;
pub mod clusters;
pub mod controller;
pub mod events;
mod fence;
pub mod finalizer;
mod health;
pub mod informer;
pub mod leader;
mod list_watch;
mod moment;
mod object_ref;
mod own_writes;
pub mod owner;
pub mod pass;
pub mod predicates;
pub mod reflector;
mod scope;
pub mod settings;
pub mod sharding;
mod shared_watch;
mod signals;
mod slot_index;
pub mod stream;
mod time_slice;
pub mod wait;
pub mod watcher;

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

/// What `k8s-controller` needs of this crate. It is no part of the API, and changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        controller::{
            access::{Access, Usage},
            error::panic_message,
            inquiry::{Inquirer, Question, Standing, Wait},
            monitor::Ability,
            narration::{DropCause, Happening, Listener},
        },
        fence::Fence,
        leader::campaign::Candidacy,
        owner::RECORD_PREFIX,
        signals::terminations,
    };
}

pub use self::{
    clusters::{Cluster, Clusters},
    controller::{Config, Controller},
    finalizer::finalizer,
    health::WatchHealth,
    informer::Informer,
    leader::LeaderElection,
    predicates::{Predicate, PredicateConfig},
    reflector::reflector,
    settings::Settings,
    sharding::Sharding,
    stream::WatchStreamExt,
    wait::conditions,
    watcher::{metadata_watcher, watcher},
};
