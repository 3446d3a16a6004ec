//! Programs written for kube-rs and k8s-controller, on our crates.
//!
//! `bench/compat` builds the same files on the originals. The names below are all that differs.

mod programs;

use ::k8s_controller;

mod kube {
    pub(crate) use kube_client::*;
    pub(crate) use kube_core::{CustomResource, KubeSchema};
    pub(crate) use kube_runtime as runtime;
}
