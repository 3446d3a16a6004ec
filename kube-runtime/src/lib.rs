//! Watchers, caches and controllers for one Kubernetes cluster or many.
//!
//! | To | Use |
//! | --- | --- |
//! | follow the objects of a kind | [`watcher()`], [`metadata_watcher`] |
//! | cache them | [`reflector()`], or an [`Informer`] to share the cache |
//! | reconcile them | [`Controller`] |
//! | do so in several clusters | [`Clusters`] |
//! | do so in one replica at a time | [`LeaderElection`] |
//! | take settings from a ConfigMap | [`Settings`] |
//! | clean up, report or wait | [`finalizer()`], [`events`], [`wait`] |

pub mod backoff;
pub mod clusters;
pub mod controller;
pub mod events;
pub mod finalizer;
mod health;
pub mod informer;
pub mod leader;
pub mod owner;
pub mod predicates;
pub mod reflector;
pub mod settings;
pub mod stream;
pub mod wait;
pub mod watcher;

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
    stream::WatchStreamExt,
    wait::conditions,
    watcher::{metadata_watcher, watcher},
};
