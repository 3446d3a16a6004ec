//! The write that stands for a change of metadata.

use std::time::SystemTime;

use serde_json::{Value, json};

/// An annotation that every pod has, and the manager that owns it, so that objects keep their size.
pub const ANNOTATION: &str = "checksum/config";
pub const MANAGER: &str = "kube-controller-manager";

/// 64 hexadecimal digits that no other write has.
pub fn new_value() -> String {
    use std::hash::{BuildHasher, RandomState};
    (0..4).map(|_| format!("{:016x}", RandomState::new().hash_one(SystemTime::now()))).collect()
}

pub fn patch(value: &str) -> Value {
    json!({ "metadata": { "annotations": { ANNOTATION: value } } })
}
