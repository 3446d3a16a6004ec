//! Watchers, caches and controllers for one Kubernetes cluster or many.

pub mod clusters;
