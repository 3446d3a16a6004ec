//! Watchers, caches and controllers for one Kubernetes cluster or many.
//!
//! | To | Use |
//! | --- | --- |
//! | follow the objects of a kind | [`watcher()`], [`metadata_watcher`] |
//! | cache them | [`reflector()`], or an [`Informer`] to share the cache |
//! | reconcile them | [`Controller`] |
//! | do so in several clusters | [`Clusters`] |

pub mod backoff;
pub mod clusters;
pub mod controller;
mod health;
pub mod informer;
pub mod owner;
pub mod predicates;
pub mod reflector;
pub mod stream;
pub mod watcher;

pub use self::{
    clusters::{Cluster, Clusters},
    controller::{Config, Controller},
    health::WatchHealth,
    informer::Informer,
    predicates::{Predicate, PredicateConfig},
    reflector::reflector,
    stream::WatchStreamExt,
    watcher::{metadata_watcher, watcher},
};
