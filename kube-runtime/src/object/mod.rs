//! What tells one object, or one of its states, from the others.

mod pause;
mod reference;
mod scope;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use self::{
    pause::PAUSED,
    reference::{ObjectRef, ObjectRefExtra},
};
pub(crate) use self::{
    pause::is_paused,
    reference::{ObjectKey, OwnedKey, key_of},
    scope::is_cluster_scoped,
};

/// A hash that stands in for a key or a state within this process.
pub(crate) fn hash_of(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `None` for the resourceVersions of some aggregated APIs, which cannot be ordered.
pub(crate) fn parse_version(version: &str) -> Option<u128> {
    version.parse().ok()
}
