//! The compatibility programs, on kube-rs and k8s-controller from crates.io.

pub use {k8s_controller, kube};

#[path = "../../examples/tests/examples/compat/programs/mod.rs"]
mod programs;

#[path = "../../compat/kube/tests/facade/programs/mod.rs"]
mod facade_programs;
