//! A Kubernetes client with a tuned path for object metadata.
