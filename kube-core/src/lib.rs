//! Kubernetes types and request builders, with no I/O.
