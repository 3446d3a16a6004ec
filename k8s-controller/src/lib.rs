//! Kubernetes controllers that report what every reconcile did.
