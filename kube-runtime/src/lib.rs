//! Watchers, caches and controllers for one Kubernetes cluster or many.
