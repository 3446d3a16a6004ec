//! The built-in providers.

mod manual;

pub use manual::ManualProvider;
