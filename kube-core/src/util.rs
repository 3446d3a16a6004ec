//! The kinds that `Api::restart` takes.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};

/// A kind whose new pods follow its `spec.template`. All but a ReplicaSet also replace the running ones.
///
/// Implement it for a custom resource that works in the same way.
pub trait Restart {}

impl Restart for DaemonSet {}
impl Restart for Deployment {}
impl Restart for ReplicaSet {}
impl Restart for StatefulSet {}
