//! The kinds that `Api::restart` takes, under the path that programs for kube-rs import.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};

/// A kind whose new pods follow its `spec.template`. All but a ReplicaSet also replace the running ones.
pub trait Restart {}

impl Restart for DaemonSet {}
impl Restart for Deployment {}
impl Restart for ReplicaSet {}
impl Restart for StatefulSet {}
